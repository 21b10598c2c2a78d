// What the semi-Markov CUDA kernels share. A block runs one piece of a record at a time (see pieces.py).
// Each state has a group of lanes, which all hold its running values in registers and share out its lengths.
#pragma once

constexpr int MAX_STATES = 128;
constexpr int MAX_THREADS = 256;

enum { RUN_FROM, KEEP_FROM, KEEP_TO, RUN_TO, LEFT_SEAM, RIGHT_SEAM, OPENS, ORIGIN };
enum { FORWARD, BACKWARD };
enum { LENGTH, SURVIVAL };

struct Piece {
    i64 run_from, keep_from, keep_to, run_to, left_seam, right_seam, origin;
    bool opens;

    __device__ Piece(const Array<const i64, 2>& pieces, i64 i)
        : run_from(pieces(i, RUN_FROM)), keep_from(pieces(i, KEEP_FROM)), keep_to(pieces(i, KEEP_TO)),
          run_to(pieces(i, RUN_TO)), left_seam(pieces(i, LEFT_SEAM)), right_seam(pieces(i, RIGHT_SEAM)),
          origin(pieces(i, ORIGIN)), opens(pieces(i, OPENS)) {}

    // This piece's copy of the seam just before `site`, if there is one.
    __device__ f64* seam(const Array<f64, 4>& seams, i64 site, int direction) const {
        if (site == keep_to && right_seam >= 0) return &seams(right_seam, 0, direction, 0);
        if (site == keep_from && left_seam >= 0) return &seams(left_seam, 1, direction, 0);
        return nullptr;
    }
};

// A thread's place. Groups past the last state only take part in the barriers and shuffles.
struct Group {
    int lanes, lane, state;
    bool real, leads;

    __device__ explicit Group(int states) {
        lanes = blockDim.x >> (32 - __clz(states - 1));
        lane = threadIdx.x % lanes;
        real = int(threadIdx.x) / lanes < states;
        state = real ? threadIdx.x / lanes : 0;
        leads = real && lane == 0;
    }

    // The whole warp calls these, and every lane of a group gets its group's result.
    __device__ __forceinline__ f64 sum(f64 value) const {
        for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
        return value;
    }

    template <typename T>
    __device__ __forceinline__ T largest(T value) const {
        for (int step = lanes / 2; step > 0; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
        return value;
    }
};

// The largest of the values that the groups hold. The whole block calls it.
__device__ inline f64 largest_of_states(const Group& group, int states, f64 value) {
    __shared__ f64 values[MAX_STATES];
    if (group.leads) values[group.state] = value;
    __syncthreads();
    f64 top = values[0];
    for (int s = 1; s < states; ++s) top = max(top, values[s]);
    __syncthreads();
    return top;
}
