// A table of the support's windows, each times its record's factor (gpukern/learn/explaining/neighbors.py).
//
// A block owns a range of keys, which it clears, and a thread owns one posting at a time. The postings are sorted, so
// a warp's additions fall on a few lines that the block has just brought into the cache.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) explain_counts(
    i64 items, Array<const u64> postings, Array<const i64> starts, Array<const f64> factors, Array<f64> table) {
    for (int i = threadIdx.x; i < RANGE; i += THREADS) table[i64(blockIdx.x) * RANGE + i] = 0;
    __syncthreads();
    const i64 start = starts[blockIdx.x], end = starts[blockIdx.x + 1];
    for (i64 at = start + threadIdx.x; at < end; at += THREADS) {
        const u64 posting = postings[at];
        atomicAdd(&table[posting >> KEY_SHIFT], factors[u32(posting >> OWNER_SHIFT)] * u8(posting));
    }
}
