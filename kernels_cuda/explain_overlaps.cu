// Adds what the windows that cover a letter do to each other's values when it changes (gpukern/learn/explaining/norms.py).
//
// A thread owns a letter of the span, and compares its l windows with each other. Neighbouring threads read neighbouring
// keys. Few pairs are near enough to matter.
#include "explain.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) explain_overlaps(
    i64 items, Array<const u8> codes, Covering windows, Array<const Key, 2> strands, KeyFormat form,
    Array<const f64> weights, Array<f64, 2> sums) {
    const i64 p = thread_id();
    if (p >= items) return;
    const int window = form.window, last = weights.shape[0] - 1, code = codes[p];
    const bool known = code < form.size;
    const auto distance_of = [&](Key flips) { return hamming(flips, Key(form.lows), Key(form.tops)); };
    const auto weight_of = [&](Key flips) { return weights[min(distance_of(flips), last)]; };
    for (int strand = 0; strand < strands.shape[1]; ++strand) {
        for (int i = 0; i < window; ++i) {
            const Key key = windows.keys[p + i];
            for (int j = i; j < window; ++j) {
                const Key flips = key ^ strands(p + j, strand);
                if (distance_of(flips) > last) continue;
                const f64 count =
                    weight_for(windows, p + i, i, window) * weight_for(windows, p + j, j, window) * (j > i ? 2 : 1);
                for (int x = 0; x < form.size; ++x) {
                    const Key flip = known ? x ^ code : x;
                    const Key own = flip << form.bits * i, other = flip << form.bits * (strand ? window - 1 - j : j);
                    f64 value = weight_of(flips ^ own ^ other);
                    if (known) value = (value - weight_of(flips ^ own)) + (weight_of(flips) - weight_of(flips ^ other));
                    sums(p, x) += count * value;
                }
            }
        }
    }
}
