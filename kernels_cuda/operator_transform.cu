// One pass of the transform of a table of windows (gpukern/strings/operator/transform.py), in place.
//
// The table is [outer, rows, inner], where the rows are the axes of this pass. A block owns all rows of LANES columns
// in shared memory, and a thread one line of entries along one axis at a time. `counts` may be the table's memory.
#include "common.cuh"

constexpr int PITCH = LANES + 1;  // Odd, so that going down a column spreads over the banks too.

struct Pass {
    Array<const u8> degrees;
    i64 inner;
    i32 steps;
};

template <int STEP, int KNOWN_SIZE>
__device__ __forceinline__ void along_axes(f64* tile, int rows, int any_size) {
    const int size = KNOWN_SIZE ? KNOWN_SIZE : any_size;
    for (int stride = 1; stride < rows; stride *= size) {
        for (int line = threadIdx.x / LANES; line < rows / size; line += THREADS / LANES) {
            const int within = KNOWN_SIZE ? line & (stride - 1) : line % stride, step = stride * PITCH;
            f64* entries = tile + ((line - within) * size + within) * PITCH + threadIdx.x % LANES;
            const f64 head = entries[0];
            f64 rest = entries[step];
            for (int letter = 2; letter < size; ++letter) rest += entries[letter * step];
            const f64 new_head = STEP == FORWARD ? head + rest : head - rest;
            for (int letter = 1; letter < size; ++letter) {
                f64& entry = entries[letter * step];
                entry = STEP == FORWARD ? entry - head : fma(entry, f64(size), new_head);
            }
            entries[0] = new_head;
        }
        __syncthreads();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) operator_transform(
    i64 items, Array<const i64, 2> counts, f64 unit, i32 size, Pass axes, Array<const f64> factors, Array<f64> table) {
    const int rows = axes.degrees.shape[0], steps = axes.steps;
    const u32 first_column = blockIdx.x * LANES, width = axes.inner;
    const int lanes = min(u32(LANES), u32(table.shape[0]) / rows - first_column);
    __shared__ u32 base_of[LANES];
    __shared__ int degree_of[LANES];
    if (int(threadIdx.x) < lanes) {
        u32 column = first_column + threadIdx.x;
        base_of[threadIdx.x] = column / width * rows * width + column % width;
        int degree = 0;
        for (; column; column /= size) degree += column % size != 0;
        degree_of[threadIdx.x] = degree;
    }
    __syncthreads();

    // Neighbouring threads take neighbouring addresses: along a row, or down a column in the innermost pass.
    f64* tile = dynamic_shared<f64>();
    const auto for_each_entry = [&](auto visit) {
#pragma unroll 4
        for (int i = threadIdx.x; i < rows * LANES; i += THREADS) {
            const int row = width == 1 ? i % rows : i / LANES, lane = width == 1 ? i / rows : i % LANES;
            if (lane < lanes) visit(tile[row * PITCH + lane], base_of[lane] + row * width, row, lane);
        }
        __syncthreads();
    };
    const int copies = steps & READ_COUNTS ? counts.shape[0] : 0;
    for_each_entry([&](f64& entry, u32 place, int, int) {
        i64 count = 0;
        for (int copy = 0; copy < copies; ++copy) count += counts(copy, place);
        entry = copies ? count * unit : table[place];
    });
    if (steps & FORWARD) size == 4 ? along_axes<FORWARD, 4>(tile, rows, 4) : along_axes<FORWARD, 0>(tile, rows, size);
    if (steps & SCALE)
        for_each_entry([&](f64& entry, u32, int i, int lane) { entry *= factors[degree_of[lane] + axes.degrees[i]]; });
    if (steps & BACK) size == 4 ? along_axes<BACK, 4>(tile, rows, 4) : along_axes<BACK, 0>(tile, rows, size);
    for_each_entry([&](f64& entry, u32 place, int, int) { table[place] = steps & BACK ? entry / rows : entry; });
}
