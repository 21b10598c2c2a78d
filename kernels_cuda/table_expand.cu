// Mismatch expansion: table[group, u, lane] = the sum of weights[h(a, u)] over the windows a of one column.
//
// A block owns the keys u that share one prefix, for one group of LANES columns, in shared memory. A warp takes
// a column at a time, and a lane one of its windows. The mismatches that the prefix uses up decide how many
// suffixes the window reaches: a lane adds to a few itself, and the warp adds to many together.
#include "windows.cuh"

constexpr int THREADS = 256, FEW = 16;
constexpr int PER_WORD = sizeof(Entry) == 2 ? 2 : 1;  // Two 16-bit entries share a word; neither can overflow.
constexpr int WORDS = LANES / PER_WORD;

template <int BYTES> struct WordOf { using Type = i32; };
template <> struct WordOf<8> { using Type = i64; };
using Word = WordOf<sizeof(Entry)>::Type;

extern "C" __global__ void __launch_bounds__(THREADS, 4) table_expand(
    i64 items, Array<const u32> keys, Array<const i32> counts, Array<const i64> starts, Array<const i64> ends,
    i32 window, u64 lows, u64 tops, Array<const Entry> weights, Array<const Entry, 2> leaf_weights,
    Array<const u8> neighbours, Array<const i32> reach, Array<Entry, 3> table) {
    const int suffixes = neighbours.shape[0], radius = weights.shape[0] - 1;
    const int pitch = suffixes + 1;  // Odd, so that both the adds and the transposing read spread over the banks.
    const u32 first_key = blockIdx.x * suffixes;
    const i64 group = blockIdx.y;

    __shared__ Word weight_of[WARP + 1];
    __shared__ int reach_of[WARP + 1];
    __shared__ u32 neighbour_of[256];  // The XOR, and above it the mismatches that it makes.
    Word* entries = dynamic_shared<Word>();
    for (int i = threadIdx.x; i < WORDS * pitch; i += THREADS) entries[i] = 0;
    if (threadIdx.x <= radius)
        weight_of[threadIdx.x] = weights[threadIdx.x], reach_of[threadIdx.x] = reach[threadIdx.x];
    if (threadIdx.x < suffixes) {
        const u32 change = neighbours[threadIdx.x];
        neighbour_of[threadIdx.x] = change | hamming(change, u32(lows), u32(tops)) << 8;
    }
    __syncthreads();

    for (int lane = warp_id(); lane < LANES && group * LANES + lane < starts.shape[0]; lane += THREADS / WARP) {
        Word* own = entries + lane / PER_WORD * pitch;
        const int shift = lane % PER_WORD * 16;
        const auto add = [&](int at, int stop, int step, int suffix, int used, Word times) {
            for (; at < stop; at += step) {
                const u32 neighbour = neighbour_of[at];
                add_atomically(&own[suffix ^ (neighbour & 255)], weight_of[used + (neighbour >> 8)] * times);
            }
        };
        const i64 end = ends[group * LANES + lane];
        for (i64 batch = starts[group * LANES + lane]; batch < end; batch += WARP) {
            const bool present = batch + lane_id() < end;
            const u32 key = present ? __ldg(&keys[batch + lane_id()]) : 0;
            const int suffix = key & (suffixes - 1), used = hamming(key ^ suffix ^ first_key, u32(lows), u32(tops));
            const int reached = present && used <= radius ? reach_of[radius - used] : 0;
            const Word times = u64(reached && counts.shape[0] ? __ldg(&counts[batch + lane_id()]) : 1) << shift;
            if (reached <= FEW) add(0, reached, 1, suffix, used, times);
            for_each_lane(reached > FEW, [&](int owner) {
                const int packed = __shfl_sync(ALL_LANES, reached << 16 | used << 8 | suffix, owner);
                const Word owner_times = __shfl_sync(ALL_LANES, times, owner);
                add(lane_id(), packed >> 16, WARP, packed & 255, packed >> 8 & 255, owner_times);
            });
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < WORDS * suffixes; i += THREADS)
        table.wide<Word>(group, first_key + i / WORDS, i % WORDS * PER_WORD) = entries[i % WORDS * pitch + i / WORDS];
}
