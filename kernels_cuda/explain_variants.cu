// An RBF's score for every variant of a span's letters (gpukern/learn/explaining/rbf_pairs.py).
//
// A block takes records of the support in turn. A warp compares one of their windows with 32 of a bucket at a time, and
// adds the near pairs into shared memory. Then each thread turns the sums of its own variants into scores.
#include "explain_index.cuh"

struct Support {
    Array<const Key> keys;
    Array<const u8> weights;
    Array<const i64> starts;
    Array<const f64> scales;
    Array<const f64, 2> coefficients;
    f64 gamma;
};

struct Variants {
    Array<const u8> codes;
    Array<const i32> owners;
    Array<const f64, 2> scales;
    Array<const f64, 2> before;
};

extern "C" __global__ void __launch_bounds__(THREADS, 4) explain_variants(
    i64 items, Support support, Index index, Array<const i64, 2> probes, KeyFormat form, Array<const f64, 2> amounts,
    Variants variants, Array<f64, 4> scores) {
    const int size = form.size, width = size + 2, margin = form.window - 1, letters = variants.codes.shape[0];
    const int radius = amounts.shape[0] - 1, bits = form.bits, letter_mask = (1 << bits) - 1;
    const Key lows = form.lows, tops = form.tops;
    f64* sums = dynamic_shared<f64>();

    for (i64 s = blockIdx.x; s < support.scales.shape[0]; s += items) {
        for (int i = threadIdx.x; i < (letters + 2 * margin) * width; i += THREADS) sums[i] = 0;
        __syncthreads();
        for (i64 w = support.starts[s] + warp_id(); w < support.starts[s + 1]; w += THREADS / WARP) {
            const Key key = support.keys[w];
            const int weight = support.weights[w];
            for (int i = 0; i < probes.shape[0] && weight; ++i) {
                const Probe probe = probes.wide<const Probe>(i, 0);
                const i64 bucket = probe.first + (i64(key >> probe.shift) & probe.mask), end = index.starts[bucket + 1];
                for (i64 at = index.starts[bucket] + lane_id(); at < end; at += WARP) {
                    const Key flips = key ^ index.keys[at];
                    const int distance = hamming(flips, lows, tops);
                    if (distance > radius || hamming(flips & Key(index.first_part), lows, tops) < probe.least) continue;
                    const f64 count = weight * index.weights[at];
                    const f64 gain = count * amounts(distance, 0), loss = count * amounts(distance, 1);
                    f64* row = sums + (index.owners[at] + margin) * width;
                    if (loss) atomicAdd(row + size + 1, loss);
                    for (int shift = 0; shift <= margin * bits; shift += bits, row -= width) {
                        if (!(flips >> shift & letter_mask)) continue;
                        atomicAdd(row + (key >> shift & letter_mask), gain);
                        if (loss) atomicAdd(row + size, loss);
                    }
                }
            }
        }
        __syncthreads();
        const f64 factor = support.gamma * support.scales[s];
        for (int i = threadIdx.x; i < letters * size; i += THREADS) {
            const int p = i / size, x = i % size;
            const f64* row = sums + (p + margin) * width;
            f64 change = row[x] + row[size];
            for (int later = 0; later <= margin; ++later) change -= row[later * width + size + 1];
            const f64 after = variants.before(variants.owners[p], s) + (x == variants.codes[p] ? 0 : change);
            const f64 value = exp(after * variants.scales(p, x) * factor - support.gamma);
            for (int output = 0; output < scores.shape[1]; ++output)
                scores(blockIdx.x, output, p, x) += support.coefficients(s, output) * value;
        }
        __syncthreads();
    }
}
