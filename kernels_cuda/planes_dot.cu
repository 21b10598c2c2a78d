// Sums of weights by bit planes (gpukern/strings/methods/planes.py): one bit for each column window.
//
// A block owns one strip of planes, in shared memory, for 64 rows. A warp owns one row at a time, and a lane
// two words of the strip. So each step compares one row window with 2,048 column windows.
#include "target.cuh"
#include "windows.cuh"

struct Strips {
    Array<const u32, 3> planes;
    Array<const i32, 2> owners;
};

constexpr int DIGITS = WINDOW < 2 ? 1 : WINDOW < 4 ? 2 : WINDOW < 8 ? 3 : WINDOW < 16 ? 4 : WINDOW < 32 ? 5 : 6;
static_assert(WORDS == 2 * WARP, "a lane owns two words");

// Adds up N words bit by bit, with full adders, into the binary digits from DIGIT on.
template <int N, int DIGIT = 0>
__device__ __forceinline__ void bit_sum(const u32 (&words)[N], u32 (&digits)[DIGITS]) {
    u32 sum = words[0];
    if constexpr (N > 1) {
        u32 carries[N / 2];
#pragma unroll
        for (int i = 0; i < N / 2; ++i) {
            const u32 a = words[2 * i + 1], b = 2 * i + 2 < N ? words[(2 * i + 2) % N] : 0;
            carries[i] = (a & b) | (sum & (a | b));
            sum ^= a ^ b;
        }
        bit_sum<N / 2, DIGIT + 1>(carries, digits);
    }
    digits[DIGIT] = sum;
}

__device__ __forceinline__ void count_pairs(const u32 (&differing)[WINDOW], u32 used, u32 times,
                                            u32 (&pairs)[CLASSES]) {
    u32 distance[DIGITS];
    bit_sum(differing, distance);
#pragma unroll
    for (int h = 0; h < CLASSES; ++h) {
        u32 equal = h == WINDOW ? used : ~0u;  // Unused bits differ everywhere.
#pragma unroll
        for (int digit = DIGITS - 1; digit >= 0; --digit) equal &= h >> digit & 1 ? distance[digit] : ~distance[digit];
        pairs[h] += __popc(equal) * times;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) planes_dot(
    i64 items, Windows rows, Strips strips, KeyFormat form, Array<const Sum> weights, Target target) {
    const i64 strip = blockIdx.x % strips.planes.shape[0], first_row = blockIdx.x / strips.planes.shape[0] * ROWS;
    const i64 last_row = min(first_row + ROWS, items);
    if (target.limits[last_row - 1] <= strips.owners(strip, 0)) return;  // Limits never fall from one row to the next.

    const int n_planes = strips.planes.shape[1], size = form.size, bits = form.bits;
    uint2* shared = dynamic_shared<uint2>();
    for (int i = threadIdx.x; i < n_planes * WARP; i += THREADS)
        shared[i] = strips.planes.wide<const uint2>(strip, i / WARP, i % WARP * 2);
    __syncthreads();

    const uint2* own = shared + lane_id();
    const uint2 used = own[(n_planes - 1) * WARP];
    const int2 columns = strips.owners.wide<const int2>(strip, 2 * lane_id());
    for (i64 row = first_row + warp_id(); row < last_row; row += THREADS / WARP) {
        if (target.limits[row] <= columns.x) continue;
        u32 pairs[2][CLASSES] = {};
        const i64 end = rows.ends[row];
        for (i64 i = rows.starts[row]; i < end; ++i) {
            Key key = __ldg(&rows.keys[i]);
            const u32 times = rows.counts ? __ldg(&rows.counts[i]) : 1;
            u32 differing[2][WINDOW];
#pragma unroll
            for (int position = 0; position < WINDOW; ++position, key >>= bits) {
                const uint2 plane = own[(position * size + (u32(key) & ((1u << bits) - 1))) * WARP];
                differing[0][position] = plane.x, differing[1][position] = plane.y;
            }
            count_pairs(differing[0], used.x, times, pairs[0]);
            count_pairs(differing[1], used.y, times, pairs[1]);
        }
        Sum total[2] = {};
#pragma unroll
        for (int h = 0; h < CLASSES; ++h)
            total[0] += weights[h] * Sum(pairs[0][h]), total[1] += weights[h] * Sum(pairs[1][h]);
        if (columns.x == columns.y) total[0] += total[1], total[1] = 0;
        if (total[0]) add_atomically(&target.at(row, columns.x), total[0]);
        if (total[1]) add_atomically(&target.at(row, columns.y), total[1]);
    }
}
