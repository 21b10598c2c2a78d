// Offers the values that neighbors_rows marked to the heaps of a tile's columns.
//
// A warp owns a column, and runs down its marks. The warps of a block read the same words, which the cache keeps.
#include "neighbors.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * WARP) neighbors_columns(i64 items, Candidates tile, Heaps heaps) {
    const i64 column = i64(blockIdx.x) * WARPS + warp_id(), height = tile.sums.shape[0];
    if (column >= tile.sums.shape[1]) return;
    f64 floor = heaps.floors[column];
    for (i64 top = 0; top < height; top += IN_FLIGHT * WARP) {
        u32 loaded[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 row = top + k * WARP + lane_id();
            loaded[k] = row < height ? __ldg(&tile.marks(column / WARP, row)) : 0;
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 start = top + k * WARP, row = start + lane_id();
            const bool marked = loaded[k] >> column % WARP & 1;
            const Sum sum = marked ? tile.sums(row, column) : 0;
            const bool passes = marked && sum * tile.row_scales[row] >= floor;
            if (const u32 lanes = __ballot_sync(ALL_LANES, passes)) {
                const Value value = passes ? value_of(tile.formula, sum, row, column) : 0;
                const Value worst = offer_in_turn(heaps, column, lanes, value, tile.first_row + start);
                floor = floor_of(tile.formula, worst, tile.column_scales[column]);
                if (lane_id() == 0) heaps.floors[column] = floor;
            }
        }
    }
}
