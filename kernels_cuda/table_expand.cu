// Mismatch expansion: table[group, u, lane] = the sum of weights[h(a, u)] over the windows a of one column.
//
// A block owns the keys u that share all but their last SUFFIX letters, for half of a group's columns. Its shared
// memory has a cell for each suffix in which any letters may be wildcards. A window adds to its own suffix with each
// choice of wildcards, which is far fewer cells than its neighbours are, and a key's entry is the sum of the cells
// that match it. cell_weights[d, n] is what a window adds with n wildcards if its prefix has d mismatches.
//
// A warp owns one column at a time, and a lane one of its windows. Few windows have mismatches left for wildcards,
// so those wait in a queue until there is one for every lane.
#include "windows.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int RADIX = 1 << BITS, WILD = RADIX, BASE = RADIX + 1;  // A cell's number has a digit for each letter.
constexpr int PER_WORD = sizeof(Entry) == 2 ? 2 : 1;  // Two 16-bit entries share a word, since both totals fit.
constexpr int COLUMNS = LANES / 2, WORDS = COLUMNS / PER_WORD, PITCH = WORDS + 1;  // Odd, to spread over the banks.
constexpr int INNER = RADIX == 2 ? 3 : RADIX == 4 ? 2 : 0, OUTER = SUFFIX - INNER;  // Letters summed in registers.
static_assert(BITS * SUFFIX <= 8, "a waiting window has 8 bits for its suffix");

template <int BYTES> struct WordOf { using Type = i32; };
template <> struct WordOf<8> { using Type = i64; };
using Word = WordOf<sizeof(Entry)>::Type;

__host__ __device__ constexpr int power(int base, int times) { return times ? base * power(base, times - 1) : 1; }
constexpr int SUFFIXES = power(RADIX, SUFFIX), INNER_CELLS = power(BASE, INNER);

// The cell of some letters, with a wildcard at each position whose bit is set in `wildcards`.
template <int LETTERS>
__device__ __forceinline__ int cell_of(int letters, int wildcards) {
    int cell = 0, place = 1;
#pragma unroll
    for (int position = 0; position < LETTERS; ++position, place *= BASE)
        cell += place * (wildcards >> position & 1 ? WILD : letters >> BITS * position & RADIX - 1);
    return cell;
}

// The same as cell_of<SUFFIX>(suffix, 0), in fewer steps: a digit in base BASE is worth one more than in base RADIX.
__device__ __forceinline__ int own_cell(int suffix) {
    int extra = 0;
#pragma unroll
    for (int position = SUFFIX - 1; position > 0; --position) extra = extra * BASE + (suffix >> BITS * position);
    return suffix + extra;
}

// What a window adds to a word: its weight, as often as the window occurs, in its column's half.
__device__ __forceinline__ Word worth(Word weight, u32 times, int column) {
    return u64(weight) * times << column % PER_WORD * 16;
}

// What a block keeps in shared memory.
struct Block {
    Word cells[ceil_div(power(BASE, SUFFIX) * PITCH, 4) * 4];
    Word weights[SUFFIX + 1][WARP];  // By wildcards and mismatches; zero past the radius.
    u32 queues[WARPS][1 + COUNTED][2 * WARP];  // Waiting windows: their suffix, mismatches and column; their count.
};

