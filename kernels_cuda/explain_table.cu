// Letter sums from a table of all possible windows (gpukern/learn/explaining/tables.py).
//
// A thread owns a letter of the span. The time goes to the table's random reads. Each brings a whole row, which is at
// most one 32-byte sector, and those for one new letter do not depend on each other.
#include "explain.cuh"

struct alignas(COLUMNS == 1 ? 8 : 16) Row {
    f64 values[COLUMNS];
};
constexpr int SECOND = COLUMNS == 4 ? 2 : 0;  // Where the pair of columns for letters that differ begins.

extern "C" __global__ void __launch_bounds__(THREADS) explain_table(
    i64 items, Array<const u8> codes, Covering windows, Array<const i64> steps, Array<const f64, 2> table,
    Array<f64, 2> sums) {
    const i64 p = thread_id();
    if (p >= items) return;
    const int size = sums.shape[1], window = steps.shape[0], code = codes[p], digit = code < size ? code : 0;
    f64 excess = 0, differing_excess = 0;
    for (int x = 0; x < size; ++x) {
        Row total = {};
#pragma unroll 4
        for (int i = 0; i < window; ++i) {
            const u32 place = windows.keys[p + i] + u32(x - digit) * u32(steps[i]);
            const Row row = table.wide<const Row>(place, 0);
            const f64 weight = weight_for(windows, p + i, i);
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column) total.values[column] += weight * row.values[column];
        }
        sums(p, x) = x == code ? total.values[0] : total.values[SECOND];
        if constexpr (COLUMNS > 1) excess += total.values[1], differing_excess += total.values[SECOND + 1];
    }
    if constexpr (COLUMNS > 1)
        for (int x = 0; x < size; ++x) sums(p, x) -= x == code ? excess : differing_excess;
}
