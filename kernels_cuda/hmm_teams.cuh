// A team is the threads that run one chunk of a record. The HMM's CUDA kernels are written once, over `Team`:
//
//   row, predicted          the recurrence's two rows, indexed by node
//   each_state, each_node   call a function on the emitting nodes, or on all nodes, that this thread owns
//   largest, total, sync    combine a value over the team, or wait for it; `leads` is true in one of its threads
//   cell                    where a step and node lie in the scratch, of which each team has `size` cells
//   predict                 makes `predicted` from `row`, and tells `on_best(node, rank)` each node's best edge
//   XiSums                  sums xi, the posterior of each edge, over a chunk
//
// Another way to lay states over threads is one more such struct, chosen at the end of this file and in
// gpukern/hmm/plain/teams.py.
#pragma once
#include "hmm_arguments.cuh"
#include "hmm_semirings.cuh"

// One thread, whose rows are registers. It is for up to N states, none of them silent.
template <int N>
struct ThreadTeam {
    static_assert(N <= 8, "a state's sources are the bits of one byte");
    struct Row {
        f64 values[N];
        __device__ __forceinline__ f64& operator[](int state) { return values[state]; }
    };

    const Edges& graph;
    const i64 slot = thread_id(), slots;
    const f64* matrices;  // [backward, forward][target][source], in shared memory, which broadcasts to a warp.
    u64 present[2] = {};  // For each direction, bit 8 * target + source says whether there is such an edge.
    Row row, predicted;

    // Every thread of the block calls this.
    __device__ __forceinline__ ThreadTeam(const Edges& graph, i64 slots) : graph(graph), slots(slots) {
        __shared__ f64 shared[2 * N * N];
        __shared__ u32 masks[2 * N];
        if (threadIdx.x < 2 * N) {
            const int target = threadIdx.x % N, node = int(threadIdx.x) / N * graph.emitting() + target;
            f64* weights = shared + threadIdx.x * N;
            u32 mask = 0;
            for (int source = 0; source < N; ++source) weights[source] = SEMIRING == SCALED ? 0.0 : zero();
            for (int rank = 0; target < graph.emitting() && rank < graph.degrees[node]; ++rank) {
                const int edge = graph.firsts[node] + rank * WARP;
                weights[graph.sources[edge]] = graph.weights[edge];
                mask |= 1u << graph.sources[edge];
            }
            masks[threadIdx.x] = mask;
        }
        __syncthreads();
        matrices = shared;
#pragma unroll
        for (int state = 0; state < N; ++state) {
            present[0] |= u64(masks[state]) << 8 * state;
            present[1] |= u64(masks[N + state]) << 8 * state;
            row[state] = predicted[state] = zero();
        }
    }

    __device__ __forceinline__ bool leads() const { return true; }
    __device__ __forceinline__ void sync() const {}
    __device__ __forceinline__ f64 largest(f64 value) const { return value; }
    __device__ __forceinline__ f64 total(f64 value) const { return value; }
    // Neighbouring threads have neighbouring cells.
    __device__ __forceinline__ i64 cell(i64, i64 step, int node) const {
        return (step * graph.emitting() + node) * slots + slot;
    }

    template <typename Visit>
    __device__ __forceinline__ void each_state(Visit visit) const {
#pragma unroll
        for (int state = 0; state < N; ++state)
            if (state < graph.emitting()) visit(state);
    }
    template <typename Visit>
    __device__ __forceinline__ void each_node(Visit visit) const { each_state(visit); }

    __device__ __forceinline__ u32 sources_of(int direction, int target) const {
        return u32((direction == FORWARD ? present[1] : present[0]) >> 8 * target) & 255;
    }

    // With HOLD_WEIGHTS the compiler may keep the weights in registers, or read two at once. Without it each is read
    // afresh at each step, which leaves the registers to others.
    template <bool HOLD_WEIGHTS, typename OnBest>
    __device__ __forceinline__ void predict(int direction, OnBest on_best) {
        const f64* matrix = matrices + (direction == FORWARD) * N * N;
        u32 alive = 0;  // A bit for each source that is not a true zero.
#pragma unroll
        for (int source = 0; source < N; ++source) alive |= u32(__double2hiint(row[source]) >= 0) << source;
#pragma unroll
        for (int target = 0; target < N; ++target) {
            Sum sum;
#pragma unroll
            for (int source = 0; source < N; ++source) {
                if constexpr (HOLD_WEIGHTS)
                    sum.add(row[source], matrix[target * N + source], source);
                else
                    sum.add(row[source], static_cast<const volatile f64*>(matrix)[target * N + source], source);
            }
            // An absent edge adds +0.0, so a sum is a true zero only if none of its real sources is alive.
            const u32 sources = sources_of(direction, target);
            predicted[target] = SEMIRING == SCALED && !(alive & sources) ? zero() : sum.value();
            if (target < graph.emitting()) on_best(target, __popc(sources & ((1u << sum.argmax) - 1)));
        }
    }

