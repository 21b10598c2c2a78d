// Dot products of rows with a block of columns, through a forest of CSR tries (gpukern/strings/trie.py).
//
// A block owns one row and keeps its sums in shared memory. A lane descends one trie with one window. It scans
// a short leaf itself; the warp scans each long one together, so that the loads are coalesced.
#include "windows.cuh"

constexpr int THREADS = 512;
constexpr int RECORD_BITS = 14, DISTANCE_BITS = 6;
constexpr u32 SHORT_LEAF = 4;
enum Layout { KEPT, ROOT_SHIFT, ROOT_MASK, SKIPPED_LOWS, SKIPPED_TOPS, MOVES_END, MOVES };

extern "C" __global__ void __launch_bounds__(THREADS, 2) trie_dot(
    i64 items, Array<const Key> keys, Array<const i32> counts, Array<const i64> row_starts,
    Array<const i64> row_ends, Array<const i64> limits,
    Array<const u64, 2> layouts, Array<const u32, 2> children, Array<const Key, 2> labels,
    Array<const u32, 2> starts, Array<const Key, 2> posting_keys, Array<const u32, 2> posting_words,
    u64 lows, u64 tops, i32 radius, Array<const Sum> worth, i64 first_column, Array<Sum, 2> sums) {
    const i64 row = items - 1 - blockIdx.x;  // In a triangle the last rows are the longest: start them first.
    const u32 limit = limits[row];
    if (limit == 0) return;

    __shared__ Sum weight_of[WARP + 1];
    Sum* row_sums = dynamic_shared<Sum>();
    for (u32 column = threadIdx.x; column < limit; column += THREADS) row_sums[column] = 0;
    if (threadIdx.x <= radius) weight_of[threadIdx.x] = worth[1 << DISTANCE_BITS | threadIdx.x];  // For a count of 1.
    __syncthreads();

    const i64 first = row_starts[row];
    const int n_windows = row_ends[row] - first, batches = ceil_div(n_windows, WARP);
    for (int task = warp_id(); task < batches * layouts.shape[0]; task += THREADS / WARP) {
        const int trie = task / batches, window = task % batches * WARP + lane_id();
        Key key = 0;
        u32 begin = 0, end = 0;
        i32 times = 0;
        if (window < n_windows) {
            const u64 original = keys[first + window];
            times = counts[first + window];
            for (int move = MOVES; move < layouts(trie, MOVES_END); move += 2) {
                const u64 part = original & layouts(trie, move);
                const int rotation = layouts(trie, move + 1);
                key |= Key(part << rotation | part >> (-rotation & 63));
            }
            const Key label = key & Key(layouts(trie, KEPT));
            const u32 node = u64(key) >> layouts(trie, ROOT_SHIFT) & layouts(trie, ROOT_MASK);
            u32 leaf = children(trie, node), siblings = children(trie, node + 1) - leaf;
            for (; siblings > 1; siblings -= siblings / 2)
                if (labels(trie, leaf + siblings / 2) <= label) leaf += siblings / 2;
            if (siblings && labels(trie, leaf) == label) begin = starts(trie, leaf), end = starts(trie, leaf + 1);
        }

        const Key skipped_lows = layouts(trie, SKIPPED_LOWS), skipped_tops = layouts(trie, SKIPPED_TOPS);
        const auto scan = [&](u32 at, u32 stop, u32 step, Key probe, i32 probe_times) {
            for (; at < stop; at += step) {
                const u32 word = __ldg(&posting_words(trie, at)), column = word % (1 << RECORD_BITS);
                const Key difference = __ldg(&posting_keys(trie, at)) ^ probe;
                if (column >= limit) break;  // A leaf is sorted by column.
                const Sum count = word >> (RECORD_BITS + DISTANCE_BITS);
                const int distance = hamming(difference, Key(lows), Key(tops));
                if (distance <= radius && nonzero_fields(difference, skipped_lows, skipped_tops) == skipped_tops)
                    add_atomically(&row_sums[column], weight_of[distance] * count * probe_times);
            }
        };
        if (end - begin <= SHORT_LEAF) scan(begin, end, 1, key, times);
        for_each_lane(end - begin > SHORT_LEAF, [&](int owner) {
            const u32 at = __shfl_sync(ALL_LANES, begin, owner), stop = __shfl_sync(ALL_LANES, end, owner);
            const Key probe = __shfl_sync(ALL_LANES, key, owner);
            scan(at + lane_id(), stop, WARP, probe, __shfl_sync(ALL_LANES, times, owner));
        });
    }
    __syncthreads();
    for (u32 column = threadIdx.x; column < limit; column += THREADS)
        sums(row, first_column + column) = row_sums[column];
}
