// The arguments that the HMM's three CUDA kernels share. gpukern/hmm/plain/arguments.py describes their fields.
// Each is at most 128 bytes. NVRTC reads a larger one through its address, and then hoists less out of loops.
#pragma once
#include "common.cuh"

struct Edges {
    Array<const i32> firsts, degrees, sources;
    Array<const f64> weights;
    i64 n_emitting;

    __device__ __forceinline__ int emitting() const { return int(n_emitting); }
    __device__ __forceinline__ int nodes() const { return int(firsts.shape[0]) >> 1; }
    __device__ __forceinline__ bool has_silent() const { return nodes() > emitting(); }
    // The edges into a node are those from `first` up to `last`.
    __device__ __forceinline__ int first(int direction, int node) const {
        return firsts[direction == FORWARD ? nodes() + node : node];
    }
    __device__ __forceinline__ int last(int direction, int node) const {
        return first(direction, node) + degrees[direction == FORWARD ? nodes() + node : node];
    }
    // A node's number in the other direction's graph, which has its silent nodes in the opposite order.
    __device__ __forceinline__ int mirrored(int node) const {
        return node < emitting() ? node : nodes() - 1 + emitting() - node;
    }
};

struct Packed {
    Array<const f64> forward, backward;
    i64 cells;
    bool has_absent;

    __device__ __forceinline__ Array<const f64> operator()(int direction) const {
        return direction == FORWARD ? forward : backward;
    }
};

struct Numbering {
    Array<const i32> node_states, state_nodes;
};

struct Emissions {
    Array<const u8, 2> observations;
    Array<const f64, 2> table;
    i64 origin;
};

struct Work {
    Array<const i64, 2> chunks;
    Array<const i64> schedule;
    i64 first_turn, last_turn, slots;
};

struct Values {
    Array<f64, 2> vectors;
    Array<const f64> closing;
    Array<f64> scores;
};

// The chunk of a turn. Past the last turn it has the length 0.
struct Chunk {
    i64 id, begin, entry, exit;
    int length;

    __device__ __forceinline__ Chunk(const Work& work, i64 turn)
        : id(work.schedule[min(turn, work.last_turn - 1)]), begin(work.chunks(BEGIN, id)),
          entry(work.chunks(ENTRY, id)), exit(work.chunks(EXIT, id)),
          length(turn < work.last_turn ? int(work.chunks(LENGTH, id)) : 0) {}
};

// Gives the rows of emissions of the positions from `first` on, in one direction. A warp's chunks lie far apart, so
// each thread keeps eight bytes of its observations, and all threads fetch their next ones at the same step.
// Without observations `word` is the row's number, which counts on.
struct EmissionReader {
    const Emissions& emissions;
    const int direction, bits = 8 * int(emissions.observations.shape[1]), count_on = bits ? 0 : direction;
    const u32 mask = bits == 8 ? 255u : ~0u, row_bytes = 8 * u32(emissions.table.stride[0]);
    i64 at;    // The first byte of the next word.
    u64 word;  // The observations that are left, with the next in its low bits.
    int bits_left = bits ? 0 : 64;

    __device__ __forceinline__ EmissionReader(const Emissions& emissions, i64 first, int direction)
        : emissions(emissions), direction(direction),
          at(direction == FORWARD ? first * (bits / 8) : (first + 1) * (bits / 8) - 8),
          word(first - emissions.origin) {}

    // The number of the next row. Outside the chunk it means nothing.
    __device__ __forceinline__ u32 next() {
        if (!bits_left) fetch();
        const u32 observation = u32(word) & mask;
        word = (word >> bits) + count_on, bits_left -= bits;
        return observation;
    }

    __device__ __forceinline__ const f64* row(u32 observation) const {
        EXPECT(observation < emissions.table.shape[0]);
        return (const f64*)((const u8*)emissions.table.data + u64(observation) * row_bytes);
    }

    __device__ __forceinline__ void fetch() {
        const u8* bytes = emissions.observations.data;
        const i64 size = emissions.observations.shape[0] * emissions.observations.shape[1];
        if (8 <= at && at + 16 <= size) {
            const int skipped = 8 * int(u64(bytes + at) & 7);
            const u64* aligned = (const u64*)(bytes + at - skipped / 8);
            word = __ldg(aligned) >> skipped | __ldg(aligned + 1) << 1 << (63 - skipped);
        } else {
#pragma unroll 1
            for (i64 byte = at + 7; byte >= at; --byte) word = word << 8 | (0 <= byte && byte < size ? bytes[byte] : 0);
        }
        if (direction == BACKWARD) {
            const u32 order = bits == 8 ? 0x0123 : 0x3210;
            word = u64(__byte_perm(u32(word), 0, order)) << 32 | __byte_perm(u32(word >> 32), 0, order);
        }
        at += 8 * direction, bits_left = 64;
    }
};

// A path has one or two bytes for each position.
__device__ __forceinline__ void write_state(Array<u8, 2> paths, i64 place, int state) {
    paths(place, 0) = u8(state);
    if (paths.shape[1] > 1) paths(place, 1) = u8(state >> 8);
}
