// An RBF's score for every variant of a span's letters (gpukern/learn/explaining/rbf_pairs.py).
//
// A block takes records of the support in turn. A thread compares one of the span's windows with 32 of theirs at a time,
// which the whole warp reads at once, and adds the near pairs into shared memory. Then each thread turns the sums of
// its own letters into scores. The sums have a row for each letter's gain, one for what is common to
// all letters, and one for the loss of the window that ends there, each with a margin of l on both sides.
#include "explain.cuh"

struct Support {
    i64 strands;
    Array<const f64> scales;
    Array<const f64, 2> coefficients;
    f64 gamma;
};

struct Variants {
    Array<const i32> owners;
    Array<const f64, 2> scales, before;
};

extern "C" __global__ void __launch_bounds__(THREADS, 4) explain_variants(
    i64 items, Windows listed, Support support, Covering windows, KeyFormat form, Array<const f64, 2> amounts,
    Variants variants, Array<f64, 3> scores) {
    const int size = form.size, window = form.window, letters = variants.scales.shape[0], width = letters + 2 * window;
    const int radius = amounts.shape[0] - 1, bits = form.bits, letter_mask = (1 << bits) - 1;
    const Key lows = form.lows, tops = form.tops;
    f64* const sums = dynamic_shared<f64>();
    f64 *const gains = sums + window, *const common = gains + size * width, *const losses = common + width;

    for (i64 s = blockIdx.x; s < support.scales.shape[0]; s += items) {
        for (int i = threadIdx.x; i < (size + 2) * width; i += THREADS) sums[i] = 0;
        __syncthreads();
        const i64 start = listed.starts[s], end = listed.ends[s];
        for (int w = threadIdx.x; w < windows.keys.shape[0]; w += THREADS) {
            const Key own = windows.keys[w];
            const int weight = windows.weights[w], hole = windows.holes[w];
            for (i64 first = start; first < end && weight; first += 32) {
                u32 near = 0;
#pragma unroll
                for (int i = 0; i < 32; ++i) near |= u32(hamming(own ^ listed.keys[first + i], lows, tops) <= radius) << i;
                if (end - first < 32) near &= (1u << (end - first)) - 1;  // The keys are padded.
                for (; near; near &= near - 1) {
                    const i64 other = first + __ffs(near) - 1;
                    const Key key = listed.keys[other], flips = key ^ own;
                    const int distance = hamming(flips, lows, tops);
                    const f64 count = weight * (listed.counts ? listed.counts[other] : 1);
                    const auto add = [&](int column, f64 gain, f64 for_all) {
                        atomicAdd(gains + int(key >> column * bits & letter_mask) * width + w - column, count * gain);
                        if (for_all) atomicAdd(common + w - column, count * for_all);
                    };
                    if (hole >= 0) {  // The window counts only once its unknown letter is replaced.
                        const int elsewhere = distance - ((flips >> hole * bits & letter_mask) != 0);
                        add(hole, amounts(elsewhere, 0), amounts(elsewhere, 2));
                        continue;
                    }
                    const f64 loss = amounts(distance, 0), gain = amounts(distance, 1);
                    if (loss) atomicAdd(losses + w, count * loss);
                    for (u64 left = nonzero_fields(flips, lows, tops); left; left &= left - 1)
                        add(__popcll(tops & (left - 1) & ~left), gain, loss);
                }
            }
        }
        __syncthreads();
        const f64 factor = support.gamma * support.scales[s];
        for (int p = threadIdx.x; p < letters; p += THREADS) {
            const f64 before = variants.before(variants.owners[p], s);
            const int own_letter = windows.holes[p] ? int(windows.keys[p] & letter_mask) : -1;
            f64 for_all = common[p];
            for (int column = 0; column < window; ++column) for_all -= losses[p + column];
            for (int x = 0; x < size; ++x) {
                const f64 after = x == own_letter ? before : before + for_all + gains[x * width + p];
                const f64 value = exp(after * variants.scales(p, x) * factor - support.gamma);
                for (int output = 0; output < scores.shape[1]; ++output)
                    scores(blockIdx.x, output, p * size + x) += support.coefficients(s, output) * value;
            }
        }
        __syncthreads();
    }
}
