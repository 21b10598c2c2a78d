// Lists of places in a table (gpukern/strings/operator/lists.py).
#pragma once
#include "common.cuh"

struct Chunks {
    Array<const u32> places;
    Array<const u8> weights;  // How often each place counts. They may be absent.
    Array<const i64> starts, ends;

    __device__ __forceinline__ int weight(i64 at) const { return weights ? __ldg(&weights[at]) : 1; }
};
