// Viterbi's recurrence and traceback over pieces of records. A team (hmm_teams.cuh) owns a piece.
//
// The best edge into each node at each step is kept in `scratch`, as its rank among the node's edges. An exit vector
// is left as hmm_sweep leaves it. The team's leader then walks back from the state nexts[piece] at the symbol after
// the piece, or from the best state there if that one is impossible. If nexts[piece] is negative, it starts from the
// best last state under `closing`. It writes labels[state] to `paths`, if that has rows, and the first state to
// `openers`. The score is summed along the path from `log_weights` and `log_emissions`, which are not rounded.
#include "hmm_steps.cuh"

static_assert(RING == MAX, "Viterbi's recurrence takes maxima");

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_trace(
    i64 items, i64 slots, Array<const i64, 2> pieces, Array<const i64> order, Array<const u8, 2> observations,
    Array<const i32> firsts, Array<const i32> degrees, Array<const i32> sources, Array<const f64> weights,
    Array<const f64, 2> emissions, Array<f64, 2> vectors, Array<const f64> closing, Array<f64> scores,
    Array<const f64> log_weights, Array<const f64, 2> log_emissions, Array<const i32> labels,
    Array<const i32> nexts, Array<u16> scratch, Array<i32> openers, Array<u8, 2> paths) {
    const Graph graph{firsts, degrees, sources, weights, int(closing.shape[0])};
    Team team(graph, slots);
    if (team.slot >= items) return;
    Reader read{observations};
    const i64 size = scratch.shape[0] / slots;
    for (i64 turn = team.slot; turn < order.shape[0]; turn += slots) {
        const Piece piece(pieces, order[turn]);
        Run run(team, &vectors(piece.entry, 0));
        for (int step = 0; step < piece.length; ++step) {
            run.emit(&emissions(read(piece.begin + step), 0));
            team.advance<true>(1, [&](int node, int rank) { scratch[team.cell(size, step, node)] = u16(rank); });
        }

        if (piece.exit >= 0) run.hand_over(&vectors(piece.exit, 0));
        const int next = nexts[piece.id];
        Sum own;
        team.each_state([&](int state) {
            // Scores are at most 0, so the state that was asked for wins if it is possible.
            // Its score is read first, or the compiler would index by `next` and move the team out of registers.
            f64 ahead = team.ahead[state];
            if (state == next && ahead > zero()) ahead = 1.0;
            own.add(next < 0 ? team.row[state] + closing[state] : ahead, 0.0, state);
        });
        const f64 best = team.largest(own.top);
        int node = int(-team.largest(own.top == best ? -own.which : -graph.emitting));
        if (team.leads()) {
            f64 score = best > zero() ? 0.0 : best;
            for (int step = piece.length - 1; step >= 0 && best > zero(); --step) {
                if (next >= 0 || step < piece.length - 1) {
                    do {
                        const int edge = firsts[graph.side(1) + node] + scratch[team.cell(size, step, node)] * WARP;
                        score += log_weights[edge];
                        node = sources[edge];
                    } while (node >= graph.emitting);
                }
                score += log_emissions(read(piece.begin + step), node);
                if (paths.shape[0]) write_state(paths, piece.begin + step, labels[node]);
            }
            scores[piece.id] = score;
            openers[piece.id] = node;
        }
        team.meet();
    }
}
