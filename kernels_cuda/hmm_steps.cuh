// The step that the forward, backward and Viterbi recurrences share, as in gpukern/hmm/plain/steps.py:
//   emit      row[s] = predicted[s] x e(s, x), rescaled if the row has shrunk
//   predict   predicted[s] = sum over r of row[r] x a(r, s), through the silent nodes
#pragma once
#include "hmm_teams.cuh"

// Read as an unsigned integer, the high word orders probabilities, and puts a true zero above them all.
__device__ __forceinline__ u32 high_word(f64 value) { return __double2hiint(value); }

// The same for a power of two, while compiling.
__host__ __device__ constexpr u32 high_word_of(f64 power) {
    u32 exponent = 1023;
    for (; power < 1; power *= 2) --exponent;
    return exponent << 20;
}
constexpr u32 SAFE_SUM_WORD = high_word_of(SAFE_SUM), SAFE_TOP_WORD = high_word_of(SAFE_TOP);
constexpr u32 RESCALE_WORD = high_word_of(RESCALE_BELOW);

// A team's run over one chunk, in one direction.
struct Recurrence {
    Team& team;
    f64 scale = 0;              // What has been taken out of the row: in SCALED an exponent of two, or a log.
    u32 least = SAFE_SUM_WORD;  // Of the least sum so far, for the underflow test.

    __device__ __forceinline__ Recurrence(Team& team, const f64* entry) : team(team) {
        team.each_state([&](int state) { team.predicted[state] = entry[state]; });
    }

    __device__ __forceinline__ void watch(f64 sum) {
        if (SEMIRING == SCALED) least = min(least, high_word(sum));
    }

    __device__ __forceinline__ void emit(const f64* emissions) {
        f64 top = zero();
        team.each_state([&](int state) {
            team.row[state] = times(team.predicted[state], SEMIRING == MAX ? __ldg(emissions + state) - GRID_ROUNDER + GRID_ROUNDER : __ldg(emissions + state));
            top = larger(top, team.row[state]);
        });
        top = team.largest(top);
        const u32 high = high_word(top);
        if (!(top > zero()) || (SEMIRING == SCALED ? high >= RESCALE_WORD : top >= SHIFT_BELOW)) return;
        if (SEMIRING == SCALED && high < SAFE_TOP_WORD) least = 0;
        const int exponent = high >> 20;  // With its bias of 1023.
        const f64 factor = SEMIRING == SCALED ? __hiloint2double((2046 - exponent) << 20, 0) : -top;
        scale += SEMIRING == SCALED ? exponent - 1023 : top;
        team.each_state([&](int state) { team.row[state] = times(team.row[state], factor); });
    }

    template <bool HOLD_WEIGHTS>
    __device__ __forceinline__ void predict(int direction) {
        team.template predict<HOLD_WEIGHTS>(direction, [](int, int) {});
        team.each_state([&](int state) { watch(team.predicted[state]); });
    }

    // The sum of `term(state)` over the emitting states, for the whole team.
    template <typename Term>
    __device__ __forceinline__ f64 sum(Term term) {
        Sum own;
        team.each_state([&](int state) { own.add(term(state)); });
        const f64 top = SEMIRING == SCALED ? team.total(own.top) : team.largest(own.top);
        watch(top);
        if (SEMIRING != LOG || !(top > zero())) return top;
        return top + log(team.total(own.ratios * exp(own.top - top)));
    }

    // Writes `predicted` over its largest entry to the chunk's exit vector, and gives that entry.
    __device__ __forceinline__ f64 write_exit(f64* exit) {
        f64 top = zero();
        team.each_state([&](int state) { top = larger(top, team.predicted[state]); });
        top = team.largest(top);
        const f64 unit = top > zero() ? top : 1.0;
        team.each_state([&](int state) {
            exit[state] = SEMIRING == SCALED ? team.predicted[state] / unit : team.predicted[state] - unit;
        });
        return top;
    }

    __device__ __forceinline__ f64 unscaled_log(f64 value) const {
        return to_log(value) + (SEMIRING == SCALED ? scale * LN2 : scale);
    }

    __device__ __forceinline__ f64 nan_if_underflow(f64 score) const {
        return SEMIRING == SCALED && team.largest(least < SAFE_SUM_WORD) > 0 ? not_a_number() : score;
    }
};
