// Where the sums of some rows with a block of columns go (gpukern/strings/methods/base.py).
#pragma once
#include "common.cuh"

struct Target {
    Array<Sum, 2> sums;
    i64 first_column;
    Array<const i64> limits;
    bool fresh;

    __device__ __forceinline__ Sum& at(i64 row, i64 column) const { return sums(row, first_column + column); }
};
