// Each record's best matches so far, as a binary heap with the worst at its root.
#pragma once
#include "common.cuh"

constexpr int WARPS = 8, IN_FLIGHT = 4;

// What a candidate's sum, times its scale, must reach to have a chance against `worst`. It errs low.
__device__ __forceinline__ f64 floor_of(f64 worst, f64 unit, f64 scale) {
    if (worst == 0) return 1e-300;  // Candidates come in order, so a tie loses; and zeros are many.
    return (worst - fabs(worst) * 1e-12) / (unit * scale);
}

__device__ __forceinline__ Value value_of(Sum sum, f64 unit, Array<const f64> row_norms, i64 row,
                                          Array<const f64> column_norms, i64 column) {
    if (row_norms.shape[0]) return Value(sum * unit / sqrt(row_norms[row] * column_norms[column]));
    return unit == 1 ? Value(sum) : Value(sum * unit);
}

// Put a candidate in the place of the worst, if it is better.
__device__ __forceinline__ void offer(
    Array<Value, 2> values, Array<i32, 2> matches, i64 record, Value value, i32 match) {
    if (value <= values(record, 0)) return;
    const int n = values.shape[1];
    int at = 0;
    for (int child = 1; child < n; at = child, child = 2 * at + 1) {
        Value worse = values(record, child);
        i32 worse_match = matches(record, child);
        if (child + 1 < n) {
            const Value other = values(record, child + 1);
            const i32 other_match = matches(record, child + 1);
            if (other < worse || (other == worse && other_match > worse_match))
                worse = other, worse_match = other_match, ++child;
        }
        if (value <= worse) break;
        values(record, at) = worse, matches(record, at) = worse_match;
    }
    values(record, at) = value, matches(record, at) = match;
}

// The lanes with a candidate offer theirs in order, through lane 0, which alone touches the heap.
// Every lane gets the worst value that is then left.
__device__ __forceinline__ Value offer_in_turn(Array<Value, 2> values, Array<i32, 2> matches, i64 record,
                                               u32 lanes, Value value, i64 first_match) {
    for (; lanes; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        const Value offered = __shfl_sync(ALL_LANES, value, lane);
        if (lane_id() == 0) offer(values, matches, record, offered, first_match + lane);
    }
    return __shfl_sync(ALL_LANES, lane_id() == 0 ? values(record, 0) : value, 0);
}
