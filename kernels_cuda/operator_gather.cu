// sums[chunk] = the sum of a table over a list of places.
//
// A team of 8 lanes owns a chunk: its loads of places fill a 32-byte sector, and short lists leave few lanes idle.
// The time goes to the table's random reads, so each lane keeps four in flight. The order of adding is fixed.
#include "lists.cuh"

constexpr int IN_FLIGHT = 4;

extern "C" __global__ void __launch_bounds__(THREADS) operator_gather(
    i64 items, Chunks chunks, Array<const f64> table, Array<f64> sums) {
    const i64 chunk = thread_id() / TEAM;
    const int member = threadIdx.x % TEAM;
    const i64 start = chunk < items ? chunks.starts[chunk] : 0;
    const int size = chunk < items ? chunks.ends[chunk] - start : 0;
    f64 sum = 0;
    for (int at = member; at < size; at += TEAM * IN_FLIGHT) {
        u32 place[IN_FLIGHT];
        f64 value[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            place[i] = at + i * TEAM < size ? __ldg(&chunks.places[start + at + i * TEAM]) : 0;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) value[i] = at + i * TEAM < size ? __ldg(&table[place[i]]) : 0.0;
        if (chunks.weights) {
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; ++i)
                if (at + i * TEAM < size) value[i] *= chunks.weight(start + at + i * TEAM);
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) sum += value[i];
    }
#pragma unroll
    for (int step = TEAM / 2; step > 0; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    if (member == 0 && chunk < items) sums[chunk] = sum;
}
