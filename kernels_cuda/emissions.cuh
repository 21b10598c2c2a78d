// What the two CUDA kernels for numeric emissions share. gpukern/hmm/emissions/rows_loop.py describes the formula.
#pragma once
#include "common.cuh"

constexpr bool ARE_LEVELS = Value(0.5) == 0;  // Whole numbers are levels, for the lookup.

struct Formula {
    Array<const f64, 3> quadratic, lookup;
    Array<const i64> columns;
};
