// The semiring RING of the HMM's recurrence. gpukern/hmm/engine/rings.py explains the numerics.
#pragma once
#include "common.cuh"

constexpr int SCALED = 0, LOG = 1, MAX = 2;
constexpr f64 LN2 = 0.6931471805599453;

// In SCALED a true zero is -0.0, and a zero from underflow is +0.0.
__device__ __forceinline__ f64 zero() { return RING == SCALED ? -0.0 : -infinity(); }
__device__ __forceinline__ f64 not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }
__device__ __forceinline__ f64 larger(f64 a, f64 b) { return a > b ? a : b; }
__device__ __forceinline__ f64 to_log(f64 value) { return RING == SCALED ? log(fabs(value)) : value; }
__device__ __forceinline__ f64 to_probability(f64 value) { return RING == SCALED ? fabs(value) : exp(value); }

__device__ __forceinline__ f64 times(f64 a, f64 b) {
    if (RING != SCALED) return a + b;
    const f64 product = a * b;  // Two true zeros would make +0.0.
    return __hiloint2double(__double2hiint(product) | (__double2hiint(b) & i32(0x80000000u)), __double2loint(product));
}

// A sum of products. In LOG it is `top + log(shares)`. In MAX, `which` names the first of the best terms.
struct Sum {
    f64 top = zero(), shares = 0;
    int which = 0;

    // The weight is not a true zero.
    __device__ __forceinline__ void add(f64 value, f64 weight, int name = 0) {
        if (RING == SCALED) {
            top = fma(value, weight, top);
            return;
        }
        const f64 term = value + weight;
        if (RING == LOG && term > zero()) {
            const f64 ratio = exp(-fabs(term - top));
            shares = term > top ? fma(shares, ratio, 1.0) : shares + ratio;
        }
        if (term > top) top = term, which = name;
    }

    __device__ __forceinline__ void add(f64 value) { add(value, RING == SCALED ? 1.0 : 0.0); }
    __device__ __forceinline__ f64 value() const { return RING == LOG ? top + log(shares) : top; }
};
