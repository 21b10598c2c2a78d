// Rows of emissions. A warp owns a piece of a record, and a group of its lanes owns a position.
// gpukern/hmm/emissions/rows_loop.py describes the arguments.
#include "emissions.cuh"

struct Pieces {
    Array<const i64> bounds;
    Array<f64> shifts;
};

__device__ __forceinline__ f64 log_density(const Array<const Value, 2>& values, const Formula& formula, i64 row, int state) {
    const int tracks = values.shape[1];
    const Value* const x = &values(row, 0);
    f64 total = 0;
    if constexpr (ARE_LEVELS) {
        for (int track = 0; track < tracks; ++track) total += __ldg(&formula.lookup(track, x[track], state));
    } else if (formula.quadratic) {
        const int pitch = formula.quadratic.stride[1];
        const f64* abc = &formula.quadratic(0, 0, state);
#pragma unroll 1
        for (int track = 0; track < tracks; ++track, abc += 3 * pitch) {
            const f64 value = x[track], distance = __ldg(abc + 2 * pitch) - value;
            if (value == value) total += fma(distance * __ldg(abc + pitch), distance, __ldg(abc));
        }
    } else {
        total = x[formula.columns[state]];
        if (total > -infinity()) total = fmax(total, LEAST_LOG);
    }
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) emission_rows(
    i64 items, Array<const Value, 2> values, Formula formula, Pieces pieces, i32 kind, i64 origin, Array<f64, 2> out) {
    const i64 piece = thread_id() / WARP;
    if (piece >= items) return;
    const int states = out.shape[1];
    const StateGroup group(states);
    const i64 begin = pieces.bounds[piece], first_row = begin - pieces.bounds[0];
    const int length = pieces.bounds[piece + 1] - begin;
    f64 shifts = 0;
    for (int start = 0; start < length; start += group.count) {
        const int step = min(start + group.index, length - 1);  // Spare groups repeat the last, and write nothing.
        const i64 row = first_row + step, place = begin + step - origin;
        bool missing = false;
        if (!ARE_LEVELS && formula.columns) {  // A precomputed row with any NaN is missing.
            for (int track = group.lane; track < values.shape[1]; track += group.lanes)
                missing |= values(row, track) != values(row, track);
            const u32 own = (ALL_LANES >> (WARP - group.lanes)) << (group.index * group.lanes);
            missing = __ballot_sync(ALL_LANES, missing) & own;
        }
        const auto log_of = [&](int state) { return missing ? 0.0 : log_density(values, formula, row, state); };
        // A lane's first state stays in a register. With more than 32 states, its others are computed twice.
        f64 value = log_of(min(group.lane, states - 1)), top = value;
        for (int state = group.lane + WARP; state < states; state += WARP) top = fmax(top, log_of(state));
        for (int apart = group.lanes / 2; apart > 0; apart /= 2) {
            const f64 other = __shfl_xor_sync(ALL_LANES, top, apart);
            top = other > top ? other : top;
        }
        const f64 shift = top > -infinity() ? top : 0;
        if (start + group.index >= length) continue;
        if (group.lane == 0) shifts += shift;
        if (u64(place) >= u64(out.shape[0])) continue;
        for (int state = group.lane; state < states; state += WARP) {
            if (state >= WARP) value = log_of(state);
            if (kind != UNSHIFTED) value -= shift;
            out(place, state) = kind != PROBABILITIES ? value : value > -infinity() ? exp(value) : -0.0;
        }
    }
    shifts = warp_sum(shifts);
    if (lane_id() == 0) pieces.shifts[piece] = shifts;
}
