// The Forward score of the two-state HMM for biased composition (gpukern/homology/bias.py).
//
// A thread owns a pair. Neighbouring pairs have proteins of about one length.
#include "search.cuh"

struct Compositions {
    Array<const f64, 2> odds;
    Array<const f64> leaving;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    search_bias(i64 items, Compositions compositions, Pairs pairs, Array<f64> scores) {
    const i64 pair = thread_id();
    if (pair >= items) return;
    const i64 profile = pairs.profiles[pair], start = pairs.starts[pair], end = pairs.ends[pair];
    const f64 to_plain = compositions.leaving[profile], to_biased = 1.0 / (end - start + 1);
    f64 plain = 1 - BIASED_START, biased = BIASED_START, score = 0;
    for (i64 top = start; top < end; top += RESCALED_AFTER) {
        const int count = min(end - top, i64(RESCALED_AFTER));
#pragma unroll 8
        for (int i = 0; i < count; ++i) {
            const f64 emitted = biased * compositions.odds(profile, pairs.codes[top + i]);
            biased = plain * to_biased + emitted * (1 - to_plain);
            plain = plain * (1 - to_biased) + emitted * to_plain;
        }
        const f64 total = plain + biased;
        plain /= total, biased /= total, score += log(total);
    }
    scores[pair] = score;
}
