// Enough of CUDA C++ for g++ to compile the shipped .cu files unchanged. scheduler.cpp runs them.
// It has only what they use, so a CUDA kernel that calls something new adds it here.
// No standard header is included: NVRTC has none either, and compiling stays quick.
#pragma once

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
#define __shared__ thread_local  // Blocks run one at a time, and a block's fibres share one host thread.
#define EXPECT(condition) ((condition) ? void() : emulator::fail("out of bounds or misaligned: " #condition))

struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) double2 { double x, y; };
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
using Word = unsigned long long;
[[noreturn]] void fail(const char* message);
void meet_block();                                 // Waits for the block.
const Word* meet_warp(unsigned mask, Word value);  // Waits for the lanes, and gives each one's value.
void maybe_yield();                                // Lets other threads run between atomics.

template <typename To, typename From>
To same_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

inline int lane() { return threadIdx.x % 32; }

template <typename T>
T read_lane(unsigned mask, T value, int source) {
    static_assert(sizeof(T) <= 8);
    const Word word = meet_warp(mask, same_bits<Word>(value))[source];
    return same_bits<T>(mask >> source & 1 ? word : 0xdeadbeefdeadbeef);
}

template <typename T, typename Change>
T atomically(T* address, Change change) {
    maybe_yield();
    const T old = *address;
    *address = change(old);
    return old;
}

// Calls a kernel with arguments that lie in memory, as cuLaunchKernel does.
template <unsigned long... I>
struct Sequence {};
template <typename... Parameters, unsigned long... I>
void call(void (*kernel)(Parameters...), void** arguments, Sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}
template <typename... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, Sequence<__integer_pack(sizeof...(Parameters))...>{});
}
template <typename... Parameters>
int parameter_size(void (*)(Parameters...), unsigned index) {
    const int sizes[] = {sizeof(Parameters)...};
    return index < sizeof...(Parameters) ? sizes[index] : 0;
}
}  // namespace emulator

inline void __syncthreads() { emulator::meet_block(); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_warp(mask, 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emulator::read_lane(mask, value, (emulator::lane() & -width) + (source & (width - 1)));
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const int lane = emulator::lane();
    return emulator::read_lane(mask, value, (lane ^ flip) / width > lane / width ? lane : lane ^ flip);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int step, int width = 32) {
    const int lane = emulator::lane();
    return emulator::read_lane(mask, value, lane % width < step ? lane : lane - step);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    const auto* votes = emulator::meet_warp(mask, vote != 0);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane] != 0) << lane;
    return ballot & mask;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

#define ATOMIC(T, name, result) \
    inline T name(T* address, T value) { return emulator::atomically(address, [&](T old) { return result; }); }
#define INTEGER_ATOMICS(T) ATOMIC(T, atomicAdd, old + value) ATOMIC(T, atomicMax, old > value ? old : value)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(long long, atomicMax, old > value ? old : value)
ATOMIC(float, atomicAdd, old + value)
ATOMIC(double, atomicAdd, old + value)

template <typename A, typename B>
auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <typename A, typename B>
auto max(A a, B b) -> decltype(a + b) { return a < b ? b : a; }
template <typename T>
T __ldg(const T* address) { return *address; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned order) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i)
        result |= ((emulator::Word(high) << 32 | low) >> 8 * (order >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
    return emulator::same_bits<double>(emulator::Word(high) << 32 | unsigned(low));
}

extern "C" {
double exp(double), log(double), sqrt(double), fabs(double), floor(double);
double fmax(double, double), fmin(double, double), fma(double, double, double);
long long llrint(double);
}
