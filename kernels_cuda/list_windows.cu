// Packs each window of known letters into a key, followed by its reverse complement if there are two strands.
// With weights, it leaves out those that weigh nothing.
//
// A warp owns one chunk of a record, and a lane one window at a time.
#include "windows.cuh"

struct Letters {
    Array<const u8> codes, weights;
    Array<const i64> starts, ends;
};

struct Listing {
    Array<Key> keys;
    Array<i32> counts;
};

extern "C" __global__ void list_windows(
    i64 items, Letters letters, KeyFormat form, i32 strands, Array<const i64> places, Listing to) {
    const i64 chunk = thread_id() / WARP;
    if (chunk >= items) return;
    const i64 last = letters.ends[chunk] - form.window;
    i64 place = places[chunk];
    for (i64 batch = letters.starts[chunk]; batch <= last; batch += WARP) {
        const i64 start = batch + lane_id();
        const int weight = start > last ? 0 : letters.weights ? __ldg(&letters.weights[start]) : 1;
        bool known = weight > 0;
        Key key = 0, reverse = 0;
        for (int position = 0; known && position < form.window; ++position) {
            const int code = __ldg(&letters.codes[start + position]);
            known = code < form.size;
            key = key << form.bits | code;
            reverse |= Key(~code & 3) << (2 * position & (8 * sizeof(Key) - 1));
        }
        const u32 found = __ballot_sync(ALL_LANES, known);
        const i64 own = place + strands * __popc(found & lanes_below());
        if (known) to.keys[own] = key;
        if (known && strands == 2) to.keys[own + 1] = reverse;
        if (known && to.counts) to.counts[own] = to.counts[own + strands - 1] = weight;
        place += strands * __popc(found);
    }
}
