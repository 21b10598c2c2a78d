// Turns a tile of sums into values, and writes them and their mirror image.
//
// A block owns a 64 × 64 square. It passes through shared memory, so that both writes are coalesced.
// Row i of `sums` is valid up to column i + diagonal. A target without rows is not written.
#include "common.cuh"

constexpr int SIDE = 64, THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) tile_store(
    i64 items, Array<const Sum, 2> sums, f64 unit, Array<const f64> row_norms, Array<const f64> column_norms,
    i64 diagonal, Array<Value, 2> straight, Array<Value, 2> mirrored) {
    __shared__ Value square[SIDE][SIDE + 1];
    const i64 across = ceil_div(sums.shape[1], i64(SIDE));
    const i64 top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
    const auto valid = [&](i64 i, i64 j) { return i < sums.shape[0] && j < sums.shape[1] && j <= i + diagonal; };

#pragma unroll 4
    for (int at = threadIdx.x; at < SIDE * SIDE; at += THREADS) {
        const i64 i = top + at / SIDE, j = left + at % SIDE;
        if (!valid(i, j)) continue;
        const Sum sum = sums(i, j);
        Value value = Value(sum);
        if (row_norms.shape[0]) value = Value(sum * unit / sqrt(row_norms[i] * column_norms[j]));
        else if (unit != 1) value = Value(sum * unit);
        square[at / SIDE][at % SIDE] = value;
        if (straight.shape[0]) straight(i, j) = value;
    }
    if (mirrored.shape[0] == 0) return;
    __syncthreads();
#pragma unroll 4
    for (int at = threadIdx.x; at < SIDE * SIDE; at += THREADS) {
        const i64 i = top + at % SIDE, j = left + at / SIDE;
        if (valid(i, j)) mirrored(j, i) = square[at % SIDE][at / SIDE];
    }
}
