// The forward algorithm over chunks of records or, on the reversed graph, the backward algorithm.
// A warp owns CHUNKS chunks at a time, and a team (hmm_team.cuh) one of them.
// gpukern/hmm/plain/forward.py has the equations, and forward_loop.py the results.
#include "hmm_steps.cuh"

struct LogTrellis {
    Array<f64, 2> rows;
    i64 origin;
    Array<const f64> log_scales;
};

// Alpha is the row, and beta is what was predicted.
__device__ __forceinline__ void write_trellis(
    Recurrence& run, Numbering numbering, int direction, f64 scale, f64 log_scale, f64* out) {
    write_by_state(run.team, numbering, out, -infinity(), [&](int node) {
        const f64 alpha = run.team.row[node], beta = run.team.predicted[node];
        const f64 value = direction == FORWARD ? alpha : beta;
        run.watch(value);
        return log_scale + unscaled_log(value, scale);
    });
}

extern "C" __global__ void __launch_bounds__(WARP, 1) hmm_forward(
    i64 items, Edges graph, Packed packed, Numbering numbering, Emissions emissions, Work work, Values values,
    i32 direction, LogTrellis trellis) {
    Team team(graph, packed);
    for (i64 turn = work.first_turn + blockIdx.x * CHUNKS; turn < work.last_turn; turn += items * CHUNKS) {
        const Chunk chunk(work, turn + team.chunk);
        const i64 first = direction == FORWARD ? chunk.begin : chunk.begin + chunk.length - 1;
        EmissionReader reader(emissions, first, direction);
        Recurrence run{team};
        run.start(&values.vectors(chunk.entry, 0));
        const int longest = warp_max(chunk.length);
#pragma unroll 1
        for (int step = 0; step < longest; ++step) {
            const u32 observation = reader.next();
            if (step < chunk.length) {
                const f64 scale_before = run.scale;
                run.emit(reader.row(observation), step);
                if (SEMIRING != MAX && trellis.rows)
                    write_trellis(
                        run, numbering, direction, direction == FORWARD ? run.scale : scale_before,
                        trellis.log_scales[chunk.id], &trellis.rows(first + direction * step - trellis.origin, 0));
            }
            team.predict(direction);
        }
        if (!chunk.length) continue;
        const f64 total = chunk.exit >= 0
            ? run.write_exit(&values.vectors(chunk.exit, 0))
            : run.sum([&](int state) { return times(team.row[state], values.closing[state]); });
        const f64 score = run.nan_if_underflow(unscaled_log(total, run.scale));
        if (team.leads()) values.scores[chunk.id] = score;
    }
}
