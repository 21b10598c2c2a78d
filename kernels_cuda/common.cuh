// What every CUDA kernel starts from: type names, the array argument and warp helpers.
// The launcher puts this header first, then the operation's constants and its variant, then the .cu file.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// The emulator defines this to check every index. On a GPU it costs nothing.
#ifndef EXPECT
#define EXPECT(condition)
#endif

// An array argument, with NumPy's shape and with strides in elements. Its last axis is contiguous.
template <typename T, int N = 1>
struct Array {
    T* data;
    i64 shape[N];
    i64 stride[N];

    // False if Python passed None. The launcher then sets every field to 0.
    __device__ __forceinline__ explicit operator bool() const { return stride[N - 1] != 0; }

    template <typename... Index>
    __device__ __forceinline__ T& operator()(Index... indices) const {
        static_assert(sizeof...(Index) == N, "one index for each axis");
        const i64 index[N] = {i64(indices)...};
        i64 offset = 0;
#pragma unroll
        for (int axis = 0; axis < N; ++axis) {
            EXPECT(0 <= index[axis] && index[axis] < shape[axis]);
            offset += axis == N - 1 ? index[axis] : index[axis] * stride[axis];
        }
        return data[offset];
    }

    __device__ __forceinline__ T& operator[](i64 index) const { return (*this)(index); }

    // The elements from an index on as one wider, aligned word, such as a uint4.
    template <typename Wide, typename... Index>
    __device__ __forceinline__ Wide& wide(Index... indices) const {
        T* first = &(*this)(indices...);
        [[maybe_unused]] const i64 index[N] = {i64(indices)...};
        EXPECT(u64(first) % alignof(Wide) == 0 && index[N - 1] + i64(sizeof(Wide) / sizeof(T)) <= shape[N - 1]);
        return *(Wide*)first;
    }
};

// The block's dynamic shared memory, whose size is the launch's shared_bytes.
extern __shared__ uint4 dynamic_shared_words[];
template <typename T>
__device__ __forceinline__ T* dynamic_shared() {
    return reinterpret_cast<T*>(dynamic_shared_words);
}

__device__ __forceinline__ int lane_id() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / WARP; }
__device__ __forceinline__ u32 lanes_below() { return (1u << lane_id()) - 1; }
__device__ __forceinline__ i64 thread_id() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ __forceinline__ f64 infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

template <typename T>
__host__ __device__ constexpr T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}

// Every lane of the warp calls these, and every lane gets the result.
template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <typename T>
__device__ __forceinline__ T warp_max(T value) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}
