// Letter sums from each window's possible neighbours (gpukern/learn/explaining/neighbors.py).
//
// A warp owns a window of the span, and a thread one of its neighbours at a time, whose postings it sums. Each range is
// one key here, and the items' bounds play no part.
#include "explain_columns.cuh"

struct Postings {
    Array<const u64> values;
    Array<const i64> starts;
    i64 letters;
};

struct Ball {
    Array<const i32> flips;
    Array<const i32, 2> cells;
    Array<const i64> starts;
};

extern "C" __global__ void __launch_bounds__(THREADS) explain_neighbors(
    i64 items, Array<const i64> bounds, Covering windows, Postings postings, Ball near, KeyFormat form,
    Array<const f64, 2> amounts, Factors factors, Array<f64, 2> sums) {
    const i64 w = thread_id() / WARP;
    if (w >= windows.keys.shape[0] || windows.weights[w] == 0) return;
    const Key key = windows.keys[w];
    const int row = factors.rows[w], n_flips = near.flips.shape[0];
    ColumnSums columns(key, form);
    for (int first = 0; first < n_flips; first += WARP) {
        const bool has_flip = first + lane_id() < n_flips;
        const Key flip = has_flip ? near.flips[first + lane_id()] : 0, other = key ^ flip;
        f64 value = 0;
        for (i64 at = postings.starts[other], end = has_flip ? postings.starts[other + 1] : 0; at < end; ++at) {
            const u64 posting = postings.values[at];
            value += factors.values(row, u32(posting >> OWNER_SHIFT)) * u8(posting);
        }
        columns.add(other, hamming(flip, Key(form.lows), Key(form.tops)), value, amounts);
    }
    columns.add_to_letters(windows, w, sums);
}
