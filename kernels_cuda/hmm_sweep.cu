// The HMM's recurrence over pieces of records, forward or backward. A team (hmm_teams.cuh) owns a piece.
//
// A piece with an exit leaves there the vector that opens the next piece, over its largest entry, and its score is
// the log of that entry. The score of a piece without one is that of its last row times `closing`.
// If `table` has rows, row (position - origin) gets, for each state, the log of the value before it emits, plus
// added(observation, node), plus bases[piece]. `columns` gives each state's node; a silent state gets -infinity.
#include "hmm_steps.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_sweep(
    i64 items, i64 slots, Array<const i64, 2> pieces, Array<const i64> order, Array<const u8, 2> observations,
    Array<const i32> firsts, Array<const i32> degrees, Array<const i32> sources, Array<const f64> weights,
    Array<const f64, 2> emissions, Array<f64, 2> vectors, Array<const f64> closing, Array<f64> scores,
    i32 direction, Array<const i32> columns, Array<const f64, 2> added, Array<const f64> bases, i64 origin,
    Array<f64, 2> table) {
    const Graph graph{firsts, degrees, sources, weights, int(closing.shape[0])};
    Team team(graph, slots);
    if (team.slot >= items) return;
    Reader read{observations};
    for (i64 turn = team.slot; turn < order.shape[0]; turn += slots) {
        const Piece piece(pieces, order[turn]);
        Run run(team, &vectors(piece.entry, 0));
        i64 place = direction > 0 ? piece.begin : piece.begin + piece.length - 1;
        for (int step = 0; step < piece.length; ++step, place += direction) {
            const int seen = read(place);
            if (RING != MAX && table.shape[0]) {
                team.meet();
                team.each_state([&](int state) { run.check(team.ahead[state]); });
                team.each_node([&](int column) {
                    const int node = STATES ? column : columns[column];
                    table(place - origin, column) = node >= graph.emitting
                        ? -infinity() : bases[piece.id] + run.logarithm(team.ahead[node]) + added(seen, node);
                });
            }
            run.emit(&emissions(seen, 0));
            run.advance<RING != LOG>(direction);
        }
        const f64 total = piece.exit >= 0 ? run.hand_over(&vectors(piece.exit, 0))
                                          : run.sum([&](int state) { return times(team.row[state], closing[state]); });
        const f64 score = run.if_safe(run.logarithm(total));
        if (team.leads()) scores[piece.id] = score;
    }
}
