// The steps of the HMM's recurrence over one piece of a record.
//
// `team.ahead` holds the emitting states before they emit. `emit` multiplies it by the emissions into `team.row`;
// `advance` fills in the silent states and makes the next `ahead`. Backward is the same on the reversed graph.
//
// The arguments that all three CUDA kernels share:
//   slots          how many teams there are; team s takes the pieces order[s], order[s + slots], ...
//   pieces         for each piece: its first position, its length, and its entry and exit rows of `vectors`
//   observations   a row of 1 or 4 bytes for each position, which names a row of `emissions`
//   closing        what the last row is multiplied by, in a piece whose exit is negative
//   scores         the result for each piece, as a logarithm; NaN if underflow may have spoiled it
#pragma once
#include "hmm_teams.cuh"

struct Piece {
    i64 id, begin, entry, exit;
    int length;

    __device__ __forceinline__ Piece(Array<const i64, 2> pieces, i64 id)
        : id(id), begin(pieces(id, 0)), entry(pieces(id, 2)), exit(pieces(id, 3)), length(int(pieces(id, 1))) {}
};

// Each thread walks its own piece, so it reads a whole aligned word and keeps it.
struct Reader {
    Array<const u8, 2> observations;
    i64 held = -1;
    u64 word = 0;

    __device__ __forceinline__ int operator()(i64 place) {
        EXPECT(0 <= place && place < observations.shape[0] && u64(observations.data) % 8 == 0);
        const i64 width = observations.shape[1], byte = place * width, size = observations.shape[0] * width;
        if (byte >> 3 != held) {
            held = byte >> 3;
            if ((byte | 7) < size) {
                word = __ldg(reinterpret_cast<const u64*>(observations.data) + held);
            } else {
                word = 0;
                for (i64 at = 8 * held; at < size; ++at) word |= u64(observations.data[at]) << 8 * (at & 7);
            }
        }
        const u32 low = u32(word >> 8 * (byte & 7));
        return width == 1 ? low & 255 : low;
    }
};

__device__ __forceinline__ void write_state(Array<u8, 2> paths, i64 place, int state) {
    paths(place, 0) = u8(state);
    if (paths.shape[1] > 1) paths(place, 1) = u8(state >> 8);
}

struct Run {
    // The high words of 2 ** -850, 2 ** -160 and 2 ** -64.
    static constexpr u32 SAFE_SUM = (1023 - 850) << 20, SAFE_TOP = (1023 - 160) << 20, RESCALE = (1023 - 64) << 20;
    static constexpr f64 SHIFT_BELOW = -32;

    Team& team;
    f64 scale = 0;  // In SCALED, an exponent of two.
    u32 least = SAFE_SUM;

    __device__ __forceinline__ Run(Team& team, const f64* vector) : team(team) {
        team.each_state([&](int state) { team.ahead[state] = vector[state]; });
    }

    // As an unsigned integer, a true zero is above every probability.
    __device__ __forceinline__ void check(f64 sum) {
        if (RING == SCALED) least = min(least, u32(__double2hiint(sum)));
    }

    __device__ __forceinline__ void emit(const f64* emissions) {
        f64 top = zero();
        team.each_state([&](int state) {
            team.row[state] = times(team.ahead[state], __ldg(emissions + state));
            top = larger(top, team.row[state]);
        });
        top = team.largest(top);
        const u32 high = __double2hiint(top);
        if (!(top > zero()) || (RING == SCALED ? high >= RESCALE : top >= SHIFT_BELOW)) return;
        if (RING == SCALED && high < SAFE_TOP) least = 0;
        const int exponent = high >> 20;
        const f64 factor = RING == SCALED ? __hiloint2double((2046 - exponent) << 20, 0) : -top;
        scale += RING == SCALED ? exponent - 1023 : top;
        team.each_state([&](int state) { team.row[state] = times(team.row[state], factor); });
    }

    template <bool HOLD>
    __device__ __forceinline__ void advance(int direction) {
        team.template advance<HOLD>(direction, [](int, int) {});
        team.each_state([&](int state) { check(team.ahead[state]); });
    }

    // The sum of `term(state)` over the emitting states, for the whole team.
    template <typename Term>
    __device__ __forceinline__ f64 sum(Term term) {
        Sum own;
        team.each_state([&](int state) { own.add(term(state)); });
        const f64 top = RING == SCALED ? team.total(own.top) : team.largest(own.top);
        check(top);
        if (RING != LOG || !(top > zero())) return top;
        return top + log(team.total(own.shares * exp(own.top - top)));
    }

    // Leaves `ahead` over its largest entry, which it gives, in `vector`.
    __device__ __forceinline__ f64 hand_over(f64* vector) {
        f64 top = zero();
        team.each_state([&](int state) { top = larger(top, team.ahead[state]); });
        top = team.largest(top);
        const f64 unit = top > zero() ? top : 1.0;
        team.each_state([&](int state) {
            vector[state] = RING == SCALED ? team.ahead[state] / unit : team.ahead[state] - unit;
        });
        return top;
    }

    __device__ __forceinline__ f64 logarithm(f64 value) const {
        return to_log(value) + (RING == SCALED ? scale * LN2 : scale);
    }

    __device__ __forceinline__ f64 if_safe(f64 score) const {
        return RING == SCALED && team.largest(least < SAFE_SUM) > 0 ? not_a_number() : score;
    }
};
