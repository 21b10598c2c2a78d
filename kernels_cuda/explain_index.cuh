// Windows in buckets, and the probes that choose among those (gpukern/learn/explaining/pairs.py).
#pragma once
#include "explain.cuh"

struct Index {
    Array<const Key> keys;
    Array<const u8> weights;
    Array<const i32> owners;
    Array<const i64> starts;
    u64 first_part;
    bool by_record;
};

struct Probe {
    i64 shift, mask, flip, first, least;
};
