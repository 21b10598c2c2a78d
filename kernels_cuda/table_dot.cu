// Batched dot products by lookup: sums[row, column] = the sum of the column's table over the row's windows.
//
// A block owns 32 rows for one group of LANES columns, and blocks that run together share that group's table in
// the cache. Eight threads own a row: together they read one 128-byte line of the table for each window.
#include "common.cuh"

constexpr int TEAM = 8, ROWS = 32, IN_FLIGHT = 8;
constexpr int OWNED = LANES / TEAM;
static_assert(OWNED * sizeof(Entry) == sizeof(uint4), "a thread's entries are one 16-byte load");

__device__ __forceinline__ void add_entries(uint4 loaded, i32 times, Sum (&total)[OWNED]) {
    const u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < OWNED; ++i) {
        Entry entry;
        if constexpr (sizeof(Entry) == 2) entry = words[i / 2] >> i % 2 * 16;
        if constexpr (sizeof(Entry) == 4) entry = words[i];
        if constexpr (sizeof(Entry) == 8) entry = u64(words[2 * i + 1]) << 32 | words[2 * i];
        total[i] += Sum(entry) * times;
    }
}

extern "C" __global__ void __launch_bounds__(TEAM * ROWS, 3) table_dot(
    i64 items, Array<const u32> keys, Array<const i32> counts, Array<const i64> starts, Array<const i64> ends,
    Array<const i64> limits, Array<const Entry, 3> table, Array<const i64> runs, i64 first_column, Array<Sum, 2> sums) {
    const i64 row = i64(blockIdx.x) * ROWS + threadIdx.x / TEAM, group = blockIdx.y;
    const int lane = threadIdx.x % TEAM * OWNED;
    if (row >= starts.shape[0]) return;
    const i64 wanted = limits[row] - group * LANES - lane;
    if (wanted <= 0) return;

    const auto look_up = [&](i64 i) { return __ldg(&table.wide<const uint4>(group, __ldg(&keys[i]), lane)); };
    const auto times = [&](i64 i) { return COUNTED ? __ldg(&counts[i]) : 1; };
    Sum total[OWNED] = {};
    const i64 end = ends[row];
    i64 i = starts[row];
    for (; i + IN_FLIGHT <= end; i += IN_FLIGHT) {  // All the loads are issued before the first is needed.
        uint4 loaded[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; ++j) loaded[j] = look_up(i + j);
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; ++j) add_entries(loaded[j], times(i + j), total);
    }
    for (; i < end; ++i) add_entries(look_up(i), times(i), total);
#pragma unroll
    for (int j = 0; j < OWNED; ++j)
        if (j < wanted) sums(row, first_column + group * LANES + lane + j) = total[j];
}
