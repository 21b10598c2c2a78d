// How a sum becomes a value of the matrix. gpukern/jobs/formula.py is the same for the CPU.
#pragma once
#include "common.cuh"

struct Formula {
    f64 unit;
    Array<const f64> row_norms, column_norms;
    f64 gamma;
};

template <typename T = Value>
__device__ __forceinline__ T value_of(const Formula& formula, Sum sum, i64 row, i64 column) {
    if (formula.row_norms) return T(sum * formula.unit / sqrt(formula.row_norms[row] * formula.column_norms[column]));
    return formula.unit == 1 ? T(sum) : T(sum * formula.unit);
}

__device__ __forceinline__ f64 rbf(f64 gamma, f64 value) { return exp(gamma * (value - 1)); }
