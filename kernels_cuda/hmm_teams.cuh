// The threads that work on one piece of a record. The HMM's CUDA kernels are written once, over `Team`.
//
// With STATES > 0 (that many states at most, none silent) a team is one thread, whose rows are registers.
// With STATES == 0 it is a warp, whose rows are in shared memory, and lane i owns the nodes i, i + 32, ...
#pragma once
#include "hmm_rings.cuh"

constexpr int TALLY_STEPS = 32, BLOCK_THREADS = 64;

// The edges into each node: the reversed graph's nodes, then the model's. A node's edges are WARP apart, so that
// a warp reads one edge of each of its nodes in one access.
struct Graph {
    Array<const i32> firsts, degrees, sources;
    Array<const f64> weights;
    int emitting;

    __device__ __forceinline__ int nodes() const { return int(firsts.shape[0] / 2); }
    __device__ __forceinline__ int side(int direction) const { return direction > 0 ? nodes() : 0; }
};

template <int N>
struct ThreadTeam {
    static_assert(N <= 8, "a state's sources are the bits of one byte");
    struct Row {
        f64 values[N];
        __device__ __forceinline__ f64& operator[](int state) { return values[state]; }
    };

    const Graph& graph;
    const i64 slot = thread_id(), slots;
    const f64* matrices;  // [forward][target][source], in shared memory, which broadcasts to a warp.
    u64 present[2] = {};  // Bit 8 * target + source, for each direction.
    Row row, ahead;

    // Every thread of the block calls this.
    __device__ __forceinline__ ThreadTeam(const Graph& graph, i64 slots) : graph(graph), slots(slots) {
        __shared__ f64 shared[2 * N * N];
        __shared__ u32 masks[2 * N];
        if (threadIdx.x < 2 * N) {
            const int target = threadIdx.x % N, node = int(threadIdx.x) / N * graph.emitting + target;
            f64* weights = shared + threadIdx.x * N;
            u32 mask = 0;
            for (int source = 0; source < N; ++source) weights[source] = RING == SCALED ? 0.0 : zero();
            for (int rank = 0; target < graph.emitting && rank < graph.degrees[node]; ++rank) {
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
            row[state] = ahead[state] = zero();
        }
    }

    __device__ __forceinline__ bool leads() const { return true; }
    __device__ __forceinline__ void meet() const {}
    __device__ __forceinline__ f64 largest(f64 value) const { return value; }
    __device__ __forceinline__ f64 total(f64 value) const { return value; }
    // The place of a cell of this team's scratch. Neighbouring threads have neighbouring cells.
    __device__ __forceinline__ i64 cell(i64, i64 step, int node) const {
        return (step * graph.emitting + node) * slots + slot;
    }

    template <typename Work>
    __device__ __forceinline__ void each_state(Work work) const {
#pragma unroll
        for (int state = 0; state < N; ++state)
            if (state < graph.emitting) work(state);
    }
    template <typename Work>
    __device__ __forceinline__ void each_node(Work work) const { each_state(work); }

    __device__ __forceinline__ u32 sources_of(int direction, int target) const {
        return u32((direction > 0 ? present[1] : present[0]) >> 8 * target) & 255;
    }

    // Makes `ahead` from `row`, and tells `note(node, rank)` each node's best edge.
    // With HOLD the compiler may keep the weights in registers, or read two at once. Without it each is read afresh
    // at each step, which leaves the registers to others.
    template <bool HOLD, typename Note>
    __device__ __forceinline__ void advance(int direction, Note note) {
        const f64* matrix = matrices + (direction > 0) * N * N;
        u32 alive = 0;
#pragma unroll
        for (int source = 0; source < N; ++source) alive |= u32(__double2hiint(row[source]) >= 0) << source;
#pragma unroll
        for (int target = 0; target < N; ++target) {
            Sum sum;
#pragma unroll
            for (int source = 0; source < N; ++source) {
                if constexpr (HOLD)
                    sum.add(row[source], matrix[target * N + source], source);
                else
                    sum.add(row[source], static_cast<const volatile f64*>(matrix)[target * N + source], source);
            }
            // An edge that is absent adds +0.0, so the sources settle whether a zero is true.
            const u32 sources = sources_of(direction, target);
            ahead[target] = RING == SCALED && !(alive & sources) ? zero() : sum.value();
            if (target < graph.emitting) note(target, __popc(sources & ((1u << sum.which) - 1)));
        }
    }

    // Expected uses of the edges, summed over a piece. They are kept in registers, except in LOG, whose exponentials
    // need those. There each thread has a column of shared memory.
    struct Tally {
        f64 registers[N][N];

        __device__ __forceinline__ f64& used(int node, int next) {
            if constexpr (RING == LOG) {
                __shared__ f64 columns[N][N][BLOCK_THREADS];
                return columns[node][next][threadIdx.x];
            } else {
                return registers[node][next];
            }
        }

        __device__ __forceinline__ void start() {
#pragma unroll
            for (int edge = 0; edge < N * N; ++edge) used(edge / N, edge % N) = 0;
        }

        // `before` is the forward row of `step`, and `team.row * inverse` the backward row of the step after.
        __device__ __forceinline__ void add(ThreadTeam& team, Array<f64> scratch, int step, int, f64 inverse, f64*) {
#pragma unroll(RING == LOG ? 1 : N)
            for (int node = 0; node < N; ++node) {
                if (node >= team.graph.emitting) continue;
                const f64 before = times(scratch[team.cell(0, TALLY_STEPS + step, node)], inverse);
#pragma unroll
                for (int next = 0; next < N; ++next) {
                    if (RING == SCALED)
                        used(node, next) = fma(before, team.row[next], used(node, next));
                    else
                        used(node, next) += exp(before + team.row[next] + team.weight_back(node, next));
                }
            }
        }

        __device__ __forceinline__ void finish(ThreadTeam& team, f64* counts) {
#pragma unroll
            for (int node = 0; node < N; ++node) {
                if (node >= team.graph.emitting) continue;
                f64* count = counts + team.graph.firsts[node];
#pragma unroll
                for (int next = 0; next < N; ++next) {
                    if (!(team.sources_of(-1, node) >> next & 1)) continue;
                    atomicAdd(count, used(node, next) * (RING == SCALED ? team.weight_back(node, next) : 1.0));
                    count += WARP;
                }
            }
        }
    };

    __device__ __forceinline__ f64 weight_back(int node, int next) const {
        return static_cast<const volatile f64*>(matrices)[node * N + next];
    }
};

struct WarpTeam {
    const Graph& graph;
    const i64 slot = thread_id() / WARP, slots;
    f64 *row, *ahead;

