// The best segmentation of each piece, with its traceback. viterbi.py explains the recurrence and the scores.
// A block owns a slot, and a group of lanes owns a state. A ring is small and is read at every site, so it
// stays in the L1 cache; keeping it in global memory lets a length table be of any width.
#include "common.cuh"
#include "semi.cuh"

constexpr int MAY_END = 1, MAY_BEGIN = 2;
constexpr int REBASE_EVERY = 1024;
constexpr int STATE_BITS = 8;

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2) semi_viterbi(
    i64 items, Array<const i64, 2> pieces, Array<const i64> scratch_offsets, Array<const i32> kinds,
    Array<const i64> positions, Array<const f64> scores, Array<const f64, 2> steps, Array<const u8, 2> allowed,
    Array<const f64> start, Array<const f64, 2> transitions, Array<const i64> widths, Array<const f64, 3> lengths,
    Array<const f64> decay, Array<f64, 3> rings, Array<i64, 3> ring_sites, Array<i64, 2> scratch, Array<i8> path,
    Array<f64, 4> seams, Array<f64> ends) {
    // Two copies, used in turn, so that one barrier a site is enough.
    __shared__ f64 leaving[2][MAX_STATES];
    __shared__ i64 leaving_link[2][MAX_STATES];

    const int states = start.shape[0];
    const Group group(states);
    const int s = group.state, width = widths[s], mask = rings.shape[2] - 1;
    const bool sparse = positions.shape[0] > 0;
    const f64 none = -infinity(), fall = decay[s];
    const i64 link_rows = scratch_offsets[blockIdx.x];
    f64* const ring = &rings(blockIdx.x, s, 0);
    i64* const began = &ring_sites(blockIdx.x, s, 0);
    const auto position = [&](i64 site) { return sparse ? positions[site] : site; };

    for (i64 index = blockIdx.x; index < pieces.shape[0]; index += items) {
        const Piece piece(pieces, index);
        i64 here = position(piece.run_from), tail_site = piece.run_from - 1;
        f64 tail = piece.opens ? none : 0, track = 0, offset = 0;
        int head = 0, live = 0, turn = 0;
        int next_kind = kinds[piece.run_from];
        if (!piece.opens && !sparse && group.real) live = width;  // A segment of any age may be under way.
        for (int age = group.lane; age < live; age += group.lanes) ring[age] = 0;
        __syncwarp();

        for (i64 site = piece.run_from;; ++site, turn ^= 1) {
            const bool closing = site == piece.run_to;
            const int kind = next_kind;
            if (site + 1 < piece.run_to) next_kind = kinds[site + 1];  // Its latency passes during this site.
            const f64 step = steps(kind, s);
            const int may = !group.real ? 0 : closing ? MAY_END : allowed(kind, s);
            const i64 moved = closing ? 1 : position(site) - here;
            here += moved;
            // In a plain model the entry of age a began a + 1 sites ago, and no site need be stored.
            const auto begin_of = [&](int age) { return sparse ? began[(head + age) & mask] : site - 1 - age; };

            if (moved > 0) tail += fall * moved;
            for (; live > 0; --live) {
                const i64 begin = begin_of(live - 1), beyond = here - position(begin) - width - 1;
                if (beyond < 0) break;
                const f64 value = ring[(head + live - 1) & mask] + (beyond ? fall * beyond : 0);
                if (value > tail) tail = value, tail_site = begin;
            }

            const f64* const table = &lengths(closing ? SURVIVAL : LENGTH, s, 0);
            f64 mine = none;
            int oldest = -1;
            if (may & MAY_END) {
#pragma unroll 4
                for (int age = group.lane; age < live; age += group.lanes) {
                    const i64 length = sparse ? here - positions[begin_of(age)] : age + 1;
                    const f64 value = length ? ring[(head + age) & mask] + table[length - 1] : none;
                    if (value >= mine) mine = value, oldest = age;
                }
            }
            const f64 in_ring = group.largest(mine), in_tail = tail + table[width];
            oldest = group.largest(mine == in_ring ? oldest : -1);
            if (group.leads) {
                leaving[turn][s] = may & MAY_END ? max(in_ring, in_tail) + track : none;
                leaving_link[turn][s] = (in_ring > in_tail ? begin_of(oldest) : tail_site) * (1 << STATE_BITS) + s;
            }
            __syncthreads();
            if (closing) break;

            f64 gain = sparse ? scores[site] : 0;
            const bool pausing = site == piece.keep_from || site == piece.keep_to || site % REBASE_EVERY == 0;
            if (pausing && site > piece.run_from) {
                f64 highest = tail;
                for (int age = group.lane; age < live; age += group.lanes)
                    highest = max(highest, ring[(head + age) & mask]);
                highest = largest_of_states(group, states, group.largest(highest) + track);
                const f64 top = highest > none ? highest : 0, shift = track - top;
                offset += top, gain -= top, tail += shift, track = 0;
                for (int age = group.lane; age < live; age += group.lanes) ring[(head + age) & mask] += shift;
                if (f64* const seam = piece.seam(seams, site, FORWARD); seam && group.real) {
                    const int columns = (seams.shape[3] - 1) / states;
                    for (int age = group.lane; age < columns - 1; age += group.lanes)
                        seam[s * columns + 1 + age] = age < live ? ring[(head + age) & mask] : none;
                    if (group.leads) seam[s * columns] = tail;
                    if (threadIdx.x == 0) seam[states * columns] = offset;
                }
            }

            if (may & MAY_BEGIN) {
                head = (head - 1) & mask, ++live;
                if (group.leads) {
                    f64 entering = none;
                    int source = 0;
                    for (int from = 0; from < states; ++from) {
                        const f64 value = leaving[turn][from] + transitions(from, s);
                        if (value > entering) entering = value, source = from;
                    }
                    if (site == piece.run_from) entering = piece.opens ? start[s] : 0;
                    scratch(link_rows + site - piece.run_from, s) = leaving_link[turn][source];
                    ring[head] = entering + gain - track;
                    if (sparse) began[head] = site;
                }
            }
            if (step > none) track += step;
            else tail = none, live = 0;
            __syncwarp();
        }

        // Every thread follows the links, and all share in writing each segment.
        f64 best = none;
        i64 link = 0;
        for (int from = 0; from < states; ++from)
            if (leaving[turn][from] > best) best = leaving[turn][from], link = leaving_link[turn][from];
        f64* const notes[2] = {piece.seam(seams, piece.keep_to, BACKWARD),
                               piece.seam(seams, piece.keep_from, BACKWARD)};
        if (threadIdx.x == 0) {
            ends[piece.origin] = offset + best;
#pragma unroll
            for (f64* const note : notes)
                if (note) note[0] = note[1] = note[2] = none;
        }
        for (i64 end = piece.run_to; best > none;) {
            const int state = link & ((1 << STATE_BITS) - 1);
            const i64 begin = link >> STATE_BITS;
            const i64 low = max(begin, piece.keep_from), high = min(end, piece.keep_to);
            for (i64 site = low + threadIdx.x; site < high; site += blockDim.x) path[site] = state;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const i64 seam = side ? piece.keep_from : piece.keep_to;
                if (threadIdx.x > 0 || !notes[side] || begin >= seam || seam > end) continue;
                const bool in_ring = begin >= piece.run_from && position(seam) - position(begin) <= widths[state];
                notes[side][0] = 0, notes[side][1] = -state, notes[side][2] = in_ring ? begin - seam : 0;
            }
            if (begin < piece.keep_from || begin <= piece.run_from) break;
            link = scratch(link_rows + begin - piece.run_from, state), end = begin;
        }
        __syncthreads();
    }
}
