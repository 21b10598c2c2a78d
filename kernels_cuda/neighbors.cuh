// Each record's best matches so far, as a binary heap with the worst at its root. gpukern/jobs/top_n.py explains them.
#pragma once
#include "formula.cuh"

constexpr int IN_FLIGHT = 4;  // Loads that a lane starts before it uses the first.

struct Heaps {
    Array<Value, 2> values;
    Array<i32, 2> matches;
    Array<f64> floors;
};

// A tile, in whose row i the columns before i + diagonal are candidates.
struct Candidates {
    Array<const Sum, 2> sums;
    Formula formula;
    Array<const f64> row_scales, column_scales;
    i64 first_row, first_column, diagonal;
    // Only in a symmetric matrix: bit j % 32 of marks(j / 32, i) says that the sum at (i, j) reaches column_floors[j].
    Array<u32, 2> marks;
    Array<const f64> column_floors;
};

// What a candidate's sum, times its scale, must reach to have a chance against `worst`.
__device__ __forceinline__ f64 floor_of(const Formula& formula, f64 worst, f64 scale) {
    const f64 least = worst / formula.unit;
    return least == 0 ? ABOVE_ZERO : (least - fabs(least) * MARGIN) / scale;
}

// If a candidate beats the root of the record's heap, put it there and sift it down.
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
__device__ __forceinline__ Value offer_in_turn(
    const Heaps& heaps, i64 record, u32 lanes, Value value, i64 first_match) {
    for (; lanes; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        const Value offered = __shfl_sync(ALL_LANES, value, lane);
        if (lane_id() == 0) offer(heaps.values, heaps.matches, record, offered, first_match + lane);
    }
    return __shfl_sync(ALL_LANES, lane_id() == 0 ? heaps.values(record, 0) : value, 0);
}
