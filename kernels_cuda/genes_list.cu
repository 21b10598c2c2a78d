// The start and end of every gene that a reading frame allows, or only their number (genomics/genes/candidates.py).
// A warp owns a frame and walks it backwards, 32 codons at a time. Ballots give each lane its stop and its slot.
#include "common.cuh"

struct Frames {
    Array<const i64> lows, highs;
    Array<const u8> roles;
    bool partial;
};

struct Listed {
    Array<const i64> firsts;
    Array<i64> starts, ends;
};

extern "C" __global__ void __launch_bounds__(256) genes_list(
    i64 items, Array<const u8> codons, Frames frames, Listed listed, Array<i64> counts) {
    const i64 frame = thread_id() / WARP;
    if (frame >= items) return;
    const i64 low = frames.lows[frame], high = frames.highs[frame], first = listed.firsts ? listed.firsts[frame] : 0;
    const auto role_at = [&](i64 place) { return place >= low ? frames.roles[codons[place]] : 0; };

    i64 count = 0, earlier_end = frames.partial ? -high : 0;
    int next_role = role_at(high - 3 - 3 * lane_id());
    for (i64 top = high; top > low; top -= 3 * WARP) {
        const i64 place = top - 3 - 3 * lane_id();
        const int role = next_role;
        next_role = role_at(place - 3 * WARP);  // Loaded early, to hide the wait.
        const u32 stops = __ballot_sync(ALL_LANES, role == STOP);
        const auto end_after = [&](u32 lanes) { return lanes ? top - 3 * (31 - __clz(lanes)) : earlier_end; };
        const i64 end = end_after(stops & lanes_below());
        const bool is_open = frames.partial && place == low && role != STOP;  // Nothing lies upstream.
        const i64 length = (end < 0 ? -end : end) - place;
        const bool is_gene = (role == START || is_open) && length >= (end < 0 || is_open ? SHORTEST_PARTIAL : SHORTEST);
        const u32 genes = __ballot_sync(ALL_LANES, is_gene);
        if (is_gene && listed.starts) {
            const i64 slot = first + count + __popc(genes & lanes_below());
            listed.starts[slot] = is_open ? -place : place, listed.ends[slot] = end;
        }
        count += __popc(genes), earlier_end = end_after(stops);
    }
    if (lane_id() == 0) counts[frame] = count;
}
