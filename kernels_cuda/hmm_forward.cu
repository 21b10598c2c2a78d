// The forward algorithm over chunks of records or, on the reversed graph, the backward algorithm.
// A team (hmm_teams.cuh) owns a chunk. gpukern/hmm/plain/forward.py has the equations, and forward_loop.py the results.
#include "hmm_steps.cuh"

struct LogTrellis {
    Array<f64, 2> rows;
    i64 origin;
    Array<const f64> log_scales;
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_forward(
    i64 items, Edges graph, Numbering numbering, Emissions emissions, Work work, Values values,
    i32 direction, LogTrellis trellis) {
    Team team(graph, work.slots);
    if (team.slot >= items) return;
    EmissionReader reader{emissions};
    for (i64 turn = work.first_turn + team.slot; turn < work.last_turn; turn += work.slots) {
        const Chunk chunk(work, turn);
        Recurrence alpha(team, &values.vectors(chunk.entry, 0));
        i64 place = direction == FORWARD ? chunk.begin : chunk.begin + chunk.length - 1;
        for (int step = 0; step < chunk.length; ++step, place += direction) {
            auto write = [&](auto& kept) {
                team.sync();
                team.each_state([&](int state) { alpha.watch(kept[state]); });
                team.each_node([&](int state) {
                    const int node = STATES ? state : numbering.state_nodes[state];
                    trellis.rows(place - trellis.origin, state) = node >= graph.emitting() ? -infinity()
                        : trellis.log_scales[chunk.id] + alpha.unscaled_log(kept[node]);
                });
            };
            if (SEMIRING != MAX && trellis.rows && direction == BACKWARD) write(team.predicted);
            alpha.emit(reader.row(reader.observe(place)));
            if (SEMIRING != MAX && trellis.rows && direction == FORWARD) write(team.row);
            alpha.predict<SEMIRING != LOG>(direction);
        }
        const f64 total = chunk.exit >= 0
            ? alpha.write_exit(&values.vectors(chunk.exit, 0))
            : alpha.sum([&](int state) { return times(team.row[state], values.closing[state]); });
        const f64 score = alpha.nan_if_underflow(alpha.unscaled_log(total));
        if (team.leads()) values.scores[chunk.id] = score;
    }
}
