// Packs each window of known letters into a key, followed by its reverse complement if there are two strands.
//
// A warp owns one stretch of a record, and a lane one window at a time.
#include "common.cuh"

extern "C" __global__ void list_windows(
    i64 items, Array<const u8> codes, Array<const i64> starts, Array<const i64> ends, Array<const i64> places,
    i32 window, i32 size, i32 bits, i32 strands, Array<Key> keys) {
    const i64 stretch = thread_id() / WARP;
    if (stretch >= items) return;
    const i64 last = ends[stretch] - window;
    i64 place = places[stretch];
    for (i64 batch = starts[stretch]; batch <= last; batch += WARP) {
        const i64 start = batch + lane_id();
        bool known = start <= last;
        Key key = 0, reverse = 0;
        for (int position = 0; known && position < window; ++position) {
            const int code = __ldg(&codes[start + position]);
            known = code < size;
            key = key << bits | code;
            reverse |= Key(~code & 3) << (2 * position & (8 * sizeof(Key) - 1));
        }
        const u32 found = __ballot_sync(ALL_LANES, known);
        const i64 own = place + strands * __popc(found & lanes_below());
        if (known) keys[own] = key;
        if (known && strands == 2) keys[own + 1] = reverse;
        place += strands * __popc(found);
    }
}
