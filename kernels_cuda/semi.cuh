// What the semi-Markov CUDA kernels share. A block is a slot, and runs one chunk at a time (hmm/semi/chunks.py).
// Each state has a group of lanes, which all hold its running values in registers and share out its durations.
#pragma once

struct Schedule {
    Array<const i64, 2> chunks;
    i32 slots;
    Array<const i64> scratch_offsets;
    i64 scratch_sites;
    Array<f64, 3> boundaries;
    Array<f64> log_probs;
};

struct Chunk {
    i64 run_from, keep_from, keep_to, run_to, left, right, record;
    bool opens;

    __device__ explicit Chunk(const i64* row)
        : run_from(row[RUN_FROM]), keep_from(row[KEEP_FROM]), keep_to(row[KEEP_TO]), run_to(row[RUN_TO]),
          left(row[LEFT]), right(row[RIGHT]), record(row[RECORD]), opens(row[OPENS]) {}

    // This chunk's copy of the boundary just before `site`, if there is one.
    __device__ f64* copy_at(const Schedule& schedule, i64 site, int direction) const {
        if (site == keep_to && right >= 0) return &schedule.boundaries(right, direction, 0);
        if (site == keep_from && left >= 0) return &schedule.boundaries(left, direction, 0);
        return nullptr;
    }
};

// A thread's place. Groups past the last state are not active: they only take part in the barriers and shuffles.
struct Group {
    int lanes, lane, state;
    bool active, leads;

    __device__ explicit Group(int states) {
        lanes = blockDim.x >> (32 - __clz(states - 1));
        lane = threadIdx.x % lanes;
        active = int(threadIdx.x) / lanes < states;
        state = active ? threadIdx.x / lanes : 0;
        leads = active && lane == 0;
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