__device__ __forceinline__ void add_wildcards(Block& block, int place, int radius) {
    const auto& queue = block.queues[warp_id()];
    const u32 waiting = queue[0][place], times = COUNTED ? queue[COUNTED][place] : 1;
    const int suffix = waiting & 255, used = waiting >> 8 & 255, column = waiting >> 16;
    Word* home = block.cells + own_cell(suffix) * PITCH + column / PER_WORD;
    int gaps[SUFFIX];  // From a letter's cell to the wildcard's.
#pragma unroll
    for (int position = 0, step = PITCH; position < SUFFIX; ++position, step *= BASE)
        gaps[position] = (WILD - (suffix >> BITS * position & RADIX - 1)) * step;
#pragma unroll
    for (int n = 1; n <= SUFFIX; ++n) {
        if (used + n > radius) break;
        const Word value = worth(block.weights[n][used], times, column);
#pragma unroll
        for (int wildcards = 1; wildcards < 1 << SUFFIX; ++wildcards) {
            Word* cell = home;
#pragma unroll
            for (int position = 0; position < SUFFIX; ++position)
                if (wildcards >> position & 1) cell += gaps[position];
            if (__popc(wildcards) == n) add_in_shared(cell, value);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Word) == 8 ? 2 : 4) table_expand(
    i64 items, Windows columns, KeyFormat form, Array<const i64, 2> cell_weights, Array<Entry, 3> table) {
    const int radius = cell_weights.shape[0] - 1, first_lane = blockIdx.x % 2 * COLUMNS;
    const u32 first_key = blockIdx.x / 2 * SUFFIXES, prefix_tops = u32(form.tops) / SUFFIXES * SUFFIXES;
    const i64 group = blockIdx.y, first_column = group * LANES + first_lane;

    Block& block = *dynamic_shared<Block>();
    constexpr int ZEROS = sizeof(block.cells) / sizeof(uint4);
#pragma unroll
    for (int i = 0; i < ZEROS; i += THREADS)
        if (i + threadIdx.x < ZEROS) dynamic_shared<uint4>()[i + threadIdx.x] = uint4{0, 0, 0, 0};
    if (warp_id() <= SUFFIX)
        block.weights[warp_id()][lane_id()] = lane_id() <= radius ? cell_weights(lane_id(), warp_id()) : 0;
    __syncthreads();

    auto& queue = block.queues[warp_id()];
    const int n_columns = min(i64(COLUMNS), columns.starts.shape[0] - first_column);
    int queued = 0;
#pragma unroll 1
    for (int column = warp_id(); column < n_columns; column += WARPS) {
        const i64 start = columns.starts[first_column + column];
        const u32* own_keys = &columns.keys[start + lane_id()];  // Keys are padded, so a warp may read past the last.
#pragma unroll 2
        for (int at = 0, n_windows = columns.ends[first_column + column] - start; at < n_windows; at += WARP) {
            const u32 key = __ldg(own_keys + at), suffix = key % SUFFIXES;
            const u32 times = COUNTED ? __ldg(&columns.counts[start + at + lane_id()]) : 1;
            const int differing = hamming(key ^ first_key, u32(form.lows), prefix_tops);
            const int used = at + lane_id() < n_windows ? differing : WARP - 1;
            const Word value = worth(block.weights[0][used], times, column);
            Word* home = block.cells + own_cell(suffix) * PITCH + column / PER_WORD;
            if (used <= radius) add_in_shared(home, value);
            const u32 joining = __ballot_sync(ALL_LANES, used < radius);
            const int place = queued + __popc(joining & lanes_below());
            if (used < radius) queue[0][place] = suffix + (used << 8) + (column << 16);
            if (COUNTED && used < radius) queue[COUNTED][place] = times;
            queued += __popc(joining);
            if (queued >= WARP) {
                __syncwarp();
                add_wildcards(block, (queued -= WARP) + lane_id(), radius);
                __syncwarp();
            }
        }
    }
    __syncwarp();
    if (lane_id() < queued) add_wildcards(block, lane_id(), radius);
    __syncthreads();

    // A thread owns one word for one choice of the outer letters.
    for (int task = threadIdx.x; task < WORDS * power(RADIX, OUTER); task += THREADS) {
        const int word = task % WORDS, outer = task / WORDS;
        u64 parts[INNER_CELLS] = {};
#pragma unroll
        for (int wildcards = 0; wildcards < 1 << OUTER; ++wildcards) {
            const Word* matching = block.cells + cell_of<OUTER>(outer, wildcards) * INNER_CELLS * PITCH + word;
#pragma unroll
            for (int cell = 0; cell < INNER_CELLS; ++cell) parts[cell] += matching[cell * PITCH];
        }
        Word* entries = &table.wide<Word>(group, first_key + (outer << BITS * INNER), first_lane + word * PER_WORD);
#pragma unroll
        for (int inner = 0; inner < 1 << BITS * INNER; ++inner) {
            u64 total = 0;
#pragma unroll
            for (int wildcards = 0; wildcards < 1 << INNER; ++wildcards)
                total += parts[cell_of<INNER>(inner, wildcards)];
            entries[inner * LANES / PER_WORD] = total;
        }
    }
}
