// What the two CUDA kernels for numeric emissions share. gpukern/hmm/emissions/rows_loop.py describes the formula.
#pragma once
#include "common.cuh"

constexpr bool ARE_LEVELS = Value(0.5) == 0;  // Whole numbers are levels, for the lookup.

struct Formula {
    Array<const f64, 3> quadratic, lookup;
    Array<const i64> columns;
};

// A warp works on several positions at once. Each has a group of neighbouring lanes, which take its states in turn,
// so the warp reads and writes rows that lie end to end.
struct StateGroup {
    int lanes, lane, index, count;

    __device__ __forceinline__ explicit StateGroup(int states) {
        const int bits = min(32 - __clz(states - 1), 5);
        lanes = 1 << bits, lane = lane_id() & (lanes - 1), index = lane_id() >> bits, count = WARP >> bits;
    }
};
