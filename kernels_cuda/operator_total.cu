// table = the sum of the rows of `counts`, times `unit`. The table may be the memory of the first row.
//
// A block owns ITEM entries.
#include "counts.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) operator_total(
    i64 items, Array<const i64, 2> counts, f64 unit, Array<f64> table) {
    const i64 first = i64(blockIdx.x) * ITEM, end = min(first + ITEM, table.shape[0]);
    for (i64 place = first + threadIdx.x; place < end; place += THREADS) table[place] = count_at(counts, place) * unit;
}
