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

// An l-mer on both strands. One that is unknown, or lies before the chunk, has the key past the table's l-mers.
struct Lmer {
    u32 forward, reverse;
};

__device__ __forceinline__ int distance(u32 a, u32 b) { return __popc(((a ^ b) | (a ^ b) >> 1) & 0x55555555u); }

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
    const int span = chunks.span, step = chunks.step, size = (chunks.windows[chunk + 1] - first_window - 1) * step + span;
    const u32 unknown = lmers.table.shape[0] - 1;
    const bool both = bool(lmers.reverse);
    const auto lmer_at = [&](int place) {
        if (place < 0 || place >= size) return Lmer{unknown, unknown};
        const u32 forward = lmers.forward[start + place];
        return Lmer{forward, both ? lmers.reverse[start + place] : forward};
    };
    const auto weight = [&](Lmer a, u32 b) {
        return weight_of[distance(a.forward, b)] + (both ? weight_of[distance(a.reverse, b)] : 0);
    };

    f64 sum_so_far = 0;
    i64 norm_so_far = 0;
    int known_so_far = 0;
    for (int begin = 0; begin < size; begin += WARP) {
        const int place = begin + lane_id();
        const Lmer entering = lmer_at(place), leaving = lmer_at(place - span);
        i64 gained = 0, lost = 0;
        if (n_weights && place < size) {
            const u32* staying = &lmers.forward[start + max(place - span + 1, 0)];
            const int count = min(span - 1, place);
#pragma unroll 4
            for (int i = 0; i < count; ++i) {
                const u32 other = staying[i];
                const int nearest = min(min(distance(entering.forward, other), distance(entering.reverse, other)),
                                        min(distance(leaving.forward, other), distance(leaving.reverse, other)));
                if (nearest < n_weights && other != unknown) gained += weight(entering, other), lost += weight(leaving, other);
            }
        }
        gained = entering.forward == unknown ? 0 : 2 * gained + weight(entering, entering.forward);
        lost = leaving.forward == unknown ? 0 : 2 * lost + weight(leaving, leaving.forward);

        const i64 norm = running(gained - lost, norm_so_far);
        const f64 sum = running(lmers.table[entering.forward] - lmers.table[leaving.forward], sum_so_far);
        const int known = running(int(entering.forward != unknown) - int(leaving.forward != unknown), known_so_far);
        if (const int left = place - span + 1; left >= 0 && place < size && left % step == 0) {
            sums[first_window + left / step] = known ? sum : infinity() - infinity();
            norms[first_window + left / step] = norm;
        }
    }
}
