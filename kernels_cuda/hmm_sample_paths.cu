// Paths drawn from the posterior, as hmm/textbook/posterior_samples.py describes.
// A thread owns one path of one record, so neighbouring threads read the same rows.
#include "hmm_segments.cuh"

struct Evidence {
    Array<const f64, 2> emissions, begins;
    Array<const i64> offsets;
};

__device__ __forceinline__ f64 uniform(u64 seed, i64 draw) {
    u64 z = seed + u64(draw) * INCREMENT;
    z = (z ^ (z >> 30)) * FIRST_MIX;
    z = (z ^ (z >> 27)) * SECOND_MIX;
    return f64((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

__device__ __forceinline__ f64 follows(const Edges& edges, const Evidence& evidence, i64 t, i64 node) {
    f64 top = -infinity(), total = 0;
    for (i64 edge = edges.offsets[node]; edge < edges.offsets[node + 1]; ++edge)
        top = max(top, edges.weights[edge] + evidence.begins(t, edges.others[edge]));
    for (i64 edge = edges.offsets[node]; edge < edges.offsets[node + 1]; ++edge)
        total += exp(edges.weights[edge] + evidence.begins(t, edges.others[edge]) - top);
    return top > -infinity() ? top + log(total) : top;
}

// −1 if none can follow.
__device__ __forceinline__ i64 next_node(const Edges& edges, const Evidence& evidence, i64 t, i64 node, f64 left) {
    const f64 total = follows(edges, evidence, t, node);
    i64 likeliest = -1;
    f64 most = 0;
    for (i64 edge = edges.offsets[node]; edge < edges.offsets[node + 1]; ++edge) {
        const f64 probability = exp(edges.weights[edge] + evidence.begins(t, edges.others[edge]) - total);
        if ((left -= probability) < 0) return edges.others[edge];
        if (probability > most) likeliest = edges.others[edge], most = probability;
    }
    return likeliest;
}

__device__ __forceinline__ i64 segment_end(const Edges& edges, const Durations& durations, const Evidence& evidence,
                                           i64 t, i64 end, i64 state, f64 left) {
    const i64 tail = durations.offsets[state + 1] - 1;
    i64 entry = durations.offsets[state], likeliest = t + 1;
    if (entry == tail && durations.stay[state] == -infinity()) return t + 1;
    f64 score = -evidence.begins(t, state), most = 0;
    for (i64 after = t + 1; after <= end; ++after) {
        score += evidence.emissions(after - 1, state);
        const f64 probability =
            after == end ? exp(score + durations.survival[entry])
                         : exp(score + durations.probability[entry] + follows(edges, evidence, after, state));
        if ((left -= probability) < 0) return after;
        if (probability > most) likeliest = after, most = probability;
        score += entry == tail ? durations.stay[state] : 0;
        entry = min(entry + 1, tail);
    }
    return likeliest;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    hmm_sample_paths(i64 items, Edges edges, Durations durations, Evidence evidence, Array<const u64> seeds,
                     Array<State, 2> paths) {
    const i64 item = thread_id();
    if (item >= items) return;
    const i64 record = item / paths.shape[0], sample = item % paths.shape[0], end = evidence.offsets[record + 1];
    i64 t = evidence.offsets[record], node = durations.stay.shape[0];
    for (i64 draw = 0; t < end; draw += 2) {
        node = next_node(edges, evidence, t, node, uniform(seeds[item], draw));
        if (node < 0) return;
        if (durations.offsets[node] == durations.offsets[node + 1]) continue;  // It is silent.
        const i64 after = segment_end(edges, durations, evidence, t, end, node, uniform(seeds[item], draw + 1));
        for (; t < after; ++t) paths(sample, t) = State(node);
    }
}
