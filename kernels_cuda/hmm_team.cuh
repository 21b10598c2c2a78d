// What the layouts share. gpukern/hmm/plain/layouts.py describes them, and chooses among them.
//
// A block is one warp, and runs CHUNKS chunks in step. The lanes that run one chunk are its team, and share out its
// nodes. The CUDA kernels are written once, over a `Team` that adds these to `TeamLanes`:
//
//   row, predicted          the recurrence's two rows, indexed by node
//   each_state, each_node   call a function on the emitting nodes, or on all nodes, that this lane owns
//   predict                 makes `predicted` from `row`. The whole warp calls it, so a chunk that has ended runs on
//                           with its last row, which changes nothing
//   XiSums                  sums xi, the posterior of each edge, over a chunk
//   Trail                   keeps what Viterbi's traceback needs of each step
#pragma once
#include "hmm_arguments.cuh"
#include "hmm_semirings.cuh"

constexpr int TEAM_LANES = WARP / CHUNKS;

// One chunk's part of an array of nodes x chunks. A warp's accesses to such an array are contiguous.
struct Column {
    f64* top;
    __device__ __forceinline__ f64& operator[](int node) const { return top[node * CHUNKS]; }
};

// An edge of the model's graph, and where it comes from.
struct Edge {
    int index, source;
};

struct TeamLanes {
    const Edges& graph;
    const int chunk = threadIdx.x % CHUNKS, member = TEAM_LANES == 1 ? 0 : threadIdx.x / CHUNKS;
    const u32 mask = u32(ALL_LANES / ((1ull << CHUNKS) - 1)) << chunk;

    __device__ __forceinline__ bool leads() const { return member == 0; }

    // Each member calls these, and each gets the result.
    template <typename T, typename Combine>
    __device__ __forceinline__ T combined(T value, Combine combine) const {
#pragma unroll
        for (int step = CHUNKS; step < WARP; step *= 2) value = combine(value, __shfl_xor_sync(mask, value, step));
        return value;
    }
    __device__ __forceinline__ f64 largest(f64 value) const {
        return combined(value, [](f64 a, f64 b) { return larger(a, b); });
    }
    template <typename Integer>
    __device__ __forceinline__ Integer least(Integer value) const {
        return combined(value, [](Integer a, Integer b) { return min(a, b); });
    }
    __device__ __forceinline__ f64 total(f64 value) const {
        return combined(value, [](f64 a, f64 b) { return a + b; });
    }

    // The sum, in the semiring, of the members' sums.
    __device__ __forceinline__ f64 joined(Sum own) const {
        if (TEAM_LANES == 1) return own.value();
        const f64 top = SEMIRING == SCALED ? total(own.top) : largest(own.top);
        return SEMIRING != LOG || !(top > zero()) ? top : top + log(total(own.ratios * exp(own.top - top)));
    }

    // In MAX, the first index that has the team's largest term.
    __device__ __forceinline__ int first_best(Sum own) const {
        return least(own.top == largest(own.top) ? own.argmax : 0x7fffffff);
    }
};

// A warp's share of the scratch, as steps x nodes x chunks.
struct KeptRows {
    f64* top;
    int stride;
    [[maybe_unused]] i64 size;

    __device__ __forceinline__ KeptRows(const TeamLanes& team, Array<f64> scratch)
        : stride(team.graph.nodes() * CHUNKS), size(scratch.shape[0] / gridDim.x) {
        top = &scratch[blockIdx.x * size] + team.chunk;
    }

    __device__ __forceinline__ Column operator[](int step) const {
        EXPECT(step >= 0 && i64(step + 1) * stride <= size);
        return {top + i64(step) * stride};
    }
};
