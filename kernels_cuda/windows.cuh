// Windows packed into integer keys, and sharing a warp between lists of unequal length.
#pragma once
#include "common.cuh"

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

// Calls visit(lane) on the whole warp, once for each lane where `wanted` holds.
template <typename Visit>
__device__ __forceinline__ void for_each_lane(bool wanted, Visit visit) {
    for (u32 lanes = __ballot_sync(ALL_LANES, wanted); lanes; lanes &= lanes - 1) visit(__ffs(lanes) - 1);
}
