// Counts the words that each mask spells in each record: the explicit features of an int8 product.
//
// A block owns CHUNK words of one mask in one record, in shared memory. A thread owns one window at a time, and
// counts it once for each of the `changes` to its key. The block notes the largest count in `largest`, and writes
// seven bits of each count, from `shift` up, to `features`. Either is left out if it is empty.
#include "windows.cuh"

constexpr int THREADS = 256, CHUNK = 8192, STORED = 4;

extern "C" __global__ void __launch_bounds__(THREADS) count_words(
    i64 items, Array<const Key> keys, Array<const i64> starts, Array<const i64> ends, Array<const u64, 3> fields,
    Array<const Key> changes, i32 pitch, i32 shift, Array<i32> largest, Array<i8, 2> features) {
    const i64 record = blockIdx.x;
    const int mask = blockIdx.y, first_word = blockIdx.z * CHUNK, n_words = min(CHUNK, pitch - first_word);
    uint4* fours = dynamic_shared<uint4>();
    for (int i = threadIdx.x; i < n_words / STORED; i += THREADS) fours[i] = uint4{0, 0, 0, 0};
    __syncthreads();

    const i64 end = ends[record];
    for (i64 i = starts[record] + threadIdx.x; i < end; i += THREADS) {
        const Key key = keys[i];
        for (int change = 0; change < changes.shape[0]; ++change) {
            const u32 word = u32(spelled(key ^ changes[change], fields, mask)) - first_word;
            if (word < n_words) atomicAdd(dynamic_shared<u32>() + word, 1u);
        }
    }
    __syncthreads();

    u32 most = 0;
    for (int i = threadIdx.x; i < n_words / STORED; i += THREADS) {
        const uint4 four = fours[i];
        most = max(max(most, max(four.x, four.y)), max(four.z, four.w));
        const u32 low = __byte_perm(four.x >> shift, four.y >> shift, 0x40);
        const u32 high = __byte_perm(four.z >> shift, four.w >> shift, 0x40);
        if (features.shape[0])
            features.wide<u32>(record, i64(mask) * pitch + first_word + i * STORED) =
                __byte_perm(low, high, 0x5410) & 0x7f7f7f7f;
    }
    if (largest.shape[0] == 0) return;
    most = warp_max(most);
    if (lane_id() == 0 && most) atomicMax(&largest[record], i32(most));
}
