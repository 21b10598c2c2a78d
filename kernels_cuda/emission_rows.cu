// Rows of emissions. A warp owns a piece of a record, and a thread owns a position, whose states it takes TILE at a
// time in registers. gpukern/hmm/emissions/rows_loop.py describes the arguments.
#include "emissions.cuh"

struct Pieces {
    Array<const i64> bounds;
    Array<f64> shifts;
};

struct alignas(16) Pair {
    f64 of[2];
};

// The logarithms of the states from `first` on, for the values `x` of one position.
__device__ __forceinline__ void log_tile(
    const Value* x, int tracks, const Formula& formula, int first, f64 (&logs)[TILE]) {
#pragma unroll
    for (int i = 0; i < TILE; ++i) logs[i] = 0;
    if constexpr (ARE_LEVELS) {
#pragma unroll 2
        for (int track = 0; track < tracks; ++track) {
            const Pair* const row = &formula.lookup.wide<const Pair>(track, x[track], first);
#pragma unroll
            for (int i = 0; i < TILE; i += 2) {
                const Pair pair = row[i / 2];
                logs[i] += pair.of[0], logs[i + 1] += pair.of[1];
            }
        }
    } else if (formula.quadratic) {
        const int pitch = formula.quadratic.stride[1] / 2;
        const Pair* row = &formula.quadratic.wide<const Pair>(0, 0, first);
#pragma unroll 1
        for (int track = 0; track < tracks; ++track, row += 3 * pitch) {
            const f64 value = x[track];
            if (value != value) continue;
#pragma unroll
            for (int i = 0; i < TILE; i += 2) {
                const Pair a = row[i / 2], b = (row + pitch)[i / 2], c = (row + 2 * pitch)[i / 2];
#pragma unroll
                for (int j = 0; j < 2; ++j) logs[i + j] += fma((value - c.of[j]) * b.of[j], value - c.of[j], a.of[j]);
            }
        }
    } else {
#pragma unroll
        for (int i = 0; i < TILE; ++i) {
            const f64 value = x[formula.columns[first + i]];
            logs[i] = value < LEAST_LOG && value > -infinity() ? LEAST_LOG : value;
        }
    }
}

// Logarithms up to 0 become probabilities, with -0.0 for a true zero. It works as `exp_lanes` does, with Taylor's
// series. CUDA's own exp has branches, so a tile's entries would run in turn and each load the constants again.
__device__ __forceinline__ void exp_tile(f64 (&x)[TILE]) {
    constexpr f64 SPARE = 0x1p-64, ROUNDER = 0x1.8p52 + 1023 + 64;
    f64 rest[TILE], series[TILE], coefficient = SPARE / 479001600;  // Over 12!.
    int power[TILE];
#pragma unroll
    for (int i = 0; i < TILE; ++i) {
        const f64 rounded = fma(x[i], 1 / LN2, ROUNDER);
        rest[i] = fma(rounded - ROUNDER, -LN2, x[i]), series[i] = coefficient, power[i] = __double2loint(rounded) << 20;
    }
#pragma unroll
    for (int n = 12; n > 0; --n) {
        coefficient = n > 2 ? coefficient * n : SPARE;
#pragma unroll
        for (int i = 0; i < TILE; ++i) series[i] = fma(series[i], rest[i], coefficient);
    }
#pragma unroll
    for (int i = 0; i < TILE; ++i)
        x[i] = x[i] > -746 ? series[i] * __hiloint2double(power[i], 0) : x[i] > -infinity() ? 0.0 : -0.0;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) emission_rows(
    i64 items, Array<const Value, 2> values, Formula formula, Pieces pieces, i32 kind, i64 origin, Array<f64, 2> out) {
    // A warp's tile goes through here, so that neighbouring lanes write neighbouring entries.
    __shared__ f64 tiles[THREADS / WARP][WARP][TILE + 1];
    const i64 piece = thread_id() / WARP;
    if (piece >= items) return;
    const int states = out.shape[1], tracks = values.shape[1], lane = lane_id();
    const i64 begin = pieces.bounds[piece], first_row = begin - pieces.bounds[0];
    const int length = pieces.bounds[piece + 1] - begin;
    // The steps of the piece that `out` has rows for.
    const int low = max(origin - begin, i64(0)), high = min(origin + out.shape[0] - begin, i64(length));
    auto& tile = tiles[warp_id()];
    f64 shifts = 0;
    for (int start = 0; start < length; start += WARP) {
        const Value* x = &values(first_row + min(start + lane, length - 1), 0);  // Spare lanes repeat the last.
        bool missing = false;  // A precomputed row with any NaN is.
#pragma unroll 1
        for (int track = 0; !ARE_LEVELS && formula.columns && track < tracks; ++track) missing |= x[track] != x[track];

        // The first tile comes last, and stays in the registers. Any others are computed twice.
        f64 logs[TILE], top = -infinity();
        for (int first = (states - 1) / TILE * TILE; first >= 0; first -= TILE) {
            log_tile(x, tracks, formula, first, logs);
#pragma unroll
            for (int i = 0; i < TILE; ++i) top = logs[i] > top ? logs[i] : top;
        }
        const f64 shift = !missing && top > -infinity() ? top : 0, taken = kind == UNSHIFTED ? 0 : shift;
        if (start + lane < length) shifts += shift;

        for (int first = 0; first < states; first += TILE) {
            if (first) log_tile(x, tracks, formula, first, logs);
#pragma unroll
            for (int i = 0; i < TILE; ++i) logs[i] = missing ? 0 : logs[i] - taken;
            if (kind == PROBABILITIES) exp_tile(logs);
#pragma unroll
            for (int i = 0; i < TILE; ++i) tile[lane][i] = logs[i];
            __syncwarp();
            const int row = lane / TILE, state = first + lane % TILE;
            f64* target = out.data + (begin - origin + start + row) * states + state;
#pragma unroll
            for (int i = 0; i < WARP; i += WARP / TILE, target += WARP / TILE * states) {
                const int step = start + row + i;
                if (state < states && low <= step && step < high) *target = tile[row + i][lane % TILE];
            }
            __syncwarp();
        }
    }
    shifts = warp_sum(shifts);
    if (lane == 0) pieces.shifts[piece] = shifts;
}
