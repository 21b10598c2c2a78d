// Viterbi's recurrence and traceback over chunks of records.
// A team (hmm_teams.cuh) owns a chunk, and its leader alone traces back.
// gpukern/hmm/plain/viterbi.py has the equations, and viterbi_loop.py the results.
#include "hmm_steps.cuh"

static_assert(SEMIRING == MAX, "Viterbi's recurrence takes maxima");

struct Traceback {
    Array<const i32> next_nodes;
    Array<i32> first_nodes;
    Array<u8, 2> paths;
    bool writes_paths;
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_viterbi(
    i64 items, Edges graph, Numbering numbering, Emissions emissions, Work work, Array<u16> scratch,
    Values values, Array<const f64> log_weights, Traceback traceback) {
    Team team(graph, work.slots);
    if (team.slot >= items) return;
    EmissionReader reader{emissions};
    const EmissionReader rows = reader;  // With a constant copy, NVRTC keeps a thread's weights in registers.
    const i64 size = scratch.shape[0] / work.slots;
    auto backpointer = [&](int step, int node) -> u16& { return scratch[team.cell(size, step, node)]; };
    for (i64 turn = work.first_turn + team.slot; turn < work.last_turn; turn += work.slots) {
        const Chunk chunk(work, turn);
        Recurrence delta(team, &values.vectors(chunk.entry, 0));
        for (int step = 0; step < chunk.length; ++step) {
            delta.emit(rows.row(reader.observe(chunk.begin + step)));
            team.predict<true>(FORWARD, [&](int node, int rank) { backpointer(step, node) = u16(rank); });
        }
        if (chunk.exit >= 0) delta.write_exit(&values.vectors(chunk.exit, 0));

        // Choose the node to trace back from. Scores are at most 0, so with a score of 1 `next` wins if it is possible.
        const int next = traceback.next_nodes[chunk.id];
        Sum own;
        team.each_state([&](int state) {
            // The score is read first, or the compiler would index by `next` and move the team out of registers.
            f64 predicted = team.predicted[state];
            if (state == next && predicted > zero()) predicted = 1.0;
            own.add(next < 0 ? team.row[state] + values.closing[state] : predicted, 0.0, state);
        });
        const f64 best = team.largest(own.top);
        int node = int(-team.largest(own.top == best ? -own.argmax : -graph.emitting()));

        if (team.leads()) {
            f64 score = best > zero() ? 0.0 : best;
            for (int step = chunk.length - 1; step >= 0 && best > zero(); --step) {
                if (next >= 0 || step < chunk.length - 1) {
                    do {
                        const int edge = graph.firsts[graph.side(FORWARD) + node] + backpointer(step, node) * WARP;
                        score += log_weights[edge];
                        node = graph.sources[edge];
                    } while (node >= graph.emitting());
                }
                score += emissions.table(reader.observe(chunk.begin + step), node);
                if (traceback.writes_paths)
                    write_state(traceback.paths, chunk.begin + step, numbering.node_states[node]);
            }
            values.scores[chunk.id] = score;
            traceback.first_nodes[chunk.id] = node;
        }
        team.sync();
    }
}
