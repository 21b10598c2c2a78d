// The value of each record with itself, by comparing its windows. The columns are those on each strand.
//
// A block owns a record. A thread owns one window at a time, which meets itself once and the earlier ones twice. Those
// are staged in shared memory, and read by broadcast. COUNTED windows each stand for several.
#include "windows.cuh"

constexpr int STAGED = 512;

extern "C" __global__ void __launch_bounds__(THREADS) record_pairs(
    i64 items, Windows rows, Windows columns, i32 strands, KeyFormat form, Array<const i64> weights, Array<i64> sums) {
    __shared__ Key staged_keys[STAGED];
    __shared__ i32 staged_counts[COUNTED ? STAGED : 1];
    __shared__ i64 weight_of[WARP + 1], total;
    const i64 record = blockIdx.x, end = rows.ends[record], other_end = columns.ends[record];
    const int n_weights = weights.shape[0];
    if (threadIdx.x < n_weights) weight_of[threadIdx.x] = weights[threadIdx.x];
    if (threadIdx.x == 0) total = 0;

    i64 own_total = 0;
    for (i64 begin = columns.starts[record]; begin < other_end; begin += STAGED) {
        const int staged = min(i64(STAGED), other_end - begin);
        __syncthreads();
        for (int j = threadIdx.x; j < staged; j += THREADS) {
            staged_keys[j] = columns.keys[begin + j];
            if constexpr (COUNTED) staged_counts[j] = columns.counts[begin + j];
        }
        __syncthreads();
        for (i64 i = rows.starts[record] + threadIdx.x; i < end; i += THREADS) {
            const Key key = rows.keys[i];
            const auto weigh = [&](int from, int to) {
                i64 sum = 0;
                for (int j = max(from, 0); j < min(to, staged); ++j) {
                    const int distance = hamming(key ^ staged_keys[j], Key(form.lows), Key(form.tops));
                    if (distance < n_weights) sum += weight_of[distance] * (COUNTED ? staged_counts[j] : 1);
                }
                return sum;
            };
            const int own = (i - rows.starts[record]) * strands - (begin - columns.starts[record]);
            const i64 sum = 2 * weigh(0, own) + weigh(own, own + strands);
            own_total += sum * (COUNTED ? rows.counts[i] : 1);
        }
    }
    own_total = warp_sum(own_total);
    __syncthreads();
    if (lane_id() == 0) add_atomically(&total, own_total);
    __syncthreads();
    if (threadIdx.x == 0) sums[record] = total;
}
