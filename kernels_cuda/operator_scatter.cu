// Adds each piece's value, in fixed point, into a table at each of the piece's places.
//
// A team of 8 lanes owns a piece. The atomics' results are not used, so they become reductions that the L2 cache
// carries out while the lane goes on. Blocks take the table's copies in turn, which spreads a small table's queues.
#include "windows.cuh"

constexpr int THREADS = 256, TEAM = 8;

extern "C" __global__ void __launch_bounds__(THREADS) operator_scatter(
    i64 items, Array<const u32> places, Array<const i64> starts, Array<const i64> ends, Array<const f64> values,
    f64 scale, Array<i64, 2> counts) {
    const i64 piece = thread_id() / TEAM;
    if (piece >= starts.shape[0]) return;
    const i64 amount = llrint(values[piece] * scale), start = starts[piece];
    const int size = amount ? ends[piece] - start : 0, copy = blockIdx.x % u32(items);
#pragma unroll 4
    for (int at = threadIdx.x % TEAM; at < size; at += TEAM)
        add_atomically(&counts(copy, __ldg(&places[start + at])), amount);
}
