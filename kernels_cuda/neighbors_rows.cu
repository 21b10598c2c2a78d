// Offers a tile's values to its rows' heaps, and marks those that its columns' heaps may want.
//
// A warp owns a row, and reads it once. Nearly every value fails one multiplication and comparison.
// Row i has candidates before column i + diagonal. Bit j % 32 of marks(j / 32, i) stands for column j.
#include "neighbors.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * WARP) neighbors_rows(
    i64 items, Array<const Sum, 2> sums, f64 unit, Array<const f64> row_norms, Array<const f64> column_norms,
    Array<const f64> row_scales, Array<const f64> column_scales, Array<const f64> column_floors, i64 diagonal,
    i64 first_column, Array<u32, 2> marks, Array<f64> floors, Array<Value, 2> values, Array<i32, 2> matches) {
    const i64 row = i64(blockIdx.x) * WARPS + warp_id();
    if (row >= items) return;
    const i64 width = min(sums.shape[1], row + diagonal);
    const f64 scale = row_scales[row];
    f64 floor = floors[row];
    for (i64 left = 0; left < width; left += IN_FLIGHT * WARP) {
        Sum loaded[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 column = left + k * WARP + lane_id();
            loaded[k] = column < width ? __ldg(&sums(row, column)) : 0;
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 start = left + k * WARP, column = start + lane_id();
            const bool valid = column < width;
            if (marks.shape[0]) {
                const u32 wanted = __ballot_sync(ALL_LANES, valid && loaded[k] * scale >= column_floors[column]);
                if (wanted && lane_id() == 0) marks(start / WARP, row) = wanted;
            }
            const bool passes = valid && loaded[k] * column_scales[column] >= floor;
            if (const u32 lanes = __ballot_sync(ALL_LANES, passes)) {
                const Value value = passes ? value_of(loaded[k], unit, row_norms, row, column_norms, column) : 0;
                floor = floor_of(offer_in_turn(values, matches, row, lanes, value, first_column + start), unit, scale);
                if (lane_id() == 0) floors[row] = floor;
            }
        }
    }
}
