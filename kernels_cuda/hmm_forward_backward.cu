// The forward-backward algorithm over chunks of records, for posteriors or expected counts.
// A team (hmm_teams.cuh) owns a chunk, and keeps its rows of alpha in `scratch`, after XI_STEPS rows for beta.
// gpukern/hmm/plain/forward_backward.py has the equations, and forward_backward_loop.py the results.
#include "hmm_steps.cuh"

struct Output {
    i64 origin;
    Array<f64, 2> rows;
    Array<const f64> chosen;
    Array<u8, 2> paths;
    Array<f64, 2> gamma;
    bool per_chunk;
};

template <typename Gamma>
__device__ __forceinline__ void write_posterior(
    Team& team, Numbering numbering, Output output, i64 place, Gamma gamma) {
    const int emitting = team.graph.emitting();
    if (output.rows && !output.chosen) {
        team.sync();
        team.each_node([&](int state) {
            const int node = STATES ? state : numbering.state_nodes[state];
            output.rows(place, state) = node < emitting ? gamma(node) : 0.0;
        });
    } else if (output.rows) {
        f64 sum = 0;
        team.each_state([&](int state) { sum = fma(gamma(state), output.chosen[state], sum); });
        sum = team.total(sum);
        if (team.leads()) output.rows(place, 0) = sum;
    } else {
        f64 top = 0;
        team.each_state([&](int state) { top = larger(top, gamma(state)); });
        top = team.largest(top);
        int best = emitting - 1;
        team.each_state([&](int state) { best = gamma(state) >= top * NEAR_TIE ? min(best, state) : best; });
        best = int(-team.largest(-best));
        if (team.leads()) write_state(output.paths, place, numbering.node_states[best]);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_forward_backward(
    i64 items, Edges graph, Numbering numbering, Emissions emissions, Work work, Array<f64> scratch,
    Values values, Output output) {
    Team team(graph, work.slots);
    if (team.slot >= items) return;
    EmissionReader reader{emissions};
    const i64 size = scratch.shape[0] / work.slots;
    const int emitting = graph.emitting();
    for (i64 turn = work.first_turn + team.slot; turn < work.last_turn; turn += work.slots) {
        const Chunk chunk(work, turn);
        const int steps = chunk.length + (chunk.exit >= 0);
        const f64* last_beta = chunk.exit < 0 ? values.closing.data : &values.vectors(chunk.exit, 0);

        Recurrence forward(team, &values.vectors(chunk.entry, 0));
        for (int step = 0; step < steps; ++step) {
            forward.emit(reader.row(reader.observe(chunk.begin + step)));
            forward.predict<false>(FORWARD);
            team.each_node([&](int node) { scratch[team.cell(size, XI_STEPS + step, node)] = team.row[node]; });
        }
        const f64 score = forward.nan_if_underflow(
            forward.unscaled_log(forward.sum([&](int state) { return times(team.row[state], last_beta[state]); })));

        // Going backward, `team.predicted` is beta.
        Recurrence backward(team, last_beta);
        team.each_node([&](int node) { team.row[node] = zero(); });
        [[maybe_unused]] Team::XiSums xi;
        if constexpr (COUNTING) xi.start();
        f64* counts = nullptr;
        if (COUNTING) counts = &output.rows(output.per_chunk ? turn : team.slot % output.rows.shape[0], 0);
        [[maybe_unused]] const i64 edges = (EMISSION_COUNTS + (emissions.observations ? emissions.table.shape[0] : 0)) * emitting;
        for (int step = steps - 1; step >= 0; --step) {
            const int observation = reader.observe(chunk.begin + step);
            auto alpha = [&](int state) { return scratch[team.cell(size, XI_STEPS + step, state)]; };
            const f64 total = backward.sum([&](int state) { return times(alpha(state), team.predicted[state]); });
            const f64 inverse = total > zero() ? (SEMIRING == SCALED ? 1 / total : -total) : zero();
            auto gamma = [&](int state) {
                return to_probability(times(times(team.predicted[state], inverse), alpha(state)));
            };
            if constexpr (COUNTING) {
                if (step < chunk.length) {
                    team.each_state([&](int state) {
                        const f64 value = gamma(state);
                        if (output.gamma) output.gamma(chunk.begin + step - output.origin, state) = value;
                        if (emissions.observations) atomicAdd(counts + (EMISSION_COUNTS + i64(observation)) * emitting + state, value);
                        if (step == 0 && chunk.entry == 0) atomicAdd(counts + state, value);
                        if (step == steps - 1) atomicAdd(counts + emitting + state, value);
                    });
                }
                xi.add(team, scratch, step, steps, inverse, counts + edges);
            } else if (step < chunk.length) {
                write_posterior(team, numbering, output, chunk.begin + step - output.origin, gamma);
            }
            if (step == 0) break;
            backward.emit(reader.row(observation));
            backward.predict<false>(BACKWARD);
        }
        if constexpr (COUNTING) xi.finish(team, counts + edges);
        const f64 checked = backward.nan_if_underflow(score);
        if (team.leads()) values.scores[chunk.id] = score > -infinity() ? checked : score;
        team.sync();
    }
}
