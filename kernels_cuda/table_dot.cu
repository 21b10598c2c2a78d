// Batched dot products by lookup: sums[row, column] = the sum of the column's table over the row's windows.
//
// A block owns 32 rows for one group of LANES columns, and blocks that run together share that group's table in
// the cache. Eight threads own a row: together they read one 128-byte line of the table for each window.
#include "target.cuh"
#include "windows.cuh"

struct Table {
    Array<const Entry, 3> entries;
    Array<const i64> runs;
};

constexpr int IN_FLIGHT = 8;
constexpr int OWNED = LANES / TEAM;
static_assert(OWNED * sizeof(Entry) == sizeof(uint4), "a thread's entries are one 16-byte load");

// A thread's sums. Where they are aligned, they are stored 16 bytes at a time.
struct alignas(16) Owned {
    Sum each[OWNED];
};

__device__ __forceinline__ void add_entries(uint4 loaded, i32 times, Owned& total) {
    const u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < OWNED; ++i) {
        Entry entry;
        if constexpr (sizeof(Entry) == 2) entry = words[i / 2] >> i % 2 * 16;
        if constexpr (sizeof(Entry) == 4) entry = words[i];
        if constexpr (sizeof(Entry) == 8) entry = u64(words[2 * i + 1]) << 32 | words[2 * i];
        total.each[i] += Sum(entry) * times;
    }
}

extern "C" __global__ void __launch_bounds__(TEAM * ROWS, 3) table_dot(
    i64 items, Windows rows, Table table, Target target) {
    const i64 row = i64(blockIdx.x) * ROWS + threadIdx.x / TEAM, group = blockIdx.y;
    const int lane = threadIdx.x % TEAM * OWNED;
    if (row >= rows.starts.shape[0]) return;
    const i64 wanted = target.limits[row] - group * LANES - lane;
    if (wanted <= 0) return;

    const auto look_up = [&](i64 i) {
        return __ldg(&table.entries.wide<const uint4>(group, __ldg(&rows.keys[i]), lane));
    };
    const auto times = [&](i64 i) { return COUNTED ? __ldg(&rows.counts[i]) : 1; };
    Owned total = {};
    const i64 end = rows.ends[row];
    i64 i = rows.starts[row];
    for (; i + IN_FLIGHT <= end; i += IN_FLIGHT) {  // All the loads are issued before the first is needed.
        uint4 loaded[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; ++j) loaded[j] = look_up(i + j);
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; ++j) add_entries(loaded[j], times(i + j), total);
    }
    for (; i < end; ++i) add_entries(look_up(i), times(i), total);
    const i64 column = group * LANES + lane;
    if (wanted >= OWNED && u64(&target.at(row, column)) % alignof(Owned) == 0) {
        target.sums.wide<Owned>(row, target.first_column + column) = total;
        return;
    }
#pragma unroll
    for (int j = 0; j < OWNED; ++j)
        if (j < wanted) target.at(row, column + j) = total.each[j];
}
