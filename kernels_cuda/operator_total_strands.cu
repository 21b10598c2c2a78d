// As operator_total for a table of DNA windows, with each window's count added to its reverse complement's.
//
// A block owns the windows with one middle, a tile of first ends × last ends, and the tile of their reverse
// complements. That one is transposed in shared memory, so that both are read and written along their rows.
#include "counts.cuh"

struct Reverses {
    Array<const u32> ends, middles;
};

extern "C" __global__ void __launch_bounds__(THREADS) operator_total_strands(
    i64 items, Array<const i64, 2> counts, f64 unit, Reverses reverses, Array<f64> table) {
    __shared__ i64 tile[(PITCH - 1) * PITCH];
    const int side = reverses.ends.shape[0], side_bits = __popc(side - 1);
    const i64 own = i64(blockIdx.x) * side, other = i64(reverses.middles[blockIdx.x]) * side;
    const i64 row_step = items * side;
    if (own > other) return;
    // `visit` gets an entry's distance from the start of its tile, and its cell and its reverse complement's.
    const auto for_each_entry = [&](auto visit) {
#pragma unroll 4
        for (int i = threadIdx.x; i < side * side; i += THREADS) {
            const int a = i >> side_bits, b = i & (side - 1);
            const int reverse = __ldg(&reverses.ends[b]) * PITCH + __ldg(&reverses.ends[a]);
            visit(a * row_step + b, tile[a * PITCH + b], tile[reverse]);
        }
        __syncthreads();
    };
    for_each_entry([&](i64 at, i64& cell, i64&) { cell = count_at(counts, own + at); });
    for_each_entry([&](i64 at, i64&, i64& reverse) { reverse += count_at(counts, other + at); });
    for_each_entry([&](i64 at, i64& cell, i64& reverse) {
        table[own + at] = cell * unit;
        table[other + at] = reverse * unit;
    });
}
