// The pairs of a profile and a protein that are still in the running (gpukern/homology/pairs.py).
#pragma once
#include "common.cuh"

struct Pairs {
    Array<const u8> codes;
    Array<const i64> profiles, starts, ends;
};
