// Arithmetic in the semiring SEMIRING. gpukern/hmm/plain/semirings.py explains the three and their numerics.
#pragma once
#include "common.cuh"

// In SCALED a true zero is -0.0, and a zero from underflow is +0.0.
__device__ __forceinline__ f64 zero() { return SEMIRING == SCALED ? -0.0 : -infinity(); }
__device__ __forceinline__ f64 not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }
__device__ __forceinline__ f64 larger(f64 a, f64 b) { return a > b ? a : b; }
__device__ __forceinline__ f64 on_grid(f64 x) { return SEMIRING == MAX ? x - GRID_ROUNDER + GRID_ROUNDER : x; }
__device__ __forceinline__ f64 to_probability(f64 value) { return SEMIRING == SCALED ? fabs(value) : exp(value); }

// Read as an unsigned integer, the high word orders probabilities, and puts a true zero above them all.
__device__ __forceinline__ u32 high_word(f64 value) { return __double2hiint(value); }

// The logarithm of a value, with what was taken out of its row.
__device__ __forceinline__ f64 unscaled_log(f64 value, f64 scale) {
    return SEMIRING == SCALED ? log(fabs(value)) + scale * LN2 : value + scale;
}

__device__ __forceinline__ f64 times(f64 a, f64 b) {
    if (SEMIRING != SCALED) return a + b;
    const f64 product = a * b;  // It takes the sign of b, or two true zeros would make +0.0.
    return __hiloint2double(__double2hiint(product) | (__double2hiint(b) & i32(0x80000000u)), __double2loint(product));
}

// A sum of products. In SCALED `top` is the sum itself, and otherwise the largest term.
struct Sum {
    f64 top = zero();
    f64 ratios = 0;  // In LOG, the sum of exp(term - top).
    int argmax = 0;  // In MAX, the index of the first of the largest terms.

    Sum() = default;
    // The sum of one term, whose index is 0.
    __device__ __forceinline__ Sum(f64 value, f64 weight)
        : top(SEMIRING == SCALED ? value * weight : value + weight), ratios(1) {}

    // In SCALED the weight is not -0.0.
    __device__ __forceinline__ void add(f64 value, f64 weight, int index = 0) {
        if (SEMIRING == SCALED) {
            top = fma(value, weight, top);
            return;
        }
        const f64 term = value + weight;
        if (SEMIRING == LOG && term > zero()) {
            const f64 ratio = exp(-fabs(term - top));
            ratios = term > top ? fma(ratios, ratio, 1.0) : ratios + ratio;
        }
        if (term > top) top = term, argmax = index;
    }

    __device__ __forceinline__ void add(f64 value) { add(value, SEMIRING == SCALED ? 1.0 : 0.0); }
    __device__ __forceinline__ f64 value() const { return SEMIRING == LOG ? top + log(ratios) : top; }
};
