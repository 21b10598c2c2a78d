// The windows that cover a span of letters, as gpukern/learn/explaining/windows.py describes them.
#pragma once
#include "windows.cuh"

struct Covering {
    Array<const Key> keys;
    Array<const u32> holes;
    Array<const u8> weights;
};

// The weight of window w where its i-th column from the end gets a letter: 0 if another column is unknown.
__device__ __forceinline__ int weight_for(const Covering& windows, i64 w, int i, int window) {
    return windows.holes[w] & ~(1u << (window - 1 - i)) ? 0 : windows.weights[w];
}
