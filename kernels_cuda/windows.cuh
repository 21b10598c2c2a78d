// Windows packed into integer keys, and adding to integer sums. The variant gives the type Key.
#pragma once
#include "common.cuh"

// These two are described in gpukern/strings/windows.py.
struct KeyFormat {
    i32 window, size, bits;
    u64 lows, tops;
};

struct Windows {
    Array<const Key> keys;
    Array<const i32> counts;
    Array<const i64> starts, ends;
};

// The top bit of each bit field that is not zero: adding ones to its lower bits carries into it.
template <typename K>
__device__ __forceinline__ K nonzero_fields(K key, K lows, K tops) {
    return (((key & lows) + lows) | key) & tops;
}

__device__ __forceinline__ int hamming(u32 difference, u32 lows, u32 tops) {
    return __popc(nonzero_fields(difference, lows, tops));
}
__device__ __forceinline__ int hamming(u64 difference, u64 lows, u64 tops) {
    return __popcll(nonzero_fields(difference, lows, tops));
}

// CUDA adds 64-bit integers atomically only as unsigned, which gives the same bits.
__device__ __forceinline__ void add_atomically(i32* sum, i32 value) { atomicAdd(sum, value); }
__device__ __forceinline__ void add_atomically(i64* sum, i64 value) { atomicAdd((u64*)sum, u64(value)); }

// Shared memory has a 64-bit atomic addition only as a slow loop, so this adds each half, and carries between them.
__device__ __forceinline__ void add_in_shared(i32* sum, i32 value) { atomicAdd((u32*)sum, u32(value)); }
__device__ __forceinline__ void add_in_shared(i64* sum, i64 value) {
    const u32 low = u32(value), before = atomicAdd((u32*)sum, low);
    if (const u32 high = u32(value >> 32) + (before + low < low)) atomicAdd((u32*)sum + 1, high);
}

// The word that a mask spells in a window (gpukern/strings/masks.py).
template <typename K>
__device__ __forceinline__ K spelled(K key, const Array<const u64, 3>& fields, int mask) {
    K word = 0;
    for (int field = 0; field < fields.shape[1]; ++field)
        word += (key >> int(fields(mask, field, 0)) & K(fields(mask, field, 1))) * K(fields(mask, field, 2));
    return word;
}
