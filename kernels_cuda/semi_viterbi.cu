// Viterbi and its traceback, for each chunk. hmm/semi/viterbi.py states the recurrence.
// A block owns a slot, and a group of lanes owns a state. A queue is a ring buffer that is small and read at every
// site, so it stays in the L1 cache; keeping it in global memory lets a duration be of any width.
#include "common.cuh"
#include "semi.cuh"

struct LogGrammar {
    Array<const f64> start;
    Array<const f64, 2> transitions, emissions;
    Array<const f64, 3> durations;
    Array<const f64> stay;
    Array<const i64> widths;
    Array<const u8, 2> allowed;
};

struct Scratch {
    Array<f64, 3> queues;
    Array<i64, 3> begins;
    Array<i64, 2> backpointers;
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 2) semi_viterbi(
    i64 items, Schedule schedule, Array<const i32> observations, Array<const f64, 2> rows, Array<const i64> positions,
    Array<const f64> scores, LogGrammar grammar, Scratch scratch, Array<i8> path) {
    // Two copies, used in turn, so that one barrier a site is enough.
    __shared__ f64 delta[2][MAX_STATES];
    __shared__ i64 pointers[2][MAX_STATES];

    const int states = grammar.start.shape[0];
    const Group group(states);
    const int s = group.state, width = grammar.widths[s], mask = scratch.queues.shape[2] - 1;
    const bool sparse = bool(positions);
    const f64 impossible = -infinity(), stay = grammar.stay[s];
    const i64 first_row = schedule.scratch_offsets[blockIdx.x];
    f64* const queue = &scratch.queues(blockIdx.x, s, 0);
    i64* const begins = &scratch.begins(blockIdx.x, s, 0);
    const auto position = [&](i64 site) { return sparse ? positions[site] : site; };

    for (i64 index = blockIdx.x; index < schedule.chunks.shape[0]; index += items) {
        const Chunk chunk(&schedule.chunks(index, 0));
        i64 here = position(chunk.run_from), tail_begin = chunk.run_from - 1;
        f64 tail = chunk.opens ? impossible : 0, emitted = 0, offset = 0;
        int head = 0, count = 0, turn = 0;
        int next_observation = rows ? 0 : observations[chunk.run_from];
        if (!chunk.opens && !sparse && group.active) count = width;  // The guess: a segment of any age is under way.
        for (int age = group.lane; age < count; age += group.lanes) queue[age] = 0;
        __syncwarp();

        for (i64 site = chunk.run_from;; ++site, turn ^= 1) {
            const bool closing = site == chunk.run_to;
            const int observation = next_observation;
            // It is loaded early, to hide the wait.
            if (!rows && site + 1 < chunk.run_to) next_observation = observations[site + 1];
            const f64 emission =
                rows && !closing ? floor(rows(site, s) * (1 / UNIT) + 0.5) * UNIT : grammar.emissions(observation, s);
            const int may = !group.active ? 0 : closing ? MAY_END : grammar.allowed(observation, s);
            const i64 moved = closing ? 1 : position(site) - here;
            here += moved;
            // Without positions, the entry of age a began a + 1 sites ago, and no site need be stored.
            const auto begin_of = [&](int age) { return sparse ? begins[(head + age) & mask] : site - 1 - age; };

            // Bring the tail here, and move into it the entries that have become too old for the queue.
            if (moved > 0) tail += stay * moved;
            for (; count > 0; --count) {
                const i64 begin = begin_of(count - 1), beyond = here - position(begin) - width - 1;
                if (beyond < 0) break;
                const f64 value = queue[(head + count - 1) & mask] + (beyond ? stay * beyond : 0);
                if (value > tail) tail = value, tail_begin = begin;
            }

            const f64* const durations = &grammar.durations(closing ? SURVIVAL : PROBABILITY, s, 0);
            f64 lane_best = impossible;
            int oldest = -1;
            if (may & MAY_END) {
#pragma unroll 4
                for (int age = group.lane; age < count; age += group.lanes) {
                    const i64 length = sparse ? here - positions[begin_of(age)] : age + 1;
                    const f64 value = length ? queue[(head + age) & mask] + durations[length - 1] : impossible;
                    if (value >= lane_best) lane_best = value, oldest = age;
                }
            }
            const f64 in_queue = group.largest(lane_best), in_tail = tail + durations[width];
            oldest = group.largest(lane_best == in_queue ? oldest : -1);
            if (group.leads) {
                delta[turn][s] = may & MAY_END ? max(in_queue, in_tail) + emitted : impossible;
                pointers[turn][s] = (in_queue > in_tail ? begin_of(oldest) : tail_begin) * (1 << STATE_BITS) + s;
            }
            __syncthreads();
            if (closing) break;

            f64 gain = sparse ? scores[site] : 0;
            const bool rebasing = site == chunk.keep_from || site == chunk.keep_to || site % REBASE_EVERY == 0;
            if (rebasing && site > chunk.run_from) {
                f64 highest = tail;
                for (int age = group.lane; age < count; age += group.lanes)
                    highest = max(highest, queue[(head + age) & mask]);
                highest = largest_of_states(group, states, group.largest(highest) + emitted);
                const f64 top = highest > impossible ? highest : 0, shift = emitted - top;
                offset += top, gain -= top, tail += shift, emitted = 0;
                for (int age = group.lane; age < count; age += group.lanes) queue[(head + age) & mask] += shift;
                if (f64* const copy = chunk.copy_at(schedule, site, FORWARD); copy && group.active) {
                    const int columns = (schedule.boundaries.shape[2] - 1) / states;
                    for (int age = group.lane; age < columns - 1; age += group.lanes)
                        copy[s * columns + 1 + age] = age < count ? queue[(head + age) & mask] : impossible;
                    if (group.leads) copy[s * columns] = tail;
                    if (threadIdx.x == 0) copy[states * columns] = offset;
                }
            }

            if (rebasing) __syncwarp();
            if (may & MAY_BEGIN) {
                head = (head - 1) & mask, ++count;
                if (group.leads) {
                    f64 delta_star = impossible;
                    int source = 0;
                    for (int from = 0; from < states; ++from) {
                        const f64 value = delta[turn][from] + grammar.transitions(from, s);
                        if (value > delta_star) delta_star = value, source = from;
                    }
                    if (site == chunk.run_from) delta_star = chunk.opens ? grammar.start[s] : 0;
                    scratch.backpointers(first_row + site - chunk.run_from, s) = pointers[turn][source];
                    queue[head] = delta_star + gain - emitted;
                    if (sparse) begins[head] = site;
                }
            }
            if (emission > OUTLIER) {
                emitted += emission;
            } else if (emission > impossible) {  // The newest entry is the first lane's, which has just written it.
                tail += emission;
                for (int age = group.lane; age < count; age += group.lanes) queue[(head + age) & mask] += emission;
            } else {
                tail = impossible, count = 0;
            }
            __syncwarp();
        }

        // The traceback. Every thread follows the backpointers, and all share in writing each segment.
        f64 best = impossible;
        i64 pointer = 0;
        for (int from = 0; from < states; ++from)
            if (delta[turn][from] > best) best = delta[turn][from], pointer = pointers[turn][from];
        f64* const crossings[2] = {chunk.copy_at(schedule, chunk.keep_to, BACKWARD),
                                   chunk.copy_at(schedule, chunk.keep_from, BACKWARD)};
        if (threadIdx.x == 0) {
            if (chunk.right < 0) schedule.log_probs[chunk.record] = offset + best;
#pragma unroll
            for (f64* const crossing : crossings)
                if (crossing) crossing[0] = crossing[1] = crossing[2] = impossible;
        }
        for (i64 end = chunk.run_to; best > impossible;) {
            const int state = pointer & ((1 << STATE_BITS) - 1);
            const i64 begin = pointer >> STATE_BITS;
            const i64 low = max(begin, chunk.keep_from), high = min(end, chunk.keep_to);
            for (i64 site = low + threadIdx.x; site < high; site += blockDim.x) path[site] = state;
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const i64 boundary = side ? chunk.keep_from : chunk.keep_to;
                if (threadIdx.x > 0 || !crossings[side] || begin >= boundary || boundary > end) continue;
                const bool in_queue =
                    begin >= chunk.run_from && position(boundary) - position(begin) <= grammar.widths[state];
                f64* const crossing = crossings[side];
                crossing[0] = 0, crossing[1] = -state, crossing[2] = in_queue ? begin - boundary : 0;
            }
            if (begin < chunk.keep_from || begin <= chunk.run_from) break;
            pointer = scratch.backpointers(first_row + begin - chunk.run_from, state), end = begin;
        }
        __syncthreads();
    }
}
