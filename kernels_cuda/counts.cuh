// A table in fixed point, as copies that are to be summed (gpukern/strings/operator/accumulator.py).
#pragma once
#include "common.cuh"

__device__ __forceinline__ i64 count_at(const Array<const i64, 2>& counts, i64 place) {
    i64 count = counts(0, place);
#pragma unroll 1
    for (int copy = 1; copy < counts.shape[0]; ++copy) count += counts(copy, place);
    return count;
}
