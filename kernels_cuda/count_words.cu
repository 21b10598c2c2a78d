// Counts the words that each mask spells in each record: the explicit features of an int8 product.
//
// A block owns BLOCK_WORDS words of one mask in one record, in shared memory. A thread owns one window at a time, and
// counts it once for each of the `changes` to its key. The block notes the largest count in `largest`, and writes
// one digit of each count to `features`. Either may be absent.
#include "windows.cuh"

constexpr int STORED = 4;  // Features that a thread writes at once.

struct Words {
    Array<const u64, 3> fields;
    Array<const Key> changes;
    i32 pitch;
};

extern "C" __global__ void __launch_bounds__(THREADS) count_words(
    i64 items, Windows windows, Words words, i32 digit, Array<i32> largest, Array<i8, 2> features) {
    const i64 record = blockIdx.x;
    const int mask = blockIdx.y, first_word = blockIdx.z * BLOCK_WORDS;
    const int n_words = min(BLOCK_WORDS, words.pitch - first_word);
    uint4* fours = dynamic_shared<uint4>();
    for (int i = threadIdx.x; i < n_words / STORED; i += THREADS) fours[i] = uint4{0, 0, 0, 0};
    __syncthreads();

    const i64 end = windows.ends[record];
    for (i64 i = windows.starts[record] + threadIdx.x; i < end; i += THREADS) {
        const Key key = windows.keys[i];
        for (int change = 0; change < words.changes.shape[0]; ++change) {
            const u32 word = u32(spelled(key ^ words.changes[change], words.fields, mask)) - first_word;
            if (word < n_words) atomicAdd(dynamic_shared<u32>() + word, 1u);
        }
    }
    __syncthreads();

    const int shift = DIGIT_BITS * digit;
    u32 most = 0;
    for (int i = threadIdx.x; i < n_words / STORED; i += THREADS) {
        const uint4 four = fours[i];
        most = max(max(most, max(four.x, four.y)), max(four.z, four.w));
        const u32 low = __byte_perm(four.x >> shift, four.y >> shift, 0x40);
        const u32 high = __byte_perm(four.z >> shift, four.w >> shift, 0x40);
        if (features)
            features.wide<u32>(record, i64(mask) * words.pitch + first_word + i * STORED) =
                __byte_perm(low, high, 0x5410) & 0x01010101 * ((1 << DIGIT_BITS) - 1);
    }
    if (!largest) return;
    most = warp_max(most);
    if (lane_id() == 0 && most) atomicMax(&largest[record], i32(most));
}
