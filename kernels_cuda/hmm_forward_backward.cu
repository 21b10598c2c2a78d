// The forward-backward algorithm over chunks of records, for posteriors or expected counts.
// A warp owns CHUNKS chunks at a time, and a team (hmm_team.cuh) one of them. The scratch has XI_STEPS rows for beta,
// and then the rows of alpha.
// gpukern/hmm/plain/forward_backward.py has the equations, and forward_backward_loop.py the results.
#include "hmm_steps.cuh"

struct Output {
    i64 origin;
    Array<f64, 2> rows;
    Array<const f64> chosen;
    Array<u8, 2> paths;
    Array<f64, 2> gamma;
    bool per_chunk;
    i32 found;  // Only the CPU runs on guesses.
};

template <typename Gamma>
__device__ __forceinline__ void write_posterior(
    Team& team, Numbering numbering, const Output& output, i64 place, Gamma gamma) {
    if (output.rows && !output.chosen) {
        write_by_state(team, numbering, &output.rows(place, 0), 0.0, gamma);
    } else if (output.rows) {
        f64 sum = 0;
        team.each_state([&](int state) { sum = fma(gamma(state), output.chosen[state], sum); });
        sum = team.total(sum);
        if (team.leads()) output.rows(place, 0) = sum;
    } else {
        f64 top = 0;
        team.each_state([&](int state) { top = larger(top, gamma(state)); });
        top = team.largest(top);
        int best = team.graph.emitting() - 1;
        team.each_state([&](int state) { best = gamma(state) >= top * NEAR_TIE ? min(best, state) : best; });
        best = team.least(best);
        if (team.leads()) write_state(output.paths, place, numbering.node_states[best]);
    }
}

extern "C" __global__ void __launch_bounds__(WARP, 1) hmm_forward_backward(
    i64 items, Edges graph, Packed packed, Numbering numbering, Emissions emissions, Work work, Array<f64> scratch,
    Values values, Output output) {
    Team team(graph, packed);
    const KeptRows kept(team, scratch);
    const int emitting = graph.emitting();
    for (i64 turn = work.first_turn + blockIdx.x * CHUNKS; turn < work.last_turn; turn += items * CHUNKS) {
        const Chunk chunk(work, turn + team.chunk);
        const int steps = chunk.length ? chunk.length + (chunk.exit >= 0) : 0, longest = warp_max(steps);
        const f64* last_beta = chunk.exit < 0 ? values.closing.data : &values.vectors(chunk.exit, 0);
        
        EmissionReader onward(emissions, chunk.begin, FORWARD);
        Recurrence forward{team};
        forward.start(&values.vectors(chunk.entry, 0));
#pragma unroll 1
        for (int step = 0; step < longest; ++step) {
            const u32 observation = onward.next();
            if (step < steps) forward.emit(onward.row(observation), step);
            team.predict(FORWARD);
            team.each_node([&](int node) { kept[XI_STEPS + step][node] = team.row[node]; });
        }
        const f64 end = forward.sum([&](int state) { return times(team.row[state], last_beta[state]); });
        const f64 score = forward.nan_if_underflow(unscaled_log(end, forward.scale));

        // Going backward, `team.predicted` is beta. A chunk holds zeros until its last step.
        EmissionReader back(emissions, chunk.begin + longest - 1, BACKWARD);
        Recurrence backward{team};
        team.each_node([&](int node) { team.row[node] = zero(); });
        [[maybe_unused]] Team::XiSums xi;
        f64* counts = nullptr;
        if (COUNTING) {
            const i64 own_turn = min(turn + team.chunk, work.last_turn - 1);
            counts = &output.rows(output.per_chunk ? own_turn : own_turn % output.rows.shape[0], 0);
        }
        [[maybe_unused]] const i64 edges =
            (EMISSION_COUNTS + (emissions.observations ? emissions.table.shape[0] : 0)) * emitting;
#pragma unroll 1
        for (int step = longest - 1; step >= 0; --step) {
            const Column alpha = kept[XI_STEPS + step];
            const u32 observation = back.next();
            f64 inverse = zero();
            if (step == steps - 1) backward.start(last_beta);
            if (step < steps) {
                const f64 total = backward.sum([&](int state) { return times(alpha[state], team.predicted[state]); });
                if (total > zero()) inverse = SEMIRING == SCALED ? 1 / total : -total;
            }
            if constexpr (COUNTING) xi.add(team, kept, step, longest, inverse, counts + edges, output.per_chunk);
            if (step < steps) {
                const i64 place = chunk.begin + step - output.origin;
                auto gamma = [&](int state) {
                    return to_probability(times(times(team.predicted[state], inverse), alpha[state]));
                };
                if (COUNTING && step < chunk.length) {
                    team.each_state([&](int state) {
                        const f64 value = gamma(state);
                        if (output.gamma) output.gamma(place, state) = value;
                        if (emissions.observations && value > 0)
                            atomicAdd(counts + (EMISSION_COUNTS + i64(observation)) * emitting + state, value);
                    });
                    if (step == 0 && chunk.entry == 0)
                        team.each_state([&](int state) { atomicAdd(counts + state, gamma(state)); });
                    if (step == steps - 1)
                        team.each_state([&](int state) { atomicAdd(counts + emitting + state, gamma(state)); });
                } else if (step < chunk.length) {
                    write_posterior(team, numbering, output, place, gamma);
                }
                backward.emit(back.row(observation), step);
            }
            team.predict(BACKWARD);
        }
        if constexpr (COUNTING)
            if (chunk.length) xi.finish(team, counts + edges);
        const f64 checked = backward.nan_if_underflow(score);
        if (chunk.length && team.leads()) values.scores[chunk.id] = score > -infinity() ? checked : score;
    }
}
