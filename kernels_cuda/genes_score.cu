// The score of every start of every open reading frame; scoring.py says what the tables are.
// A warp owns a frame. Its lanes share out the codons from one start to the next, and then each start's offsets.
#include "common.cuh"

constexpr int CLASSES = 4;
constexpr int UNKNOWN = 64, UNKNOWN_WORD = 1 << 16, UNKNOWN_HEXAMER = 1 << 12;
constexpr f64 UNIT = 0x1p-11, HOPELESS = -4, BEHIND = 25;

struct __align__(8) ClassScores {
    i16 of[CLASSES];
};

extern "C" __global__ void __launch_bounds__(256) genes_score(
    i64 items, Array<const u8> codons, Array<const i64> ends, Array<const i64> offsets, Array<const i64> starts,
    Array<const bool> has_start, Array<const i16, 2> words, Array<const i64> class_scores,
    Array<const f64> first_words, Array<const i64> near_offsets, Array<const f64, 2> near_scores,
    Array<const i64> motif_offsets, Array<const f32, 2> motif_odds, f64 no_motif, Array<f64> scores) {
    const i64 orf = thread_id() / WARP;
    if (orf >= items) return;
    const i64 first = offsets[orf], last = offsets[orf + 1];

    i64 sums[CLASSES] = {};  // This lane's share.
    f64 best = -infinity();
    for (i64 i = first, from = ends[orf] - 3; i < last; from = starts[i++]) {
        for (i64 place = from - 3 * lane_id(); place > starts[i]; place -= 3 * WARP) {
            const int a = codons[place - 6], b = codons[place - 3], c = codons[place];
            const int word = (a | b | c) & UNKNOWN ? UNKNOWN_WORD : (a & 15) << 12 | b << 6 | c;
            const ClassScores found = words.wide<const ClassScores>(word, 0);
#pragma unroll
            for (int k = 0; k < CLASSES; ++k) sums[k] += found.of[k];
        }
        f64 score = -infinity();
#pragma unroll
        for (int k = 0; k < CLASSES; ++k) score = max(score, (warp_sum(sums[k]) + class_scores[k]) * UNIT);
        best = max(best, score);
        if (lane_id() == 0) scores[i] = score;
    }

    for (i64 i = first; i < last; ++i) {
        const i64 place = starts[i];
        f64 score = __shfl_sync(ALL_LANES, lane_id() == 0 ? scores[i] : 0.0, 0);
        if (score < max(HOPELESS, best - BEHIND)) {
            score = -infinity();
        } else if (has_start[i]) {
            f64 near = 0, odds = 0;
            for (int j = lane_id(); j < near_offsets.shape[0]; j += WARP)
                near += near_scores(j, codons[place + near_offsets[j]]);
            for (int j = lane_id(); j < motif_offsets.shape[0]; j += WARP) {
                const int a = codons[place + motif_offsets[j]], b = codons[place + motif_offsets[j] + 3];
                odds += motif_odds(j, (a | b) & UNKNOWN ? UNKNOWN_HEXAMER : a << 6 | b);
            }
            score += first_words[(codons[place - 6] & 15) << 12 | (codons[place - 3] & 63) << 6 | codons[place]];
            score += warp_sum(near) + log(no_motif + warp_sum(odds));
        }
        if (lane_id() == 0) scores[i] = score;
    }
}
