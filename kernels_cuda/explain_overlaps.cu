// Adds what the windows that cover a letter do to each other's values when it changes (gpukern/learn/explaining/norms.py).
//
// A thread owns a letter of the span, and compares its l windows with each other. Neighbouring threads read neighbouring
// keys. Few pairs are near enough to matter.
#include "explain.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) explain_overlaps(
    i64 items, Array<const u8> codes, Covering windows, i64 strands, KeyFormat form, Array<const f64> weights, i64 reach,
    Array<f64, 2> sums) {
    const i64 p = thread_id();
    if (p >= items) return;
    const int window = form.window, code = codes[p];
    const bool known = code < form.size;
    const auto distance_of = [&](Key flips) { return hamming(flips, Key(form.lows), Key(form.tops)); };
    const auto weight_of = [&](Key flips) { return weights[distance_of(flips)]; };
    for (int i = 0; i < window; ++i) {
        Key key = windows.keys[p + i];
        for (int strand = 0; strand < strands; ++strand) {
            for (int j = i; j < window; ++j) {
                const Key flips = key ^ windows.keys[p + j];
                if (distance_of(flips) > reach) continue;
                const f64 count = weight_for(windows, p + i, i) * weight_for(windows, p + j, j) * (j > i ? 2 : 1);
                for (int x = 0; x < form.size; ++x) {
                    const Key flip = known ? x ^ code : x;
                    const Key own = flip << form.bits * (strand ? window - 1 - i : i), other = flip << form.bits * j;
                    f64 value = weight_of(flips ^ own ^ other);
                    if (known) value = (value - weight_of(flips ^ own)) + (weight_of(flips) - weight_of(flips ^ other));
                    sums(p, x) += count * value;
                }
            }
            Key forward = key;  // On to its reverse complement.
            key = 0;
            for (int left = window; left && strand + 1 < strands; --left, forward >>= 2) key = key << 2 | (~forward & 3);
        }
    }
}