    // The sums are kept in registers, except in LOG, whose exponentials need those. There each thread has a column
    // of shared memory. In SCALED the edge's weight is a common factor, which `finish` applies.
    struct XiSums {
        f64 registers[N][N];

        __device__ __forceinline__ f64& sum(int node, int next) {
            if constexpr (SEMIRING == LOG) {
                __shared__ f64 columns[N][N][BLOCK_THREADS];
                return columns[node][next][threadIdx.x];
            } else {
                return registers[node][next];
            }
        }

        __device__ __forceinline__ void start() {
#pragma unroll
            for (int edge = 0; edge < N * N; ++edge) sum(edge / N, edge % N) = 0;
        }

        // `team.row` is beta times the emission, at the step after this one.
        __device__ __forceinline__ void add(ThreadTeam& team, Array<f64> scratch, int step, int, f64 inverse, f64*) {
#pragma unroll(SEMIRING == LOG ? 1 : N)
            for (int node = 0; node < N; ++node) {
                if (node >= team.graph.emitting()) continue;
                const f64 alpha = times(scratch[team.cell(0, XI_STEPS + step, node)], inverse);
#pragma unroll
                for (int next = 0; next < N; ++next) {
                    if (SEMIRING == SCALED)
                        sum(node, next) = fma(alpha, team.row[next], sum(node, next));
                    else
                        sum(node, next) += exp(alpha + team.row[next] + team.backward_weight(node, next));
                }
            }
        }

        __device__ __forceinline__ void finish(ThreadTeam& team, f64* counts) {
#pragma unroll
            for (int node = 0; node < N; ++node) {
                if (node >= team.graph.emitting()) continue;
                f64* count = counts + team.graph.firsts[node];
#pragma unroll
                for (int next = 0; next < N; ++next) {
                    if (!(team.sources_of(BACKWARD, node) >> next & 1)) continue;
                    atomicAdd(count, sum(node, next) * (SEMIRING == SCALED ? team.backward_weight(node, next) : 1.0));
                    count += WARP;
                }
            }
        }
    };

    __device__ __forceinline__ f64 backward_weight(int node, int next) const {
        return static_cast<const volatile f64*>(matrices)[node * N + next];
    }
};

// One warp, whose rows are in shared memory. Lane i owns the nodes i, i + 32, and so on. A node's edges lie WARP
// apart, so that the warp reads one edge of each of its nodes in one access.
struct WarpTeam {
    const Edges& graph;
    const i64 slot = thread_id() / WARP, slots;
    f64 *row, *predicted;

    __device__ __forceinline__ WarpTeam(const Edges& graph, i64 slots) : graph(graph), slots(slots) {
        row = dynamic_shared<f64>() + warp_id() * (graph.nodes() + graph.emitting());
        predicted = row + graph.nodes();
    }

    __device__ __forceinline__ bool leads() const { return lane_id() == 0; }
    __device__ __forceinline__ void sync() const { __syncwarp(); }
    __device__ __forceinline__ f64 largest(f64 value) const { return warp_max(value); }
    __device__ __forceinline__ f64 total(f64 value) const { return warp_sum(value); }
    __device__ __forceinline__ i64 cell(i64 size, i64 step, int node) const {
        return slot * size + step * graph.nodes() + node;
    }

    template <typename Visit>
    __device__ __forceinline__ void each_state(Visit visit) const {
        for (int state = lane_id(); state < graph.emitting(); state += WARP) visit(state);
    }
    template <typename Visit>
    __device__ __forceinline__ void each_node(Visit visit) const {
        for (int node = lane_id(); node < graph.nodes(); node += WARP) visit(node);
    }

