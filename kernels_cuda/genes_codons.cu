// The codon that begins at each letter, on both strands, and how many of them have G or C in the middle.
// A warp owns a chunk of a contig. Its lanes take neighbouring letters, so every load and store is coalesced.
#include "common.cuh"

struct CodonChunks {
    Array<const i64> sizes, in_codes, on_forward, on_reverse;
};

extern "C" __global__ void __launch_bounds__(256) genes_codons(
    i64 items, Array<const u8> codes, CodonChunks chunks, Array<u8> codons, Array<i64> gc_counts) {
    const i64 chunk = thread_id() / WARP;
    if (chunk >= items) return;
    const int size = chunks.sizes[chunk];
    const i64 from = chunks.in_codes[chunk], forward = chunks.on_forward[chunk];
    const i64 reverse = chunks.on_reverse[chunk] + size - 1;

    int gc_count = 0;
#pragma unroll 4
    for (int i = lane_id(); i < size; i += WARP) {
        const int a = codes[from + i], b = codes[from + i + 1], c = codes[from + i + 2];
        const bool unknown = (a | b | c) > 3;
        codons[forward + i] = unknown ? UNKNOWN : a << 4 | b << 2 | c;
        codons[reverse - i] = unknown ? UNKNOWN : 63 - (c << 4 | b << 2 | a);
        gc_count += b == 1 || b == 2;
    }
    gc_count = warp_sum(gc_count);
    if (lane_id() == 0) gc_counts[chunk] = gc_count;
}
