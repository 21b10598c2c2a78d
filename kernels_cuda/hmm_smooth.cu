// Forward and backward over pieces of records, for posteriors or expected counts. A team (hmm_teams.cuh) owns a
// piece, and keeps its forward rows in `scratch`.
//
// A piece with an exit runs one symbol past its end, where that row of `vectors` is the backward vector. So the
// edges across a cut are counted once, by the piece before it. At row (position - origin), `output` is one of:
//   TABLE   the posterior of each state, whose node `columns` gives, in `table`
//   TRACK   the sum of the posteriors times `chosen`, in `table`
//   BEST    the label of the most probable state, in `paths`
// Or counts are added to a row of `table`: any row for COUNTS, and row i for order[i] for PIECE_COUNTS. A row has
// the first states, the last states, observations x states, and the edges of the reversed graph.
#include "hmm_steps.cuh"

constexpr int TABLE = 0, TRACK = 1, PIECE_COUNTS = 4;
constexpr f64 NEAR_TIE = 1 - 1e-9;  // So that rounding, which differs between devices, does not settle a tie.

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1) hmm_smooth(
    i64 items, i64 slots, Array<const i64, 2> pieces, Array<const i64> order, Array<const u8, 2> observations,
    Array<const i32> firsts, Array<const i32> degrees, Array<const i32> sources, Array<const f64> weights,
    Array<const f64, 2> emissions, Array<const f64, 2> vectors, Array<const f64> closing, Array<f64> scores,
    i32 output, Array<const i32> columns, Array<const i32> labels, Array<const f64> chosen, Array<f64> scratch,
    i64 origin, Array<f64, 2> table, Array<u8, 2> paths) {
    const Graph graph{firsts, degrees, sources, weights, int(closing.shape[0])};
    Team team(graph, slots);
    if (team.slot >= items) return;
    Reader read{observations};
    const i64 size = scratch.shape[0] / slots;
    const int emitting = graph.emitting;
    for (i64 turn = team.slot; turn < order.shape[0]; turn += slots) {
        const Piece piece(pieces, order[turn]);
        const int steps = piece.length + (piece.exit >= 0);
        const f64* ends = piece.exit < 0 ? closing.data : &vectors(piece.exit, 0);

        Run forward(team, &vectors(piece.entry, 0));
        for (int step = 0; step < steps; ++step) {
            forward.emit(&emissions(read(piece.begin + step), 0));
            forward.advance<false>(1);
            team.each_node([&](int node) { scratch[team.cell(size, TALLY_STEPS + step, node)] = team.row[node]; });
        }
        const f64 score = forward.if_safe(
            forward.logarithm(forward.sum([&](int state) { return times(team.row[state], ends[state]); })));

        Run backward(team, ends);
        team.each_node([&](int node) { team.row[node] = zero(); });
        [[maybe_unused]] Team::Tally tally;
        if constexpr (COUNTING) tally.start();
        f64* counts = COUNTING ? &table(output == PIECE_COUNTS ? turn : team.slot % table.shape[0], 0) : nullptr;
        [[maybe_unused]] const i64 edges = (2 + emissions.shape[0]) * emitting;
        for (int step = steps - 1; step >= 0; --step) {
            const int seen = read(piece.begin + step);
            auto before = [&](int state) { return scratch[team.cell(size, TALLY_STEPS + step, state)]; };
            const f64 whole = backward.sum([&](int state) { return times(before(state), team.ahead[state]); });
            const f64 inverse = whole > zero() ? (RING == SCALED ? 1 / whole : -whole) : zero();
            auto share = [&](int state) {
                return to_probability(times(times(team.ahead[state], inverse), before(state)));
            };
            const i64 place = piece.begin + step - origin;
            if constexpr (COUNTING) {
                if (step < piece.length) {
                    team.each_state([&](int state) {
                        const f64 value = share(state);
                        atomicAdd(counts + (2 + i64(seen)) * emitting + state, value);
                        if (step == 0 && piece.entry == 0) atomicAdd(counts + state, value);
                        if (step == steps - 1) atomicAdd(counts + emitting + state, value);
                    });
                }
                tally.add(team, scratch, step, steps, inverse, counts + edges);
            } else if (step < piece.length && output == TABLE) {
                team.meet();
                team.each_node([&](int column) {
                    const int node = STATES ? column : columns[column];
                    table(place, column) = node < emitting ? share(node) : 0.0;
                });
            } else if (step < piece.length && output == TRACK) {
                f64 sum = 0;
                team.each_state([&](int state) { sum = fma(share(state), chosen[state], sum); });
                sum = team.total(sum);
                if (team.leads()) table(place, 0) = sum;
            } else if (step < piece.length) {
                f64 top = 0;
                team.each_state([&](int state) { top = larger(top, share(state)); });
                top = team.largest(top);
                int best = emitting - 1;
                team.each_state([&](int state) { best = share(state) >= top * NEAR_TIE ? min(best, state) : best; });
                best = int(-team.largest(-best));
                if (team.leads()) write_state(paths, place, labels[best]);
            }
            if (step == 0) break;
            backward.emit(&emissions(seen, 0));
            backward.advance<false>(-1);
        }
        if constexpr (COUNTING) tally.finish(team, counts + edges);
        const f64 checked = backward.if_safe(score);
        if (team.leads()) scores[piece.id] = score > -infinity() ? checked : score;
        team.meet();
    }
}
