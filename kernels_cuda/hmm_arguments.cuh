// The arguments that the HMM's three CUDA kernels share. gpukern/hmm/plain/arguments.py describes their fields.
// Each is at most 128 bytes. NVRTC reads a larger one through its address, and then hoists less out of loops.
#pragma once
#include "common.cuh"

struct Edges {
    Array<const i32> firsts, degrees, sources;
    Array<const f64> weights;
    i64 n_emitting;

    __device__ __forceinline__ int emitting() const { return int(n_emitting); }
    __device__ __forceinline__ int nodes() const { return int(firsts.shape[0] / 2); }
    // Where the nodes of a direction begin in `firsts` and `degrees`.
    __device__ __forceinline__ int side(int direction) const { return direction == FORWARD ? nodes() : 0; }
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

struct Chunk {
    i64 id, begin, entry, exit;
    int length;

    __device__ __forceinline__ Chunk(const Work& work, i64 turn)
        : id(work.schedule[turn]), begin(work.chunks(id, BEGIN)), entry(work.chunks(id, ENTRY)),
          exit(work.chunks(id, EXIT)), length(int(work.chunks(id, LENGTH))) {}
};

// Finds a position's emissions. Each thread walks its own chunk, so it reads a whole word of observations and keeps it.
struct EmissionReader : Emissions {
    i64 held = -1;
    u64 word = 0;

    __device__ __forceinline__ const f64* row(int observation) const { return &table(observation, 0); }

    __device__ __forceinline__ int observe(i64 place) {
        if (!observations) return int(place - origin);
        EXPECT(0 <= place && place < observations.shape[0] && u64(observations.data) % 8 == 0);
        const i64 width = observations.shape[1], byte = place * width, size = observations.shape[0] * width;
        if (byte >> 3 != held) {
            held = byte >> 3;
            if ((byte | 7) < size) {
                word = __ldg(reinterpret_cast<const u64*>(observations.data) + held);
            } else {
                word = 0;
                for (i64 at = 8 * held; at < size; ++at) word |= u64(observations.data[at]) << 8 * (at & 7);
            }
        }
        const u32 low = u32(word >> 8 * (byte & 7));
        return width == 1 ? low & 255 : low;
    }
};

// A path has one or two bytes for each position.
__device__ __forceinline__ void write_state(Array<u8, 2> paths, i64 place, int state) {
    paths(place, 0) = u8(state);
    if (paths.shape[1] > 1) paths(place, 1) = u8(state >> 8);
}
