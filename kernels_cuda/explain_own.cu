// How a record's value with itself, as it was, changes with each of its letters (gpukern/learn/explaining/norms.py).
//
// A warp owns a window of the span. Its lanes compare it with 32 windows of its own record at a time.
#include "explain_columns.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) explain_own(
    i64 items, Array<const i64> bounds, Array<const i32> owners, Covering windows, Windows listed, i64 strands,
    KeyFormat form, Array<const f64, 2> amounts, Array<f64, 2> sums) {
    const i64 w = thread_id() / WARP;
    if (w >= windows.keys.shape[0] || windows.weights[w] == 0) return;
    const Key key = windows.keys[w], lows = form.lows, tops = form.tops;
    const int radius = amounts.shape[0] - 1, hole = windows.holes[w];
    const Key elsewhere = hole < 0 ? 0 : ~(Key((1 << form.bits) - 1) << hole * form.bits);
    ColumnSums columns(key, form);
    f64 common = 0;
    for (i64 start = listed.starts[owners[w]], end = listed.ends[owners[w]]; start < end; start += WARP) {
        const i64 at = start + lane_id();
        const Key other = listed.keys[at];  // The keys are padded.
        const int distance = hamming(key ^ other, lows, tops);
        const f64 count = at >= end || distance > radius ? 0 : listed.counts ? listed.counts[at] : 1;
        if (hole >= 0 && count) common += count * amounts(hamming((key ^ other) & elsewhere, lows, tops), 2);
        columns.add(other, distance, count, amounts);
    }
    columns.add_to_letters(windows, w, sums, hole < 0 ? -columns.agreeing : warp_sum(common));
}
