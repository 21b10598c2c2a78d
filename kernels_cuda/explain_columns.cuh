// One window's letter sums in a warp. Lane i has its column i, so that no two lanes write to one place.
#pragma once
#include "explain.cuh"

struct Factors {
    Array<const i32> rows;
    Array<const f64, 2> values;
};

struct ColumnSums {
    const int window, size, shift, letter_mask, own_letter;
    f64* const differing;  // In shared memory, as letters × columns. The own letter's sum stays in a register.
    f64 agreeing = 0;

    __device__ __forceinline__ ColumnSums(Key key, const KeyFormat& form)
        : window(form.window),
          size(form.size),
          shift(lane_id() < window ? lane_id() * form.bits : 0),
          letter_mask((1 << form.bits) - 1),
          own_letter(key >> shift & letter_mask),
          differing(dynamic_shared<f64>() + warp_id() * size * window + lane_id()) {
        for (int x = 0; x < size && lane_id() < window; ++x) differing[x * window] = 0;
    }

    // Each lane offers a pair with the key `other`, at this distance. Those with a value are broadcast in turn.
    __device__ __forceinline__ void add(Key other, int distance, f64 value, const Array<const f64, 2>& amounts) {
        const f64 if_same = value ? value * amounts(distance, 0) : 0, if_not = value ? value * amounts(distance, 1) : 0;
        for (u32 offered = __ballot_sync(ALL_LANES, value != 0); offered; offered &= offered - 1) {
            const int source = __ffs(offered) - 1, letter = __shfl_sync(ALL_LANES, other, source) >> shift & letter_mask;
            const f64 same = __shfl_sync(ALL_LANES, if_same, source), not_same = __shfl_sync(ALL_LANES, if_not, source);
            if (letter == own_letter) agreeing += same;
            else if (lane_id() < window) differing[letter * window] += not_same;
        }
    }

    // Every letter of the alphabet gets `common` too.
    __device__ __forceinline__ void add_to_letters(
        const Covering& windows, i64 w, const Array<f64, 2>& sums, f64 common = 0) const {
        const i64 p = w - lane_id();
        if (lane_id() >= window || p < 0 || p >= sums.shape[0]) return;
        const f64 weight = weight_for(windows, w, lane_id());
        for (int x = 0; x < size; ++x)
            if (const f64 sum = weight * (common + (x == own_letter ? agreeing : differing[x * window])))
                atomicAdd(&sums(p, x), sum);
    }
};
