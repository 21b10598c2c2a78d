// The start and end of every gene that a reading frame allows, or only their number (genomics/genes/candidates.py).
// A warp owns a chunk of a frame, and walks it backwards, 32 codons at a time.
// Ballots give each lane its stop and its slot.
#include "common.cuh"

struct Frames {
    Array<const i64> lows, highs, frame_lows, frame_highs;
    Array<const u8> roles;
    bool partial;
};

struct Listed {
    Array<const i64> firsts;
    Array<i64> starts, ends;
    bool wanted;
};

extern "C" __global__ void __launch_bounds__(256) genes_list(
    i64 items, Array<const u8> codons, Frames frames, Listed listed, Array<i64> counts) {
    const i64 chunk = thread_id() / WARP;
    if (chunk >= items) return;
    const auto role_at = [&](i64 place, i64 low) { return place >= low ? frames.roles[codons[place]] : 0; };
    // The place after the last stop codon between these, or else `low`.
    const auto after_stop = [&](i64 low, i64 high) {
        for (; high > low; high -= 3 * WARP)
            if (const u32 stops = __ballot_sync(ALL_LANES, role_at(high - 3 - 3 * lane_id(), low) == STOP))
                return high - 3 * (__ffs(stops) - 1);
        return low;
    };
    const i64 frame_low = frames.frame_lows[chunk], first = listed.wanted ? listed.firsts[chunk] : 0;
    i64 low = frames.lows[chunk], high = frames.highs[chunk];
    if (high < frames.frame_highs[chunk]) high = after_stop(low, high);
    if (high > low) low = after_stop(frame_low, low);

    i64 count = 0, earlier_end = frames.partial ? -high : 0;
    int next_role = role_at(high - 3 - 3 * lane_id(), low);
    for (i64 top = high; top > low; top -= 3 * WARP) {
        const i64 place = top - 3 - 3 * lane_id();
        const int role = next_role;
        next_role = role_at(place - 3 * WARP, low);  // Loaded early, to hide the wait.
        const u32 stops = __ballot_sync(ALL_LANES, role == STOP);
        const auto end_after = [&](u32 lanes) { return lanes ? top - 3 * (31 - __clz(lanes)) : earlier_end; };
        const i64 end = end_after(stops & lanes_below());
        const bool is_open = frames.partial && place == frame_low && place >= low && role != STOP;
        const i64 length = (end < 0 ? -end : end) - place;
        const bool is_gene = (role == START || is_open) && length >= (end < 0 || is_open ? SHORTEST_PARTIAL : SHORTEST);
        const u32 genes = __ballot_sync(ALL_LANES, is_gene);
        if (is_gene && listed.wanted) {
            const i64 slot = first + count + __popc(genes & lanes_below());
            listed.starts[slot] = is_open ? -place : place, listed.ends[slot] = end;
        }
        count += __popc(genes), earlier_end = end_after(stops);
    }
    if (lane_id() == 0) counts[chunk] = count;
}
