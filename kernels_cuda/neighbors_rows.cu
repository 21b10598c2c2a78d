// Offers a tile's values to its rows' heaps, and marks those that its columns' heaps may want.
//
// A warp owns a row, and reads it once. Nearly every value fails one multiplication and comparison.
#include "neighbors.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * WARP) neighbors_rows(i64 items, Candidates tile, Heaps heaps) {
    const i64 row = i64(blockIdx.x) * WARPS + warp_id();
    if (row >= items) return;
    const i64 width = min(tile.sums.shape[1], row + tile.diagonal);
    const f64 scale = tile.row_scales[row];
    f64 floor = heaps.floors[row];
    for (i64 left = 0; left < width; left += IN_FLIGHT * WARP) {
        Sum loaded[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 column = left + k * WARP + lane_id();
            loaded[k] = column < width ? __ldg(&tile.sums(row, column)) : 0;
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 start = left + k * WARP, column = start + lane_id();
            const bool valid = column < width;
            if (tile.marks) {
                const u32 wanted = __ballot_sync(ALL_LANES, valid && loaded[k] * scale >= tile.column_floors[column]);
                if (wanted && lane_id() == 0) tile.marks(start / WARP, row) = wanted;
            }
            const bool passes = valid && loaded[k] * tile.column_scales[column] >= floor;
            if (const u32 lanes = __ballot_sync(ALL_LANES, passes)) {
                const Value value = passes ? value_of(tile.formula, loaded[k], row, column) : 0;
                const Value worst = offer_in_turn(heaps, row, lanes, value, tile.first_column + start);
                floor = floor_of(tile.formula, worst, scale);
                if (lane_id() == 0) heaps.floors[row] = floor;
            }
        }
    }
}
