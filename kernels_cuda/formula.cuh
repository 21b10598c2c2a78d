// How a sum becomes a value of the matrix. gpukern/jobs/formula.py is the same for the CPU.
#pragma once
#include "common.cuh"

struct Formula {
    f64 unit;
    Array<const f64> row_norms, column_norms;
};

__device__ __forceinline__ Value value_of(const Formula& formula, Sum sum, i64 row, i64 column) {
    if (formula.row_norms)
        return Value(sum * formula.unit / sqrt(formula.row_norms[row] * formula.column_norms[column]));
    return formula.unit == 1 ? Value(sum) : Value(sum * formula.unit);
}

// The inverse of value_of: the sum / sqrt(row_norm × column_norm) that gives this value.
__device__ __forceinline__ f64 scaled_sum_for(const Formula& formula, f64 value) { return value / formula.unit; }
