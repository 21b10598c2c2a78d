// One pass of the transform of a table of windows (gpukern/strings/operator/transform.py), in place.
//
// The table is [outer, rows, inner], where the rows are the axes of this pass. A block owns all rows of WIDTH columns
// in shared memory, and a thread one line of entries along one axis at a time.
#include "common.cuh"

constexpr int PITCH = WIDTH + 1;  // Odd, so that going down a column spreads over the banks too.

struct Pass {
    i32 rows;
    i64 inner;
    i32 width, steps;
};

struct Scaling {
    Array<const f64> eigenvalues;
    Array<const i32> rows, columns;
};

// Going back leaves the tile `rows` times too large, since a division for each line would be slow.
template <int STEP, int KNOWN_SIZE>
__device__ __forceinline__ void along_axes(f64* tile, int rows, int any_size) {
    const int size = KNOWN_SIZE ? KNOWN_SIZE : any_size;
    for (int stride = 1; stride < rows; stride *= size) {
        for (int line = threadIdx.x / WIDTH; line < rows / size; line += THREADS / WIDTH) {
            const int within = KNOWN_SIZE ? line & (stride - 1) : line % stride, step = stride * PITCH;
            f64* entries = tile + ((line - within) * size + within) * PITCH + threadIdx.x % WIDTH;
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
    i64 items, i32 size, Pass axes, Scaling scaling, Array<f64> table) {
    const int rows = axes.rows, steps = axes.steps;
    const u32 first_column = blockIdx.x * WIDTH, inner = axes.inner;
    const int lanes = min(u32(WIDTH), u32(table.shape[0]) / rows - first_column);
    __shared__ u32 base_of[WIDTH];
    if (int(threadIdx.x) < lanes) {
        const u32 column = first_column + threadIdx.x;
        base_of[threadIdx.x] = column / inner * rows * inner + column % inner;
    }
    __syncthreads();

    // Neighbouring threads take neighbouring addresses: along a row, or down a column in the innermost pass.
    f64* tile = dynamic_shared<f64>();
    const auto for_each_entry = [&](auto visit) {
#pragma unroll 4
        for (int i = threadIdx.x; i < rows * WIDTH; i += THREADS) {
            const int row = inner == 1 ? i % rows : i / WIDTH, lane = inner == 1 ? i / rows : i % WIDTH;
            if (lane < lanes) visit(tile[row * PITCH + lane], base_of[lane] + row * inner, row, lane);
        }
        __syncthreads();
    };
    for_each_entry([&](f64& entry, u32 place, int, int) { entry = table[place]; });
    if (steps & FORWARD) size == 4 ? along_axes<FORWARD, 4>(tile, rows, 4) : along_axes<FORWARD, 0>(tile, rows, size);
    if (steps & SCALE)
        for_each_entry([&](f64& entry, u32, int row, int lane) {
            entry *= scaling.eigenvalues[scaling.rows[row] + scaling.columns[first_column + lane]];
        });
    if (steps & BACK) size == 4 ? along_axes<BACK, 4>(tile, rows, 4) : along_axes<BACK, 0>(tile, rows, size);
    for_each_entry([&](f64& entry, u32 place, int, int) { table[place] = steps & BACK ? entry / rows : entry; });
}
