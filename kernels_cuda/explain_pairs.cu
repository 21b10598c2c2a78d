// Letter sums from the pairs of windows that are near each other (gpukern/learn/explaining/pairs.py).
//
// A warp owns a window of the span. Its lanes compare it with 32 windows of a bucket at a time. Then each near pair is
// broadcast, and lane i adds it for the i-th column from the end, so that no two lanes write to one place.
#include "explain_index.cuh"

struct Factors {
    Array<const i32> rows;
    Array<const f64, 2> values;
};

extern "C" __global__ void __launch_bounds__(THREADS) explain_pairs(
    i64 items, Covering windows, Index index, Array<const i64, 2> probes, KeyFormat form, Array<const f64, 2> amounts,
    Factors factors, Array<f64, 2> sums) {
    const i64 w = thread_id() / WARP;
    if (w >= windows.keys.shape[0] || windows.weights[w] == 0 || __popc(windows.holes[w]) > 1) return;
    const Key key = windows.keys[w], lows = form.lows, tops = form.tops;
    const int lane = lane_id(), radius = amounts.shape[0] - 1, record = factors.rows[w];
    const int row = min(i64(record), factors.values.shape[0] - 1);
    const bool has_column = lane < form.window;
    const int shift = has_column ? lane * form.bits : 0, letter_mask = (1 << form.bits) - 1;
    const int own_letter = key >> shift & letter_mask;
    // The sums for letters that differ, as letters × columns. That of the window's own letter stays in a register.
    f64* found = dynamic_shared<f64>() + warp_id() * form.size * form.window + lane;
    for (int x = 0; x < form.size && has_column; ++x) found[x * form.window] = 0;
    f64 agreed = 0;

    for (int i = 0; i < probes.shape[0]; ++i) {
        const Probe probe = probes.wide<const Probe>(i, 0);
        const i64 bucket = index.by_record ? record : probe.first + ((i64(key >> probe.shift) & probe.mask) ^ probe.flip);
        const i64 end = index.starts[bucket + 1];
        for (i64 start = index.starts[bucket]; start < end; start += WARP) {
            const i64 at = start + lane;
            const Key other = index.keys[at];  // The keys are padded.
            const int distance = hamming(key ^ other, lows, tops);
            const bool is_near =
                at < end && distance <= radius && hamming((key ^ other) & Key(index.first_part), lows, tops) >= probe.least;
            f64 agreeing = 0, differing = 0;
            if (is_near) {
                const f64 value = factors.values(row, index.owners[at]) * index.weights[at];
                agreeing = value * amounts(distance, 0), differing = value * amounts(distance, 1);
            }
            for (u32 near = __ballot_sync(ALL_LANES, is_near); near; near &= near - 1) {
                const int source = __ffs(near) - 1, letter = __shfl_sync(ALL_LANES, other, source) >> shift & letter_mask;
                const f64 if_same = __shfl_sync(ALL_LANES, agreeing, source);
                const f64 if_not = __shfl_sync(ALL_LANES, differing, source);
                if (letter == own_letter) agreed += if_same;
                else if (has_column) found[letter * form.window] += if_not;
            }
        }
    }

    const i64 p = w - lane;
    if (!has_column || p < 0 || p >= sums.shape[0]) return;
    const f64 weight = weight_for(windows, w, lane, form.window);
    for (int x = 0; x < form.size; ++x)
        if (const f64 sum = weight * (x == own_letter ? agreed : found[x * form.window])) atomicAdd(&sums(p, x), sum);
}
