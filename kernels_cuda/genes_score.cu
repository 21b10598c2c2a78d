// The score of every start of every open reading frame (ORF), by the formula in genomics/genes/scoring.py.
// A warp owns an ORF. Its lanes share out the codons from one start to the next, and then each start's offsets.
#include "common.cuh"

struct Orfs {
    Array<const u8> codons;
    Array<const i64> strands, ends, offsets, starts;
    Array<const bool> has_start;
};

struct LogOdds {
    Array<const i16, 3> coding;
    Array<const i64> classes;
    Array<const f64, 2> starts;
    Array<const i64> near_offsets;
    Array<const f64, 2> near;
    Array<const i64> motif_offsets;
    Array<const u64> motif_at;
    Array<const f32> motif_weights;
    Array<const f32, 3> motif_odds;
    f64 no_motif;
};

struct __align__(8) ClassScores {
    i16 of[CLASSES];
};

extern "C" __global__ void __launch_bounds__(256) genes_score(
    i64 items, Orfs orfs, LogOdds model, Array<const i32> sets, Array<f64> scores) {
    const i64 orf = thread_id() / WARP;
    if (orf >= items) return;
    const auto& codons = orfs.codons;
    const i64 first = orfs.offsets[orf], last = orfs.offsets[orf + 1];
    const int set = sets[orfs.strands[orf] >> 1], kmers = model.coding.shape[1] - 1;

    i64 sums[CLASSES] = {};  // This lane's part.
    f64 best = -infinity();
    for (i64 i = first, from = orfs.ends[orf] - 3; i < last; from = orfs.starts[i++]) {
        for (i64 place = from - 3 * lane_id(); place > orfs.starts[i]; place -= 3 * WARP) {
            const int a = codons[place - 6], b = codons[place - 3], c = codons[place];
            const int kmer = (a | b | c) & UNKNOWN ? kmers : (a << 12 | b << 6 | c) & (kmers - 1);
            const ClassScores found = model.coding.wide<const ClassScores>(set, kmer, 0);
#pragma unroll
            for (int k = 0; k < CLASSES; ++k) sums[k] += found.of[k];
        }
        f64 score = -infinity();
#pragma unroll
        for (int k = 0; k < CLASSES; ++k) score = max(score, (warp_sum(sums[k]) + model.classes[k]) * UNIT);
        best = max(best, score);
        if (lane_id() == 0) scores[i] = score;
    }

    for (i64 i = first; i < last; ++i) {
        const i64 place = orfs.starts[i];
        f64 score = __shfl_sync(ALL_LANES, lane_id() == 0 ? scores[i] : 0.0, 0);
        if (score < max(HOPELESS, best - FAR_BEHIND)) {
            score = -infinity();
        } else if (orfs.has_start[i]) {
            f64 near = 0, odds = 0;
            for (int j = lane_id(); j < model.near_offsets.shape[0]; j += WARP)
                near += model.near(j, codons[place + model.near_offsets[j]]);
            for (int j = lane_id(); j < model.motif_offsets.shape[0]; j += WARP) {
                const int a = codons[place + model.motif_offsets[j]], b = codons[place + model.motif_offsets[j] + 3];
                const int hexamer = (a | b) & UNKNOWN ? HEXAMERS : a << 6 | b;
                odds += model.motif_weights[j] * model.motif_odds(set, model.motif_at[j], hexamer);
            }
            const int octamer = (codons[place - 6] & 15) << 12 | (codons[place - 3] & 63) << 6 | codons[place];
            score += model.starts(set, octamer & (model.starts.shape[1] - 1));
            score += warp_sum(near) + log(model.no_motif + warp_sum(odds));
        }
        if (lane_id() == 0) scores[i] = score;
    }
}
