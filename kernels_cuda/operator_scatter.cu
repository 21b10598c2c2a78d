// Adds each chunk's value, in fixed point, into a table at each of the chunk's places.
//
// A team of 8 lanes owns a chunk. The atomics' results are not used, so they become reductions that the L2 cache
// carries out while the lane goes on. Blocks take the table's copies in turn, which spreads a small table's queues.
#include "lists.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) operator_scatter(
    i64 items, Chunks chunks, Array<const f64> values, f64 scale, Array<i64, 2> counts) {
    const i64 chunk = thread_id() / TEAM;
    if (chunk >= chunks.starts.shape[0]) return;
    const i64 amount = llrint(values[chunk] * scale), start = chunks.starts[chunk];
    const int size = amount ? chunks.ends[chunk] - start : 0, copy = blockIdx.x % u32(items);
#pragma unroll 4
    for (int at = threadIdx.x % TEAM; at < size; at += TEAM)
        atomicAdd(  // CUDA has none for i64.
            (u64*)&counts(copy, __ldg(&chunks.places[start + at])), u64(amount) * chunks.weight(start + at));
}
