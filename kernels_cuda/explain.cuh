// The windows that cover a span of letters, as gpukern/learn/explaining/windows.py describes them.
#pragma once
#include "windows.cuh"

struct Covering {
    Array<const Key> keys;
    Array<const i8> holes;
    Array<const u8> weights;
};

// The weight of window w if this column gets a letter.
__device__ __forceinline__ int weight_for(const Covering& windows, i64 w, int column) {
    const int hole = windows.holes[w];
    return hole < 0 || hole == column ? windows.weights[w] : 0;
}
