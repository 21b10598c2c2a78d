// The step that the forward, backward and Viterbi recurrences share, as in gpukern/hmm/plain/steps.py:
//   emit      row[s] = predicted[s] x e(s, x), rescaled if the row has shrunk
//   predict   predicted[s] = sum over r of row[r] x a(r, s), through the silent nodes. It is the team's.
#pragma once
#include "hmm_shared_team.cuh"
#include "hmm_thread_team.cuh"

template <int N>
struct TeamOf { using Type = ThreadTeam<N>; };
template <>
struct TeamOf<0> { using Type = SharedTeam; };
using Team = TeamOf<REGISTERS>::Type;

// `high_word` of a power of two up to 1, while compiling.
__host__ __device__ constexpr u32 high_word_of(f64 power) {
    u32 exponent = 1023;
    for (; power < 1; power *= 2) --exponent;
    return exponent << 20;
}
constexpr u32 SAFE_SUM_WORD = high_word_of(SAFE_SUM);
constexpr i32 SAFE_TOP_WORD = high_word_of(SAFE_TOP), RESCALE_WORD = high_word_of(RESCALE_BELOW);

// A warp pays for a rescaling whenever one of its chunks does. Doing it together this often leaves few in between.
constexpr int RESCALE_STEPS = 16;

// A team's run over one chunk, in one direction.
struct Recurrence {
    Team& team;
    f64 scale = 0;              // What has been taken out of the row: in SCALED an exponent of two, or a log.
    u32 least = SAFE_SUM_WORD;  // Of the least sum so far, for the underflow test.

    __device__ __forceinline__ void start(const f64* entry) {
        team.each_state([&](int state) { team.predicted[state] = entry[state]; });
    }

    __device__ __forceinline__ void watch(f64 sum) {
        if (SEMIRING == SCALED) least = min(least, high_word(sum));
    }

    // Of two high words, that of the larger value. Among logarithms it takes any that is not negative for the larger.
    static __device__ __forceinline__ i32 higher(i32 a, i32 b) {
        return SEMIRING == SCALED ? max(a, b) : i32(min(u32(a), u32(b)));
    }

    __device__ __forceinline__ void emit(const f64* emissions, int step) {
        i32 top = high_word(zero());
        team.each_state<8>([&](int state) {
            const f64 predicted = team.predicted[state], value = times(predicted, on_grid(__ldg(emissions + state)));
            watch(predicted);
            team.row[state] = value;
            top = higher(top, high_word(value));
        });
        top = team.combined(top, [](i32 a, i32 b) { return higher(a, b); });
        const bool shrunk = SEMIRING == SCALED ? top < RESCALE_WORD : __hiloint2double(top, 0) < SHIFT_BELOW;
        if (shrunk || step % RESCALE_STEPS == 0) rescale(top);
    }

    __device__ __forceinline__ void rescale(i32 top) {
        const f64 about = __hiloint2double(top, 0);
        if (!(about > zero())) return;
        if (SEMIRING == SCALED && top < SAFE_TOP_WORD) least = 0;
        const int exponent = top >> 20;  // With its bias of 1023.
        const f64 factor = __hiloint2double((2046 - exponent) << 20, 0);
        scale += SEMIRING == SCALED ? exponent - 1023 : about;
        team.each_state([&](int state) {
            team.row[state] = SEMIRING == SCALED ? team.row[state] * factor : team.row[state] - about;
        });
    }

    // The sum of `term(state)` over the emitting states, for the whole team.
    template <typename Term>
    __device__ __forceinline__ f64 sum(Term term) {
        Sum own;
        team.each_state([&](int state) { own.add(term(state)); });
        const f64 total = team.joined(own);
        watch(total);
        return total;
    }

    // Writes `predicted` over its largest entry to the chunk's exit vector, and gives that entry.
    __device__ __forceinline__ f64 write_exit(f64* exit) {
        f64 top = zero();
        team.each_state([&](int state) { top = larger(top, team.predicted[state]), watch(team.predicted[state]); });
        top = team.largest(top);
        const f64 unit = top > zero() ? top : 1.0, inverse = SEMIRING == SCALED ? 1 / unit : -unit;
        team.each_state([&](int state) { exit[state] = times(team.predicted[state], inverse); });
        return top;
    }

    __device__ __forceinline__ f64 nan_if_underflow(f64 score) const {
        return SEMIRING == SCALED && team.least(least) < SAFE_SUM_WORD ? not_a_number() : score;
    }
};

// Writes `value(node)` for each state that emits, and `silent` for the others.
template <typename Value>
__device__ __forceinline__ void write_by_state(Team& team, Numbering numbering, f64* out, f64 silent, Value value) {
    const bool renumbered = team.graph.has_silent();
    team.each_state([&](int node) { out[renumbered ? numbering.node_states[node] : node] = value(node); });
    if (!renumbered) return;
    team.each_node([&](int state) {
        if (numbering.state_nodes[state] >= team.graph.emitting()) out[state] = silent;
    });
}
