// Dot products of rows with a block of columns, through a forest of CSR tries (gpukern/strings/trie.py).
//
// A block owns one row and keeps its sums in shared memory. A lane descends one trie with one window, and scans
// a short range of postings itself. A team of eight lanes scans each long one together, four postings to a lane.
// Unless postings are BARE, their rests are compared with the window's. COUNTED ones stand for several copies.
// PACKED ones are a single word, and a table gives the weight of their rest.
#include "target.cuh"
#include "windows.cuh"

struct Postings {
    Array<const u16, 2> records;
    Array<const Rest, 2> rests;
    Array<const i32, 2> counts;
};

struct Forest {
    i32 node_shift;
    Array<const u32, 2> children;
    Array<const Key, 2> labels;
    Postings postings;
};

struct Search {
    Array<const u64, 3> fields, rest_fields;
    KeyFormat rest_form;
    Array<const u64, 2> belonging;
    Array<const Sum> weights;
    Array<const Sum, 2> by_rest;
};

constexpr int TEAM = 8, AT_ONCE = 4;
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
    i64 items, Windows rows, i64 bands, Forest forest, Search search, Target target) {
    const i64 row = bands - 1 - blockIdx.x;  // A band is one row. A triangle's last, and longest, start first.
    const u32 limit = target.limits[row];
    if (limit == 0) return;

    __shared__ Sum weight_of[WARP + 1];
    const int n_weights = search.weights.shape[0];
    const Key lows = search.rest_form.lows, tops = search.rest_form.tops;
    const Sum first_weight = search.weights[0];
    Sum* row_sums = dynamic_shared<Sum>();
    for (u32 column = threadIdx.x; column < limit; column += THREADS)
        row_sums[column] = target.fresh ? 0 : target.at(row, column);
    if (threadIdx.x < n_weights) weight_of[threadIdx.x] = search.weights[threadIdx.x];
    __syncthreads();

    const i64 first = rows.starts[row];
    const int n_windows = rows.ends[row] - first, batches = ceil_div(n_windows, WARP);
    for (int task = warp_id(); task < batches * int(search.fields.shape[0]); task += THREADS / WARP) {
        const int trie = task / batches, window = task % batches * WARP + lane_id();
        Key rest = 0;
        u32 begin = 0, end = 0;
        i32 times = 1;
        if (window < n_windows) {
            const Key key = rows.keys[first + window];
            if (COUNTED || (PACKED && rows.counts)) times = rows.counts[first + window];
            const Key word = spelled(key, search.fields, trie);
            if constexpr (!BARE) rest = spelled(key, search.rest_fields, trie);
            const u32 node = u64(word) >> forest.node_shift;
            begin = forest.children(trie, node), end = forest.children(trie, node + 1);
            if (forest.node_shift) {
                begin = bisect(begin, end, [&](u32 at) { return forest.labels(trie, at) < word; });
                end = bisect(begin, end, [&](u32 at) { return forest.labels(trie, at) <= word; });
            }
        }

        const Key skipped_lows = search.belonging(trie, 0), skipped_tops = search.belonging(trie, !PACKED);
        const auto scan = [&](u32 from, u32 to, u32 offset, u32 step, Key probe, i32 probe_times) {
            for (u32 at = from / AT_ONCE * AT_ONCE + offset; at < to; at += step) {
                Several<u16> columns;
                Several<Rest> others;
                if constexpr (!PACKED) columns = forest.postings.records.wide<const Several<u16>>(trie, at);
                if constexpr (!BARE) others = forest.postings.rests.wide<const Several<Rest>>(trie, at);
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) {
                    if constexpr (PACKED) columns.each[i] = u32(others.each[i]) >> RECORD_SHIFT;
                    bool wanted = at + i - from < to - from && columns.each[i] < limit;
                    Sum worth = first_weight;
                    if constexpr (PACKED) {
                        const u32 match = others.each[i] ^ probe, count = u8(match >> COUNT_SHIFT);
                        worth = u64(__ldg(&search.by_rest(trie, match % (1 << COUNT_SHIFT)))) * (count * probe_times);
                        wanted &= worth != 0;
                    } else if constexpr (!BARE) {
                        const Key difference = others.each[i] ^ probe;
                        const int distance = hamming(difference, lows, tops);
                        wanted &= distance < n_weights;
                        wanted &= nonzero_fields(difference, skipped_lows, skipped_tops) == skipped_tops;
                        worth = weight_of[distance];
                    }
                    if (COUNTED && wanted) worth = u64(worth) * probe_times * forest.postings.counts(trie, at + i);
                    if (wanted) add_in_shared(&row_sums[columns.each[i]], worth);
                }
                if (columns.each[AT_ONCE - 1] >= limit) break;  // A range is sorted by column.
            }
        };
        const bool is_long = end - begin > SHORT_RANGE;
        if (!is_long) scan(begin, end, 0, AT_ONCE, rest, times);
        const u32 long_ones = __ballot_sync(ALL_LANES, is_long);
#pragma unroll 1
        for (int owner = 0; owner < TEAM; ++owner) {
            if ((long_ones >> owner & 0x01010101) == 0) continue;
            const auto of_owner = [&](auto value) { return __shfl_sync(ALL_LANES, value, owner, TEAM); };
            const u32 from = of_owner(is_long ? begin : 0), to = of_owner(is_long ? end : 0);
            const Key probe = BARE ? 0 : of_owner(rest);
            scan(from, to, lane_id() % TEAM * AT_ONCE, TEAM * AT_ONCE, probe, COUNTED || PACKED ? of_owner(times) : 1);
        }
    }
    __syncthreads();
    for (u32 column = threadIdx.x; column < limit; column += THREADS)
        target.at(row, column) = row_sums[column];
}
