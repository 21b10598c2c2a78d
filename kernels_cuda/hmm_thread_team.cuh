// The layout for up to REGISTERS nodes: a team is one thread, whose rows are registers. It does not run in LOG.
#pragma once
#include "hmm_team.cuh"

template <int N>
struct ThreadTeam : TeamLanes {
    static_assert(N <= 8, "a node's sources are the bits of a byte, and a step's backpointers fit 32 bits");
    struct Row {
        f64 values[N];
        __device__ __forceinline__ f64& operator[](int node) { return values[node]; }
    };

    const f64* matrices;  // [backward, forward][target][source], in shared memory, which broadcasts to a warp.
    u64 present[2] = {};  // For each direction, bit 8 * target + source says whether there is such an edge.
    const u32 silent = (1u << graph.nodes()) - (1u << graph.emitting());  // A bit for each silent node.
    Row row, predicted;

    __device__ __forceinline__ ThreadTeam(const Edges& graph, const Packed& packed) : TeamLanes{graph} {
        alignas(16) __shared__ f64 shared[2 * N * N];
        for (int i = threadIdx.x; i < N * N; i += WARP)
            shared[i] = packed.backward[i], shared[N * N + i] = packed.forward[i];
        __syncwarp();
        matrices = shared;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int direction = side ? FORWARD : BACKWARD;
#pragma unroll 1
            for (int target = 0; target < graph.nodes(); ++target)
#pragma unroll 1
                for (int edge = graph.first(direction, target); edge < graph.last(direction, target); ++edge)
                    present[side] |= 1ull << (8 * target + graph.sources[edge]);
        }
#pragma unroll
        for (int node = 0; node < N; ++node) row[node] = predicted[node] = zero();
    }

    template <typename Visit>
    __device__ __forceinline__ void each_below(int count, Visit visit) const {
#pragma unroll
        for (int node = 0; node < N; ++node)
            if (node == 0 || node < count) visit(node);
    }
    template <int UNROLL = N, typename Visit>
    __device__ __forceinline__ void each_state(Visit visit) const { each_below(graph.emitting(), visit); }
    template <typename Visit>
    __device__ __forceinline__ void each_node(Visit visit) const { each_below(graph.nodes(), visit); }

    __device__ __forceinline__ u32 sources_of(int direction, int target) const {
        return u32((direction == FORWARD ? present[1] : present[0]) >> 8 * target) & 255;
    }

    __device__ __forceinline__ f64 weight(int direction, int target, int source) const {
        return matrices[((direction == FORWARD) * N + target) * N + source];
    }

    // The sum over the nodes below `count`. In MAX the best of them goes into the target's four bits of `best`.
    __device__ __forceinline__ f64 sum_into(int direction, int target, int count, u32& best) {
        Sum sum(row[0], weight(direction, target, 0));
#pragma unroll
        for (int source = 1; source < count; ++source)
            sum.add(row[source], weight(direction, target, source), source << 4 * target);
        best |= sum.argmax;
        return sum.value();
    }

    // In SCALED an absent edge adds +0.0, which hides a true zero. The sum is one if no real source is alive.
    __device__ __forceinline__ f64 with_true_zero(int direction, int target, f64 sum) {
        u32 alive = 0;
#pragma unroll
        for (int node = 0; node < N; ++node) alive |= u32(__double2hiint(row[node]) >= 0) << node;
        return alive & sources_of(direction, target) ? sum : zero();
    }

    // Gives each node's best source, if the semiring is MAX.
    __device__ __forceinline__ u32 predict(int direction) {
        u32 best = 0, best_of_silent = 0, least = ~0u;
        if (graph.has_silent()) {
#pragma unroll
            for (int node = 1; node < N; ++node) {
                if (!(silent >> node & 1)) continue;
                row[node] = sum_into(direction, node, node, best_of_silent);
                if (SEMIRING == SCALED && !high_word(row[node])) row[node] = with_true_zero(direction, node, row[node]);
            }
        }
#pragma unroll
        for (int target = 0; target < N; ++target) predicted[target] = sum_into(direction, target, N, best);
        each_state([&](int target) { least = min(least, high_word(predicted[target])); });
        if (SEMIRING == SCALED && !least)
            each_state([&](int target) { predicted[target] = with_true_zero(direction, target, predicted[target]); });
        return (best & ~0u >> (32 - 4 * graph.emitting())) | best_of_silent;
    }

    // The sums are kept in registers. An edge's weight is a common factor, which `finish` applies.
    struct XiSums {
        f64 sums[N][N] = {};

        // `team.row` is beta times the emission, at the step after this one.
        __device__ __forceinline__ void add(ThreadTeam& team, KeptRows kept, int step, int, f64 inverse, f64*, bool) {
            team.each_node([&](int node) {
                const f64 alpha = kept[XI_STEPS + step][team.graph.mirrored(node)] * inverse;
#pragma unroll
                for (int next = 0; next < N; ++next) sums[node][next] = fma(alpha, team.row[next], sums[node][next]);
            });
        }

        __device__ __forceinline__ void finish(ThreadTeam& team, f64* counts) {
            team.each_node([&](int node) {
                f64* count = counts + team.graph.first(BACKWARD, node);
#pragma unroll
                for (int next = 0; next < N; ++next)
                    if (team.sources_of(BACKWARD, node) >> next & 1)
                        atomicAdd(count++, sums[node][next] * team.weight(BACKWARD, node, next));
            });
        }
    };

    // A step's backpointers are one word.
    struct Trail {
        ThreadTeam& team;
        Array<f64> scratch;
        const i64 size = scratch.shape[0] / gridDim.x;
        u32* const words = reinterpret_cast<u32*>(&scratch[blockIdx.x * size]) + team.chunk;

        __device__ __forceinline__ void predict(int step) {
            EXPECT(i64(step + 1) * WARP <= 2 * size);
            words[step * WARP] = team.predict(FORWARD);
        }

        __device__ __forceinline__ Edge best_edge(int step, int node) const {
            const int source = words[step * WARP] >> 4 * node & 15;
            const int rank = __popc(team.sources_of(FORWARD, node) & ((1u << source) - 1));
            return {team.graph.first(FORWARD, node) + rank, source};
        }
    };
};
