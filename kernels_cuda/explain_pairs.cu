// Letter sums from the pairs of windows that are near each other (gpukern/learn/explaining/pairs.py).
//
// A warp owns a window of the span. Its lanes compare it with 32 windows of a bucket at a time.
#include "explain_columns.cuh"

struct Index {
    Array<const Key> keys;
    Array<const u8> weights;
    Array<const i32> owners;
    Array<const i64> starts;
    Array<const i64, 2> probes;
    i64 second;
    u64 first_part;
    i64 first_radius;
};

struct Probe {
    i64 shift, mask, flip, first;
};

extern "C" __global__ void __launch_bounds__(THREADS) explain_pairs(
    i64 items, Covering windows, Index index, KeyFormat form, Array<const f64, 2> amounts, Factors factors,
    Array<f64, 2> sums) {
    const i64 w = thread_id() / WARP;
    if (w >= windows.keys.shape[0] || windows.weights[w] == 0) return;
    const Key key = windows.keys[w], lows = form.lows, tops = form.tops;
    const int radius = amounts.shape[0] - 1, row = min(i64(factors.rows[w]), factors.values.shape[0] - 1);
    ColumnSums columns(key, form);
    for (int i = 0; i < index.probes.shape[0]; ++i) {
        const Probe probe = index.probes.wide<const Probe>(i, 0);
        const i64 bucket = probe.first + ((i64(key >> probe.shift) & probe.mask) ^ probe.flip);
        for (i64 start = index.starts[bucket], end = index.starts[bucket + 1]; start < end; start += WARP) {
            const i64 at = start + lane_id();
            const Key other = index.keys[at];  // The keys are padded.
            const int distance = hamming(key ^ other, lows, tops);
            const bool is_near =
                at < end && distance <= radius &&
                (at < index.second || hamming((key ^ other) & Key(index.first_part), lows, tops) > index.first_radius);
            columns.add(other, distance, is_near ? factors.values(row, index.owners[at]) * index.weights[at] : 0, amounts);
        }
    }
    columns.add_to_letters(windows, w, sums);
}
