// Gives the record of each entry the vector's sum over the other entries of its feature
// (gpukern/strings/operator/masks.py).
//
// A warp owns a chunk, and runs it once from each end, 32 entries at a time, with a scan that starts again at each
// feature. The order of adding is fixed, and the totals are in fixed point. Blocks take their copies in turn.
#include "common.cuh"

struct Features {
    Array<const u32> entries;
    Array<const i64> offsets;
    i32 weight_bits;
};

extern "C" __global__ void __launch_bounds__(WARPS * WARP) operator_share(
    i64 items, Features features, Array<const f64> vector, Array<i64, 2> totals) {
    const i64 chunk = i64(blockIdx.x) * WARPS + warp_id();
    if (chunk >= features.offsets.shape[0] - 1) return;
    const i64 start = features.offsets[chunk], size = features.offsets[chunk + 1] - start;
    const int lane = lane_id(), bits = features.weight_bits, copy = blockIdx.x % u32(items);
#pragma unroll
    for (int backward = 0; backward < 2; ++backward) {
        f64 carried = 0;  // The sum of a feature that the step before left unfinished.
        for (i64 step = 0; step < size; step += WARP) {
            const i64 i = step + lane;
            const u32 entry = i < size ? __ldg(&features.entries[start + (backward ? size - 1 - i : i)]) : 0;
            const u32 record = entry >> (bits + 1), lasts = __ballot_sync(ALL_LANES, entry & 1);
            const f64 count = i >= size ? 0 : bits ? entry >> 1 & ((1u << bits) - 1) : 1;
            // The lanes where a feature begins, up to this one; and how many lanes before this one are of its feature.
            const u32 heads = (backward ? lasts : lasts << 1) & (lanes_below() << 1 | 1);
            const int rank = heads ? lane - (WARP - 1 - __clz(heads)) : lane;
            f64 sum = __ldg(&vector[record]) * count + (lane == 0 && !heads ? carried : 0);
#pragma unroll
            for (int distance = 1; distance < WARP; distance *= 2) {
                const f64 earlier = __shfl_up_sync(ALL_LANES, sum, distance);
                if (rank >= distance) sum += earlier;
            }
            const f64 earlier = __shfl_up_sync(ALL_LANES, sum, 1), others = rank ? earlier : heads ? 0 : carried;
            if (const i64 amount = others * count) atomicAdd((u64*)&totals(copy, record), u64(amount));
            carried = __shfl_sync(ALL_LANES, !backward && entry & 1 ? 0.0 : sum, WARP - 1);
        }
    }
}
