// The Viterbi table, whose recurrence is in hmm/textbook/viterbi_table.py.
// A block owns a slot, and runs its records in turn. Its threads share out the states.
#include "hmm_segments.cuh"

__device__ __forceinline__ f64 best_arrival(const Edges& edges, i64 node, const f64* ended) {
    f64 best = -infinity();
    for (i64 edge = edges.offsets[node]; edge < edges.offsets[node + 1]; ++edge)
        best = max(best, ended[edges.others[edge]] + edges.weights[edge]);
    return best;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    hmm_viterbi_table(i64 items, Edges edges, Durations durations, Array<const i64> silent, Array<const i64> offsets,
                      Array<f64, 2> scratch, Array<f64, 2> table) {
    const i64 slot = blockIdx.x, states = table.shape[1];
    f64 *ended = &scratch(slot, 0), *begun = ended + states + 1, *opened = begun + states;
    for (i64 record = slot; record < offsets.shape[0] - 1; record += items) {
        for (i64 i = threadIdx.x; i < scratch.shape[1]; i += THREADS) scratch(slot, i) = i == states ? 0 : -infinity();
        __syncthreads();
        for (i64 t = offsets[record]; t < offsets[record + 1]; ++t) {
            if (threadIdx.x == 0)  // Each silent state may need the one before.
                for (i64 i = 0; i < silent.shape[0]; ++i) ended[silent[i]] = best_arrival(edges, silent[i], ended);
            __syncthreads();
            for (i64 state = threadIdx.x; state < states; state += THREADS)
                begun[state] = best_arrival(edges, state, ended);
            __syncthreads();
            if (threadIdx.x == 0) ended[states] = -infinity();
            for (i64 state = threadIdx.x; state < states; state += THREADS) {
                const f64 emission = table(t, state);
                f64 younger = begun[state], best_ended = -infinity(), best = -infinity();
                for (i64 d = durations.offsets[state], tail = durations.offsets[state + 1] - 1; d <= tail; ++d) {
                    const f64 own = opened[d];
                    const f64 score = emission + (d == tail ? max(younger, own + durations.stay[state]) : younger);
                    opened[d] = score;
                    younger = own;
                    best_ended = max(best_ended, score + durations.probability[d]);
                    best = max(best, score + durations.survival[d]);
                }
                ended[state] = best_ended;
                table(t, state) = best;
            }
            __syncthreads();
        }
    }
}