    __device__ __forceinline__ WarpTeam(const Graph& graph, i64 slots) : graph(graph), slots(slots) {
        row = dynamic_shared<f64>() + warp_id() * (graph.nodes() + graph.emitting);
        ahead = row + graph.nodes();
    }

    __device__ __forceinline__ bool leads() const { return lane_id() == 0; }
    __device__ __forceinline__ void meet() const { __syncwarp(); }
    __device__ __forceinline__ f64 largest(f64 value) const { return warp_max(value); }
    __device__ __forceinline__ f64 total(f64 value) const { return warp_sum(value); }
    __device__ __forceinline__ i64 cell(i64 size, i64 step, int node) const {
        return slot * size + step * graph.nodes() + node;
    }

    template <typename Work>
    __device__ __forceinline__ void each_state(Work work) const {
        for (int state = lane_id(); state < graph.emitting; state += WARP) work(state);
    }
    template <typename Work>
    __device__ __forceinline__ void each_node(Work work) const {
        for (int node = lane_id(); node < graph.nodes(); node += WARP) work(node);
    }

    template <bool HOLD, typename Note>
    __device__ __forceinline__ void advance(int direction, Note note) {
        const int side = graph.side(direction);
        __syncwarp();
        for (int first = graph.emitting; first < graph.nodes(); first += WARP) pass_silent(side, first, note);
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
            ahead[state] = sum.value();
            note(state, sum.which);
        });
        __syncwarp();
    }

    // The silent nodes from `first` on, one to a lane. Edges from earlier nodes are summed side by side, and then
    // each lane in turn hands its value on, in registers. A lane holds its next edge ready.
    template <typename Note>
    __device__ __forceinline__ void pass_silent(int side, int first, Note note) {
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
        if (mine) row[node] = sum.value(), note(node, sum.which);
        __syncwarp();
    }

    // Expected uses of the edges. The backward rows of TALLY_STEPS steps are kept, and then counted at once.
    struct Tally {
        __device__ __forceinline__ void start() {}

        __device__ __forceinline__ void add(
            WarpTeam& team, Array<f64> scratch, int step, int steps, f64 inverse, f64* counts) {
            const Graph& graph = team.graph;
            const i64 size = scratch.shape[0] / team.slots;
            team.each_node([&](int node) {
                scratch[team.cell(size, step % TALLY_STEPS, node)] = times(team.row[node], inverse);
            });
            __syncwarp();
            if (step % TALLY_STEPS) return;
            const int kept = min(TALLY_STEPS, steps - step), nodes = graph.nodes();
            team.each_node([&](int node) {
                const int mirrored = node < graph.emitting ? node : nodes - 1 + graph.emitting - node;
                f64 before[TALLY_STEPS];
#pragma unroll
                for (int i = 0; i < TALLY_STEPS; ++i)
                    before[i] = i < kept ? scratch[team.cell(size, TALLY_STEPS + step + i, mirrored)] : zero();
                for (int rank = 0, edge = graph.firsts[node]; rank < graph.degrees[node]; ++rank, edge += WARP) {
                    const f64 weight = graph.weights[edge], *after = &scratch[team.cell(size, 0, graph.sources[edge])];
                    f64 used = 0;
#pragma unroll
                    for (int i = 0; i < TALLY_STEPS; ++i) {
                        if (i >= kept) continue;
                        const f64 later = after[i * nodes];
                        used += RING == SCALED ? before[i] * later : exp(before[i] + later + weight);
                    }
                    atomicAdd(counts + edge, RING == SCALED ? used * weight : used);
                }
            });
            __syncwarp();
        }

        __device__ __forceinline__ void finish(WarpTeam&, f64*) {}
    };
};

template <int N>
struct TeamOf { using Type = ThreadTeam<N>; };
template <>
struct TeamOf<0> { using Type = WarpTeam; };
using Team = TeamOf<STATES>::Type;
