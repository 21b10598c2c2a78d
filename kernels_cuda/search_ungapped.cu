// The best ungapped score of every profile in every protein (gpukern/homology/ungapped.py).
//
// A block owns a strip and GROUP proteins, and brings one panel after another into shared memory. A warp owns a
// protein, and a lane owns DEPTH neighbouring columns of the panel, in its registers.
//
// Scores are floats, in 256ths. A cell is then an addition that saturates to [0, 1], which every GPU does in its widest
// pipe. Shared memory would be the limit, so it holds only the upper half of each float, which is exact.
#include "common.cuh"

struct Panels {
    Array<const i8> matches;
    Array<const i32, 2> owners;
    Array<const i64> strips;
};

struct Records {
    Array<const u8> codes;
    Array<const i64> starts, ends;
};

constexpr int LOADS = DEPTH / 8;  // Of 16 bytes, for a lane's columns.
constexpr int ROWS = 4;           // That are done between two looks at the letters.
constexpr u32 UPPER = 0xffff0000u;
static_assert(DEPTH % 8 == 0 && LETTERS * LOADS * WARP * sizeof(uint4) <= 0x10000, "an offset fits in 16 bits");

__device__ __forceinline__ void bring_panel(uint4* table, const Array<const i8>& matches, i64 panel) {
    for (int at = warp_id(); at < LETTERS * LOADS; at += GROUP) {
        const i64 first = ((panel * DEPTH + at % LOADS * 8) * LETTERS + at / LOADS) * WARP + lane_id();
        const auto bits = [&](int place) { return __float_as_uint(matches[first + place * LETTERS * WARP] / 256.0f); };
        const auto two = [&](int place) { return bits(place) >> 16 | bits(place + 1); };
        table[at * WARP + lane_id()] = {two(0), two(2), two(4), two(6)};
    }
}

// One row. `word` has the carry from the panel before in its upper half, and the letter's offset in the table in its
// lower half. The result is this lane's last column as it was before, which from the last lane is the next carry.
__device__ __forceinline__ u32 next_row(f32 (&row)[DEPTH], i32& best, const uint4* table, u32 word) {
    const f32 leaving = row[DEPTH - 1], from_lane = __shfl_up_sync(ALL_LANES, leaving, 1);
    const f32 entering = lane_id() ? from_lane : __uint_as_float(word & UPPER);
    const auto* matches = (const uint4*)((const char*)table + ((word & ~UPPER) | lane_id() * u32(sizeof(uint4))));
#pragma unroll
    for (int load = LOADS - 1; load >= 0; --load) {
        const uint4 loaded = matches[load * WARP];
        const u32 pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int pair = 3; pair >= 0; --pair) {
            const int k = 8 * load + 2 * pair;
            row[k + 1] = __saturatef(row[k] + __uint_as_float(pairs[pair] & UPPER));
            row[k] = __saturatef((k ? row[k - 1] : entering) + __uint_as_float(pairs[pair] << 16));
            // These floats order as their bits do, and Hopper compares three integers at once.
            best = max(best, max(i32(__float_as_uint(row[k])), i32(__float_as_uint(row[k + 1]))));
        }
    }
    return __float_as_uint(leaving);
}

extern "C" __global__ void __launch_bounds__(GROUP * WARP)
    search_ungapped(i64 items, Panels panels, Records records, Array<u16, 2> carries, Array<i32, 2> scores) {
    __shared__ uint4 table[LETTERS * LOADS * WARP];
    __shared__ uint4 words[GROUP][WARP / ROWS], carried[GROUP][WARP / ROWS];  // In and out, for WARP rows.
    const u32 n_strips = panels.strips.shape[0] - 1, strip = blockIdx.x % n_strips;  // Long proteins start first.
    // The shuffle shows the compiler that a warp's lanes stay together, which spares it a test at each later shuffle.
    const i64 record = blockIdx.x / n_strips * GROUP + __shfl_sync(ALL_LANES, warp_id(), 0);
    const bool has_record = record < records.starts.shape[0];
    const i64 start = has_record ? records.starts[record] : 0, end = has_record ? records.ends[record] : 0;
    const i64 first_panel = panels.strips[strip], last_panel = panels.strips[strip + 1] - 1;

    for (i64 panel = first_panel; panel <= last_panel; ++panel) {
        __syncthreads();
        bring_panel(table, panels.matches, panel);
        __syncthreads();
        const auto word_at = [&](i64 place) -> u32 {
            const u32 carry = place < end && panel > first_panel ? carries(strip, place) : 0;
            return carry << 16 | (place < end ? records.codes[place] : STOP) * u32(LOADS * WARP * sizeof(uint4));
        };
        f32 row[DEPTH] = {};
        i32 best = 0;
        u32 word = word_at(start + lane_id());
        for (i64 top = start; top < end; top += WARP) {
            ((u32*)words[warp_id()])[lane_id()] = word;
            __syncwarp();
            word = word_at(top + WARP + lane_id());  // It arrives while these rows are done.
            const int steps = ceil_div(int(min(end - top, i64(WARP))), ROWS);
#pragma unroll 1
            for (int step = 0; step < steps; ++step) {
                const uint4 in = words[warp_id()][step];
                const uint4 out = {next_row(row, best, table, in.x), next_row(row, best, table, in.y),
                                   next_row(row, best, table, in.z), next_row(row, best, table, in.w)};
                if (lane_id() == WARP - 1) carried[warp_id()][step] = out;
            }
            __syncwarp();
            if (top + lane_id() < end && panel < last_panel)
                carries(strip, top + lane_id()) = ((const u32*)carried[warp_id()])[lane_id()] >> 16;
        }
        const i32 score = min(255, i32(256 * __uint_as_float(best)));
        if (score) atomicMax(&scores(panels.owners(panel, lane_id()), record), score);
    }
}
