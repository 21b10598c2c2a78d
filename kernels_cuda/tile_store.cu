// Turns a tile of sums into values, and writes them and their mirror image.
//
// A block owns a square of SIDE × SIDE. It passes through shared memory, so that both writes are coalesced.
#include "formula.cuh"

// Row i of `sums` is valid up to column i + diagonal. Either target may be absent.
struct Store {
    Array<const Sum, 2> sums;
    Formula formula;
    i64 diagonal;
    Array<Value, 2> straight, mirrored;
};

extern "C" __global__ void __launch_bounds__(THREADS) tile_store(i64 items, Store store) {
    __shared__ Value square[SIDE][SIDE + 1];
    const i64 height = store.sums.shape[0], width = store.sums.shape[1], across = ceil_div(width, i64(SIDE));
    const i64 top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
    const f64 gamma = Value(0.5) ? store.formula.gamma : 0;  // Integers never have one.
    const auto valid = [&](i64 i, i64 j) { return i < height && j < width && j <= i + store.diagonal; };

#pragma unroll 4
    for (int at = threadIdx.x; at < SIDE * SIDE; at += THREADS) {
        const i64 i = top + at / SIDE, j = left + at % SIDE;
        if (!valid(i, j)) continue;
        const Sum sum = store.sums(i, j);
        const Value value = gamma ? Value(rbf(gamma, value_of<f64>(store.formula, sum, i, j)))
                                  : value_of(store.formula, sum, i, j);
        square[at / SIDE][at % SIDE] = value;
        if (store.straight) store.straight(i, j) = value;
    }
    if (!store.mirrored) return;
    __syncthreads();
#pragma unroll 4
    for (int at = threadIdx.x; at < SIDE * SIDE; at += THREADS) {
        const i64 i = top + at % SIDE, j = left + at / SIDE;
        if (valid(i, j)) store.mirrored(j, i) = square[at % SIDE][at / SIDE];
    }
}
