// The Viterbi or Forward score of pairs of a profile and a protein. gpukern/homology/gapped.py has the recurrence.
//
// A block is one warp, and owns a pair. A lane owns neighbouring columns, and keeps their X and I in shared memory.
// Viterbi's 16-bit weights are added in 32 bits, so nothing needs to saturate.
#include "search.cuh"

struct Tables {
    Array<const Weight> weights;
    Array<const i64> offsets;
};

struct Flanks {
    Array<const Weight> moves, limits;
};

using Value = decltype(Weight() + 0);
constexpr Value ZERO = FORWARD ? 0 : LEAST_WORD, ONE = FORWARD ? 1 : 0;

struct alignas(8) Cell {
    Value any_state, insert;
};

__device__ __forceinline__ Value times(Value a, Value b) { return FORWARD ? a * b : a + b; }
__device__ __forceinline__ Value plus(Value a, Value b) { return FORWARD ? a + b : max(a, b); }
__device__ __forceinline__ Value step(Value a, Value weight, Value b) { return plus(times(a, weight), b); }

__device__ __forceinline__ Value from_lane_before(Value value) {
    const Value shifted = __shfl_up_sync(ALL_LANES, value, 1);
    return lane_id() ? shifted : ZERO;
}

extern "C" __global__ void __launch_bounds__(WARP)
    search_gapped(i64 items, Tables tables, Pairs pairs, Flanks flanks, Array<Weight> scores) {
    const i64 pair = blockIdx.x, profile = pairs.profiles[pair], end = pairs.ends[pair];
    const int vectors = tables.offsets[profile + 1] - tables.offsets[profile];
    const Weight* weights = &tables.weights[tables.offsets[profile] * WEIGHTS * WARP + lane_id()];
    const auto weight = [&](int vector, int kind) { return __ldg(weights + (vector * WEIGHTS + kind) * WARP); };
    Cell* row = dynamic_shared<Cell>() + lane_id();

    Value to_last = ONE, across = ONE;  // Of a deletion up to this lane's last column, and past it.
    for (int vector = 0; vector < vectors; ++vector) {
        row[vector * WARP] = {ZERO, ZERO};
        to_last = across, across = times(across, weight(vector, EXTEND_DELETE));
    }
    const Value move = flanks.moves[pair], limit = flanks.limits[pair];
    Value flank = FORWARD ? 1 : BASE, found = ZERO, before = ZERO, incoming = ZERO;
    int next_letter = pairs.codes[pairs.starts[pair]];
    for (i64 next = pairs.starts[pair] + 1; next <= end; ++next) {
        const int letter = next_letter;
        if (next < end) next_letter = pairs.codes[next];
        const Value begin = times(plus(flank, found), move);
        Value last = ZERO, deleted = ZERO, exits = ZERO;
#pragma unroll 4
        for (int vector = 0; vector < vectors; ++vector) {
            const Cell cell = row[vector * WARP];
            const Value match = times(plus(before, begin), weight(vector, letter));
            const Value extend_delete = weight(vector, EXTEND_DELETE);
            before = plus(cell.any_state, incoming);
            last = plus(plus(match, cell.insert), deleted);
            exits = step(match, weight(vector, EXIT), exits);
            const Value extended = times(cell.insert, weight(vector, EXTEND_INSERT));
            row[vector * WARP] = {last, step(match, weight(vector, OPEN_INSERT), extended)};
            deleted = step(deleted, extend_delete, times(match, weight(vector, OPEN_DELETE)));
            incoming = times(incoming, extend_delete);
        }
        incoming = from_lane_before(deleted);
        for (;;) {  // A deletion may run through whole lanes.
            const Value further = from_lane_before(step(incoming, across, deleted));
            if (!__any_sync(ALL_LANES, further > incoming)) break;
            incoming = further;
        }
        before = from_lane_before(step(incoming, to_last, last));
        if (FORWARD)
            flank -= flank * move, found += warp_sum(exits) - found * move;
        else if (__any_sync(ALL_LANES, exits > found))
            found = warp_max(exits);
        if (found >= limit) break;  // All lanes have the same sum, to the last bit.
    }
    if (lane_id() == 0) scores[pair] = FORWARD ? found : min(found, Value(32767));
}
