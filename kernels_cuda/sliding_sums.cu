// The sum and the norm of each window that slides along DNA (gpukern/learn/genome/sliding.py).
//
// A warp owns a chunk, and walks along it. A thread owns one step of one letter at a time: it compares the l-mer that
// enters and the one that leaves with all that stay. A scan over the warp adds those changes up.
#include "common.cuh"

struct Lmers {
    Array<const u8> codes;
    Array<const u32> forward, reverse;  // The reverse may be absent.
    Array<const f64> table;
};

struct Chunks {
    Array<const i64> starts, windows;
    i64 span, step;
};

// An l-mer as the low and the high bits of its letters, each in the even bits of a word. An unknown one has all the odd
// bits of one word set, which puts it beyond any weight: the low word for one that stays, the high for one that moves.
struct Planes {
    u32 low, high;
};

constexpr u32 EVEN = 0x55555555u;

__device__ __forceinline__ Planes staying(u32 key, u32 unknown) {
    return {key == unknown ? ~EVEN : key & EVEN, key >> 1 & EVEN};
}
__device__ __forceinline__ Planes moving(u32 key, u32 unknown) {
    return {key & EVEN, key == unknown ? ~EVEN : key >> 1 & EVEN};
}
__device__ __forceinline__ int distance(Planes a, Planes b) { return __popc((a.low ^ b.low) | (a.high ^ b.high)); }

// Every lane gets the total of the lanes up to its own, and of all earlier calls.
template <typename T>
__device__ __forceinline__ T running(T value, T& carried) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_id() >= step) value += below;
    }
    value += carried;
    carried = __shfl_sync(ALL_LANES, value, WARP - 1);
    return value;
}

extern "C" __global__ void __launch_bounds__(THREADS) sliding_sums(
    i64 items, Lmers lmers, Chunks chunks, Array<const i64> weights, Array<f64> sums, Array<i64> norms) {
    __shared__ i64 weight_of[WARP];
    const int n_weights = weights.shape[0];
    if (threadIdx.x < WARP) weight_of[threadIdx.x] = threadIdx.x < n_weights ? weights[threadIdx.x] : 0;
    __syncthreads();
    const i64 chunk = thread_id() / WARP;
    if (chunk >= items) return;

    const i64 start = chunks.starts[chunk], first_window = chunks.windows[chunk];
    const int span = chunks.span, step = chunks.step;
    const int size = (chunks.windows[chunk + 1] - first_window - 1) * step + span;
    const u32 unknown = lmers.table.shape[0] - 1;
    // The window starts out before the chunk, on unknown l-mers.
    const auto key_at = [&](const Array<const u32>& keys, int place) {
        return keys && place >= 0 && place < size ? keys[start + place] : unknown;
    };

    f64 sum_so_far = 0;
    i64 norm_so_far = 0;
    int known_so_far = 0;
    for (int begin = 0; begin < size; begin += WARP) {
        const int place = begin + lane_id();
        const u32 e = key_at(lmers.forward, place), o = key_at(lmers.forward, place - span);
        const Planes entering[] = {moving(e, unknown), moving(key_at(lmers.reverse, place), unknown)};
        const Planes leaving[] = {moving(o, unknown), moving(key_at(lmers.reverse, place - span), unknown)};
        const auto weight = [&](const Planes(&strands)[2], Planes other) {
            return weight_of[distance(strands[0], other)] + weight_of[distance(strands[1], other)];
        };
        i64 change = 0;
        if (n_weights && place < size) {
            const u32* keys = &lmers.forward[start + max(place - span + 1, 0)];
            const int count = min(span - 1, place);
#pragma unroll 8
            for (int i = 0; i < count; ++i) {
                const Planes other = staying(keys[i], unknown);
                change += weight(entering, other) - weight(leaving, other);
            }
            change = 2 * change + weight(entering, staying(e, unknown)) - weight(leaving, staying(o, unknown));
        }

        const i64 norm = running(change, norm_so_far);
        const f64 sum = running(lmers.table[e] - lmers.table[o], sum_so_far);
        const int known = running(int(e != unknown) - int(o != unknown), known_so_far);
        if (const int left = place - span + 1; left >= 0 && place < size && left % step == 0) {
            sums[first_window + left / step] = known ? sum : infinity() - infinity();
            norms[first_window + left / step] = norm;
        }
    }
}
