// For each short record, its pairs of windows at each distance, other than a window with itself.
//
// A warp owns a record, whose strands it stages in shared memory. A lane walks four neighbouring diagonals as the
// bytes of a word, and updates their distances by one letter in and one out. Close pairs are rare, so a word
// without one costs a single test.
#include "common.cuh"

constexpr int WARPS = 4, SHORT = 2048, MAX_WINDOW = 32;
constexpr int SPAN = 4 * WARP;  // The diagonals that a warp walks at once, and the margin on each side of a strand.
constexpr int ROOM = SHORT + 2 * SPAN + MAX_WINDOW;
constexpr u32 ONES = 0x01010101u, TOPS = 0x80808080u;
constexpr u8 ABSENT = 64;  // Added to the distance of a window that holds an unknown letter or lies outside.

// Four bytes, which move on by one with each step.
struct Sliding {
    const u8* next;
    u32 word;
    __device__ explicit Sliding(const u8* first) : next(first + 3), word(first[0] << 8 | first[1] << 16 | u32(first[2]) << 24) {}
    __device__ u32 step() { return word = __funnelshift_r(word, *next++, 8); }
};

// 1 in each byte that is not `letter`.
__device__ __forceinline__ u32 differing(u32 four, u32 letter) {
    const u32 difference = four ^ letter * ONES;
    return ((((difference & ~TOPS) + ~TOPS) | difference) & TOPS) >> 7;
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP) operator_norms(
    i64 items, Array<const u8> codes, Array<const i64> starts, Array<const i64> ends, i32 window, i32 size,
    i32 strands, Array<i32, 2> pairs) {
    __shared__ u8 all_letters[WARPS][2][ROOM], all_absent[WARPS][2][ROOM];
    __shared__ i32 all_counts[WARPS][MAX_WINDOW + 1];
    const i64 record = thread_id() / WARP;
    if (record >= items) return;
    const i64 start = starts[record];
    const int length = ends[record] - start, windows = length - window + 1, lane = lane_id();
    if (windows <= 0) return;
    auto &letters = all_letters[warp_id()], &absent = all_absent[warp_id()];
    i32* counts = all_counts[warp_id()];

    for (int i = lane; i <= MAX_WINDOW; i += WARP) counts[i] = 0;
    for (int i = lane; i < length + 2 * SPAN; i += WARP) absent[0][i] = absent[1][i] = ABSENT;
    for (int i = lane; i < length; i += WARP) {
        const u8 code = codes[start + i];
        letters[0][SPAN + i] = code, letters[1][SPAN + length - 1 - i] = 3 - code;
    }
    __syncwarp();
    for (int i = lane; i < windows; i += WARP) {
        bool known = true;
        for (int position = 0; position < window; ++position) known &= letters[0][SPAN + i + position] < size;
        if (known) absent[0][SPAN + i] = absent[1][SPAN + windows - 1 - i] = 0;
    }
    __syncwarp();

    const u8* own = letters[0] + SPAN;
    const u32 too_far = (128 - u32(pairs.shape[1])) * ONES;  // Carries a distance that is not counted to the top bit.
    for (int other = 0; other < strands; ++other) {
        for (int shift = other ? 1 - windows : 1; shift < windows; shift += SPAN) {  // One strand's pairs are symmetric.
            const int begin = max(0, 1 - SPAN - shift), end = min(windows, windows - shift);
            const int first = SPAN + begin + shift + 4 * lane;
            Sliding entering(letters[other] + first), leaving = entering, missing(absent[other] + first);
            u32 running = 0;
            for (int i = begin; i < begin + window - 1; ++i) running += differing(entering.step(), own[i]);
            for (int i = begin; i < end; ++i) {
                running += differing(entering.step(), own[i + window - 1]);
                const u32 distances = running | missing.step() | absent[0][SPAN + i] * ONES;
                for (u32 close = ~(distances + too_far) & TOPS; close; close &= close - 1)
                    atomicAdd(&counts[distances >> (__ffs(close) - 8) & 255], 2 - other);
                running -= differing(leaving.step(), own[i]);
            }
        }
    }
    __syncwarp();
    for (int i = lane; i < pairs.shape[1]; i += WARP) pairs(record, i) = counts[i];
}
