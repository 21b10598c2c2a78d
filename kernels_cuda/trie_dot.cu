// Dot products of rows with a block of columns, through a forest of CSR tries (gpukern/strings/trie.py).
//
// A block owns one row and keeps its sums in shared memory. A lane descends one trie with one window, and scans
// a short range of postings itself. A team of eight lanes scans each long one together, four postings to a lane.
// KEYED postings are compared with the window, and COUNTED ones stand for several copies.
#include "windows.cuh"

constexpr int THREADS = 512, TEAM = 8, AT_ONCE = 4;
constexpr u32 SHORT_RANGE = 8;

template <typename T>
struct alignas(sizeof(T) * AT_ONCE < 16 ? sizeof(T) * AT_ONCE : 16) Several {
    T each[AT_ONCE];
};

// The first place in a sorted range whose label is not `before`.
template <typename Before>
__device__ __forceinline__ u32 bisect(u32 begin, u32 end, Before before) {
    while (begin < end) {
        const u32 middle = begin + (end - begin) / 2;
        if (before(middle)) begin = middle + 1;
        else end = middle;
    }
    return begin;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) trie_dot(
    i64 items, Array<const Key> keys, Array<const i32> counts, Array<const i64> starts, Array<const i64> ends,
    Array<const i64> limits, Array<const u64, 3> fields, i32 node_shift, Array<const u32, 2> children,
    Array<const Key, 2> labels, Array<const u16, 2> postings, Array<const Key, 2> posting_keys,
    Array<const i32, 2> posting_counts, u64 lows, u64 tops, Array<const u64, 2> skipped, Array<const Sum> weights,
    i64 bands, bool fresh, i64 first_column, Array<Sum, 2> sums) {
    const i64 row = gridDim.x - 1 - blockIdx.x;  // In a triangle the last rows are the longest: start them first.
    const u32 limit = limits[row];
    if (limit == 0) return;

    __shared__ Sum weight_of[WARP + 1];
    const int n_weights = weights.shape[0];
    const Sum first_weight = weights[0];
    Sum* row_sums = dynamic_shared<Sum>();
    for (u32 column = threadIdx.x; column < limit; column += THREADS)
        row_sums[column] = fresh ? 0 : sums(row, first_column + column);
    if (threadIdx.x < n_weights) weight_of[threadIdx.x] = weights[threadIdx.x];
    __syncthreads();

    const i64 first = starts[row];
    const int n_windows = ends[row] - first, batches = ceil_div(n_windows, WARP);
    for (int task = warp_id(); task < batches * int(fields.shape[0]); task += THREADS / WARP) {
        const int trie = task / batches, window = task % batches * WARP + lane_id();
        Key key = 0;
        u32 begin = 0, end = 0;
        i32 times = 1;
        if (window < n_windows) {
            key = keys[first + window];
            if constexpr (COUNTED) times = counts[first + window];
            const Key word = spelled(key, fields, trie);
            const u32 node = u64(word) >> node_shift;
            begin = children(trie, node), end = children(trie, node + 1);
            if (node_shift) {
                begin = bisect(begin, end, [&](u32 at) { return labels(trie, at) < word; });
                end = bisect(begin, end, [&](u32 at) { return labels(trie, at) <= word; });
            }
        }

        const Key skipped_lows = skipped(trie, 0), skipped_tops = skipped(trie, 1);
        const auto scan = [&](u32 from, u32 to, u32 offset, u32 step, Key probe, i32 probe_times) {
            for (u32 at = from / AT_ONCE * AT_ONCE + offset; at < to; at += step) {
                const auto columns = postings.wide<const Several<u16>>(trie, at);
                Several<Key> others;
                if constexpr (KEYED) others = posting_keys.wide<const Several<Key>>(trie, at);
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) {
                    bool wanted = at + i - from < to - from && columns.each[i] < limit;
                    Sum worth = first_weight;
                    if constexpr (KEYED) {
                        const Key difference = others.each[i] ^ probe;
                        const int distance = hamming(difference, Key(lows), Key(tops));
                        wanted &= distance < n_weights;
                        wanted &= nonzero_fields(difference, skipped_lows, skipped_tops) == skipped_tops;
                        worth = weight_of[distance];
                    }
                    if (COUNTED && wanted) worth = u64(worth) * probe_times * posting_counts(trie, at + i);
                    if (wanted) add_in_shared(&row_sums[columns.each[i]], worth);
                }
                if (columns.each[AT_ONCE - 1] >= limit) break;  // A range is sorted by column.
            }
        };
        const bool is_long = end - begin > SHORT_RANGE;
        if (!is_long) scan(begin, end, 0, AT_ONCE, key, times);
        const u32 long_ones = __ballot_sync(ALL_LANES, is_long);
#pragma unroll 1
        for (int owner = 0; owner < TEAM; ++owner) {
            if ((long_ones >> owner & 0x01010101) == 0) continue;
            const auto of_owner = [&](auto value) { return __shfl_sync(ALL_LANES, value, owner, TEAM); };
            const u32 from = of_owner(is_long ? begin : 0), to = of_owner(is_long ? end : 0);
            const Key probe = KEYED ? of_owner(key) : 0;
            scan(from, to, lane_id() % TEAM * AT_ONCE, TEAM * AT_ONCE, probe, COUNTED ? of_owner(times) : 1);
        }
    }
    __syncthreads();
    for (u32 column = threadIdx.x; column < limit; column += THREADS)
        sums(row, first_column + column) = row_sums[column];
}
