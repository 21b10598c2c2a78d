// The layouts for any number of nodes, whose rows are in shared memory, as cells x chunks. A team's members own its
// nodes in rotation. In `predict` the warp works on all its chunks together, so that they share each load of a weight.
#pragma once
#include "hmm_team.cuh"

// The values of N neighbouring chunks, which are moved in one access.
template <int N>
struct alignas(8 * N) Neighbours {
    f64 at[N];
};

// A lane's part of the matrix product: TILE targets, which lie GROUPS apart, for up to TILE chunks, which are two pairs
// half a row apart. So no two lanes meet in a bank of shared memory, and a load serves four sums.
constexpr int PAIR = CHUNKS < TILE ? 1 : 2, PAIRS = PAIR, ROW_PAIRS = CHUNKS / PAIR;
constexpr int LANES_ACROSS = ROW_PAIRS / PAIRS, GROUPS = WARP / LANES_ACROSS;
using Pair = Neighbours<PAIR>;

struct Tile {
    static_assert(TILE == 4, "a source's weights are two loads");
    const double2*& weights;  // Those of the next source.
    const Pair* values;
    Sum sums[TILE][PAIRS][PAIR];

    template <int COUNT, bool FIRST = false>
    __device__ __forceinline__ void add_sources() {
#pragma unroll
        for (int source = 0; source < COUNT; ++source, weights += 2 * GROUPS, values += ROW_PAIRS) {
            const double2 front = __ldg(weights), back = __ldg(weights + GROUPS);
            const f64 weight[TILE] = {front.x, front.y, back.x, back.y};
#pragma unroll
            for (int pair = 0; pair < PAIRS; ++pair) {
                const Pair both = values[pair * LANES_ACROSS];
#pragma unroll
                for (int i = 0; i < TILE * PAIR; ++i) {
                    Sum& sum = sums[i / PAIR][pair][i % PAIR];
                    if (FIRST) sum = Sum(both.at[i % PAIR], weight[i / PAIR]);
                    else sum.add(both.at[i % PAIR], weight[i / PAIR]);
                }
            }
        }
    }

    __device__ __forceinline__ void store(Pair* out) const {
#pragma unroll
        for (int i = 0; i < TILE * PAIRS; ++i) {
            Pair both;
#pragma unroll
            for (int j = 0; j < PAIR; ++j) both.at[j] = sums[i / PAIRS][i % PAIRS][j].value();
            out[i / PAIRS * GROUPS * ROW_PAIRS + i % PAIRS * LANES_ACROSS] = both;
        }
    }
};

struct SharedTeam : TeamLanes {
    const Packed& packed;
    f64* const cells = dynamic_shared<f64>();
    const Column row{cells + chunk}, predicted{cells + graph.nodes() * CHUNKS + chunk};

    __device__ __forceinline__ SharedTeam(const Edges& graph, const Packed& packed) : TeamLanes{graph}, packed(packed) {
#pragma unroll 1
        for (int i = threadIdx.x; i < packed.cells * CHUNKS; i += WARP) cells[i] = zero();
        __syncwarp();
    }

    template <int UNROLL, typename Visit>
    __device__ __forceinline__ void each_below(int count, Visit visit) const {
#pragma unroll(SEMIRING == LOG ? 1 : UNROLL)
        for (int node = member; node < count; node += TEAM_LANES) visit(node);
    }
    template <int UNROLL = 4, typename Visit>
    __device__ __forceinline__ void each_state(Visit visit) const { each_below<UNROLL>(graph.emitting(), visit); }
    template <typename Visit>
    __device__ __forceinline__ void each_node(Visit visit) const { each_below<4>(graph.nodes(), visit); }

    // The sum over a node's edges from the list, or over a member's share of them.
    template <bool SHARED>
    __device__ __forceinline__ Sum sum_into(int direction, int node, Column values) const {
        Sum sum;
        const int last = graph.last(direction, node);
#pragma unroll(SEMIRING == LOG ? 1 : 4)
        for (int edge = graph.first(direction, node) + SHARED * member; edge < last; edge += SHARED ? TEAM_LANES : 1)
            sum.add(values[graph.sources[edge]], graph.weights[edge], edge);
        return sum;
    }

    __device__ __forceinline__ void predict(int direction) {
        __syncwarp();
        if constexpr (TAPE) {
            play_tape(packed(direction));
        } else {
            predict_silent(direction);
            if constexpr (SEMIRING != LOG) multiply(packed(direction));
            __syncwarp();
            if (SEMIRING == LOG || (SEMIRING == SCALED && packed.has_absent)) sum_from_lists(direction);
        }
    }

    // In a slice of the tape, each lane makes one cell of every chunk from three others. gpukern/hmm/plain/tape.py
    // has the format. The next slice is fetched meanwhile, and so the tape ends with a spare one.
    __device__ __forceinline__ void play_tape(Array<const f64> tape) {
        using Cell = Neighbours<CHUNKS>;
        auto cell = [&](u32 place) -> Cell& {
            return *reinterpret_cast<Cell*>(reinterpret_cast<u8*>(cells) + place * (CHUNKS == 1 ? 8 : 1));
        };
        const double2* next = reinterpret_cast<const double2*>(tape.data) + threadIdx.x;
        double2 front = __ldg(next), back = __ldg(next + WARP);
        const int slices = int(tape.shape[0]) / (4 * WARP) - 1;
#pragma unroll 1
        for (int rounds = slices / TAPE_ROUND; rounds; --rounds, next += TAPE_ROUND * 2 * WARP) {
#pragma unroll
            for (int slice = 1; slice <= TAPE_ROUND; ++slice) {
                const f64 weights[3] = {front.x, front.y, back.x};
                const u32 low = __double2loint(back.y), high = __double2hiint(back.y);
                front = __ldg(next + 2 * slice * WARP), back = __ldg(next + (2 * slice + 1) * WARP);
                const Cell terms[3] = {cell(low & 0xffff), cell(low >> 16), cell(high & 0xffff)};
                Cell made;
#pragma unroll
                for (int i = 0; i < CHUNKS; ++i) {
                    Sum sum(terms[0].at[i], weights[0]);
                    sum.add(terms[1].at[i], weights[1]), sum.add(terms[2].at[i], weights[2]);
                    made.at[i] = sum.value();
                }
                cell(high >> 16) = made;
                __syncwarp();
            }
        }
    }

