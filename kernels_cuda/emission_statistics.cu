// A family's sufficient statistics. A warp owns a run of positions, and a group of its lanes takes every so many of
// them. Blocks share the copies of the sums. gpukern/hmm/emissions/statistics_loop.py says what is summed.
#include "emissions.cuh"

constexpr int TRACKS_AT_ONCE = 4;  // Their sums stay in registers, so gamma is read once for them all.

// A warp works on several positions at once. Each has a group of neighbouring lanes, which take its states in turn,
// so the warp reads rows that lie end to end.
struct StateGroup {
    int lanes, lane, index, count;

    __device__ __forceinline__ explicit StateGroup(int states) {
        const int bits = min(32 - __clz(states - 1), 5);
        lanes = 1 << bits, lane = lane_id() & (lanes - 1), index = lane_id() >> bits, count = WARP >> bits;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) emission_statistics(
    i64 items, Array<const Value, 2> values, Formula formula, Array<const f64, 2> gamma, f64 least,
    Array<f64, 4> sums) {
    const int states = gamma.shape[1], tracks = values.shape[1], copy = blockIdx.x % u32(items);
    const StateGroup group(states);
    const i64 share = ceil_div<i64>(gamma.shape[0], gridDim.x * (THREADS / WARP));
    const i64 begin = thread_id() / WARP * share, end = min(begin + share, gamma.shape[0]);
    for (int first_state = 0; first_state < states; first_state += WARP) {
        const int state = min(first_state + group.lane, states - 1);
        const bool active = first_state + group.lane < states;
        if constexpr (ARE_LEVELS) {
            for (i64 place = begin + group.index; active && place < end; place += group.count) {
                const f64 weight = gamma(place, state);
                for (int track = 0; weight > least && track < tracks; ++track)
                    atomicAdd(&sums(copy, track, values(place, track), state), weight);
            }
        } else {
            for (int first = 0; first < tracks; first += TRACKS_AT_ONCE) {
                f64 centres[TRACKS_AT_ONCE], powers[TRACKS_AT_ONCE][3] = {};
#pragma unroll
                for (int i = 0; i < TRACKS_AT_ONCE; ++i)
                    centres[i] = formula.quadratic(min(first + i, tracks - 1), 2, state);
                for (i64 place = begin + group.index; place < end; place += group.count) {
                    const f64 given = gamma(place, state), weight = given > least ? given : 0;
#pragma unroll
                    for (int i = 0; i < TRACKS_AT_ONCE; ++i) {
                        if (first + i >= tracks) break;
                        const f64 value = values(place, first + i), distance = value - centres[i];
                        if (value != value) continue;
                        powers[i][0] += weight, powers[i][1] += weight * distance;
                        powers[i][2] = fma(weight * distance, distance, powers[i][2]);
                    }
                }
#pragma unroll
                for (int i = 0; i < TRACKS_AT_ONCE; ++i) {
                    if (first + i >= tracks) break;
#pragma unroll
                    for (int power = 0; power < 3; ++power) {
                        f64 total = powers[i][power];
                        for (int apart = group.lanes; apart < WARP; apart *= 2)
                            total += __shfl_xor_sync(ALL_LANES, total, apart);
                        if (active && group.index == 0) atomicAdd(&sums(copy, first + i, power, state), total);
                    }
                }
            }
        }
    }
}