    template <bool HOLD_WEIGHTS, typename OnBest>
    __device__ __forceinline__ void predict(int direction, OnBest on_best) {
        const int side = graph.side(direction);
        __syncwarp();
        for (int first = graph.emitting(); first < graph.nodes(); first += WARP) predict_silent(side, first, on_best);
        each_state([&](int state) {
            const int first = graph.firsts[side + state], degree = graph.degrees[side + state];
            Sum sum;
            if (degree == graph.nodes()) {  // Every node is a source, so the list of them need not be read.
#pragma unroll 8
                for (int rank = 0; rank < degree; ++rank) sum.add(row[rank], graph.weights[first + rank * WARP], rank);
            } else {
                for (int rank = 0, edge = first; rank < degree; ++rank, edge += WARP)
                    sum.add(row[graph.sources[edge]], graph.weights[edge], rank);
            }
            predicted[state] = sum.value();
            on_best(state, sum.argmax);
        });
        __syncwarp();
    }

    // Fills in the silent nodes from `first` on, one to a lane. The lanes sum their edges from earlier nodes side by
    // side. Then each in turn is complete, and sends its value to the lanes that have an edge from it.
    template <typename OnBest>
    __device__ __forceinline__ void predict_silent(int side, int first, OnBest on_best) {
        const int node = first + lane_id(), count = min(WARP, graph.nodes() - first);
        const bool mine = node < graph.nodes();
        const int edges = mine ? graph.firsts[side + node] : 0, degree = mine ? graph.degrees[side + node] : 0;
        Sum sum;
        int rank = -1, source;
        f64 weight = 0;
        auto next_edge = [&] {
            source = graph.nodes();
            if (++rank >= degree) return;
            source = graph.sources[edges + rank * WARP];
            weight = graph.weights[edges + rank * WARP];
        };
        for (next_edge(); source < first; next_edge()) sum.add(row[source], weight, rank);
        for (int lane = 0; lane + 1 < count; ++lane) {
            const f64 value = __shfl_sync(ALL_LANES, sum.value(), lane);
            if (source == first + lane) sum.add(value, weight, rank), next_edge();
        }
        if (mine) row[node] = sum.value(), on_best(node, sum.argmax);
        __syncwarp();
    }

    // The backward rows of XI_STEPS steps are kept, so that each edge takes one atomic add for all of them.
    struct XiSums {
        __device__ __forceinline__ void start() {}

        __device__ __forceinline__ void add(
            WarpTeam& team, Array<f64> scratch, int step, int steps, f64 inverse, f64* counts) {
            const Edges& graph = team.graph;
            const i64 size = scratch.shape[0] / team.slots;
            team.each_node([&](int node) {
                scratch[team.cell(size, step % XI_STEPS, node)] = times(team.row[node], inverse);
            });
            __syncwarp();
            if (step % XI_STEPS) return;
            const int kept = min(XI_STEPS, steps - step), nodes = graph.nodes();
            team.each_node([&](int node) {
                // The reversed graph has its silent nodes in the opposite order.
                const int mirrored = node < graph.emitting() ? node : nodes - 1 + graph.emitting() - node;
                f64 alpha[XI_STEPS];
#pragma unroll
                for (int i = 0; i < XI_STEPS; ++i)
                    alpha[i] = i < kept ? scratch[team.cell(size, XI_STEPS + step + i, mirrored)] : zero();
                for (int rank = 0, edge = graph.firsts[node]; rank < graph.degrees[node]; ++rank, edge += WARP) {
                    const f64 weight = graph.weights[edge], *betas = &scratch[team.cell(size, 0, graph.sources[edge])];
                    f64 sum = 0;
#pragma unroll
                    for (int i = 0; i < XI_STEPS; ++i) {
                        if (i >= kept) continue;
                        const f64 beta = betas[i * nodes];
                        sum += SEMIRING == SCALED ? alpha[i] * beta : exp(alpha[i] + beta + weight);
                    }
                    atomicAdd(counts + edge, SEMIRING == SCALED ? sum * weight : sum);
                }
            });
            __syncwarp();
        }

        __device__ __forceinline__ void finish(WarpTeam&, f64*) {}
    };
};

// STATES is the N of a thread team, or 0 for a warp.
template <int N>
struct TeamOf { using Type = ThreadTeam<N>; };
template <>
struct TeamOf<0> { using Type = WarpTeam; };
using Team = TeamOf<STATES>::Type;
