// Viterbi's recurrence and traceback over chunks of records.
// A warp owns CHUNKS chunks at a time, and a team (hmm_team.cuh) one of them.
// gpukern/hmm/plain/viterbi.py has the equations, and viterbi_loop.py the results.
#include "hmm_steps.cuh"

static_assert(SEMIRING == MAX, "Viterbi's recurrence takes maxima");

struct Traceback {
    Array<const i32> next_nodes;
    Array<i32> first_nodes;
    Array<u8, 2> paths;
    bool writes_paths;
};

extern "C" __global__ void __launch_bounds__(WARP, 1) hmm_viterbi(
    i64 items, Edges graph, Packed packed, Numbering numbering, Emissions emissions, Work work, Array<f64> scratch,
    Values values, Array<const f64> log_weights, Traceback traceback) {
    Team team(graph, packed);
    Team::Trail trail{team, scratch};
    for (i64 turn = work.first_turn + blockIdx.x * CHUNKS; turn < work.last_turn; turn += items * CHUNKS) {
        const Chunk chunk(work, turn + team.chunk);
        EmissionReader onward(emissions, chunk.begin, FORWARD);
        Recurrence delta{team};
        delta.start(&values.vectors(chunk.entry, 0));
        const int longest = warp_max(chunk.length);
#pragma unroll 1
        for (int step = 0; step < longest; ++step) {
            const u32 observation = onward.next();
            if (step < chunk.length) delta.emit(onward.row(observation), step);
            trail.predict(step);
        }
        __syncwarp();
        if (chunk.length && chunk.exit >= 0) delta.write_exit(&values.vectors(chunk.exit, 0));
        if (!traceback.writes_paths && chunk.exit >= 0) continue;  // All the launch's chunks are warm-ups.

        // Choose the node to trace back from. With an infinite score, `next` wins if it is possible.
        const int next = traceback.next_nodes[chunk.id];
        Sum own;
        team.each_state([&](int state) {
            // The score is read first, or the compiler would index by `next` and move the team out of registers.
            f64 predicted = team.predicted[state];
            if (state == next && predicted > zero()) predicted = infinity();
            own.add(next < 0 ? team.row[state] + values.closing[state] : predicted, 0.0, state);
        });
        const bool possible = team.largest(own.top) > zero();
        int node = team.first_best(own);

        EmissionReader back(emissions, chunk.begin + longest - 1, BACKWARD);
        f64 score = possible ? 0.0 : zero();
#pragma unroll 1
        for (int step = longest - 1; step >= 0; --step) {
            const u32 observation = back.next();
            if (!possible || step >= chunk.length) continue;
            if (next >= 0 || step < chunk.length - 1) {
                do {
                    const Edge edge = trail.best_edge(step, node);
                    score += log_weights[edge.index];
                    node = edge.source;
                } while (node >= graph.emitting());
            }
            score += back.row(observation)[node];
            if (traceback.writes_paths && team.leads())
                write_state(traceback.paths, chunk.begin + step, numbering.node_states[node]);
        }
        if (chunk.length && team.leads()) values.scores[chunk.id] = score, traceback.first_nodes[chunk.id] = node;
        __syncwarp();
    }
}