    __device__ __forceinline__ void predict_silent(int direction) {
#pragma unroll 1
        for (int node = graph.emitting(); node < graph.nodes(); ++node) {
            const f64 sum = joined(sum_into<true>(direction, node, row));
            if (leads()) row[node] = sum;
            __syncwarp();
        }
    }

    // The matrix times the rows, in passes over TILE x GROUPS targets.
    __device__ __forceinline__ void multiply(Array<const f64> matrix) {
        const int group = threadIdx.x / LANES_ACROSS, others = graph.nodes() - 1;
        const double2* weights = reinterpret_cast<const double2*>(matrix.data) + group;
        Pair* const first_row = reinterpret_cast<Pair*>(cells) + threadIdx.x % LANES_ACROSS;
        Pair* out = first_row + (graph.nodes() + group) * ROW_PAIRS;  // `predicted` has room for whole passes.
#pragma unroll 1
        for (int left = graph.emitting(); left > 0; left -= TILE * GROUPS, out += TILE * GROUPS * ROW_PAIRS) {
            Tile tile{weights, first_row};
            tile.add_sources<1, true>();
#pragma unroll 1
            for (int eights = others / 8; eights; --eights) tile.add_sources<8>();
            if (others & 4) tile.add_sources<4>();
            if (others & 2) tile.add_sources<2>();
            if (others & 1) tile.add_sources<1>();
            tile.store(out);
        }
    }

    // In LOG the lists give every sum. In SCALED an absent edge of the matrix has added +0.0, which hides a true zero.
    __device__ __forceinline__ void sum_from_lists(int direction) {
        u32 least = SEMIRING == LOG ? 0 : ~0u;
        each_state([&](int node) { least = min(least, high_word(predicted[node])); });
#pragma unroll 1
        for (int node = member; node < graph.emitting() && !least; node += TEAM_LANES)
            if (SEMIRING == LOG || !high_word(predicted[node]))
                predicted[node] = sum_into<false>(direction, node, row).value();
        __syncwarp();
    }

    // The backward rows of some steps are kept, so that each edge takes one atomic add for all of them.
    struct XiSums {
        static constexpr int STEPS = XI_STEPS / 2;  // The alphas of more would not fit the registers.

        __device__ __forceinline__ void add(
            SharedTeam& team, KeptRows kept, int step, int steps, f64 inverse, f64* counts, bool per_chunk) {
            const Edges& graph = team.graph;
            team.each_node([&](int node) { kept[step % STEPS][node] = times(team.row[node], inverse); });
            if (step % STEPS) return;
            __syncwarp();
            const int count = min(STEPS, steps - step);
            const u32 peers = u32((1ull << CHUNKS) - 1) << team.member * CHUNKS;  // The lanes with the same nodes.
#pragma unroll 1
            for (int node = team.member; node < graph.nodes(); node += TEAM_LANES) {
                f64 alpha[STEPS];
#pragma unroll
                for (int i = 0; i < STEPS; ++i)
                    alpha[i] = i < count ? kept[XI_STEPS + step + i][graph.mirrored(node)] : zero();
#pragma unroll 1
                for (int edge = graph.first(BACKWARD, node), last = graph.last(BACKWARD, node); edge < last; ++edge) {
                    const f64 weight = graph.weights[edge], *betas = &kept[0][graph.sources[edge]];
                    f64 sum = 0;
#pragma unroll
                    for (int i = 0; i < STEPS; ++i) {
                        const f64 beta = i < count ? betas[i * kept.stride] : zero();
                        sum += SEMIRING == SCALED ? alpha[i] * beta : exp(alpha[i] + beta + weight);
                    }
#pragma unroll
                    for (int flip = 1; flip < CHUNKS; flip *= 2)
                        if (!per_chunk) sum += __shfl_xor_sync(peers, sum, flip);
                    if (sum > 0 && (per_chunk || team.chunk == 0))
                        atomicAdd(counts + edge, SEMIRING == SCALED ? sum * weight : sum);
                }
            }
            __syncwarp();
        }

        __device__ __forceinline__ void finish(SharedTeam&, f64*) {}
    };

    // The rows themselves are kept. The traceback then looks for the best edge into one node a step, and not into all.
    struct Trail {
        SharedTeam& team;
        Array<f64> scratch;
        const KeptRows kept{team, scratch};

        __device__ __forceinline__ void predict(int step) {
            team.predict(FORWARD);
            team.each_node([&](int node) { kept[step][node] = team.row[node]; });
        }

        __device__ __forceinline__ Edge best_edge(int step, int node) const {
            const int edge = team.first_best(team.sum_into<true>(FORWARD, node, kept[step]));
            return {edge, team.graph.sources[edge]};
        }
    };
};
