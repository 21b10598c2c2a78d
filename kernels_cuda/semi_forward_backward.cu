// Forward and forward-backward, for each chunk. hmm/semi/forward_backward.py states the recurrence, and
// forward_backward_loop.py the arguments. A block owns a slot, and a group of lanes owns a state. Each slot has
// counts of its own, so there are no atomics and the sums do not depend on the order in which blocks run.
#include "common.cuh"
#include "semi.cuh"

struct WideGrammar {
    Array<const f64, 4> transitions;
    Array<const f64, 3> start, emissions, first_in_tail;
    Array<const f64, 2> stay;
    Array<const f64> tail_means;
    Array<const f64, 3> durations;
    Array<const i64> widths;
};

struct ExpectedCounts {
    Array<f64, 3> durations, transitions, emissions, tails;
};

struct Outputs {
    i32 last_pass;
    Array<f64, 2> trellis;
    Array<const f64> chosen;
    Array<f64, 3> alphas;
    ExpectedCounts counts;
};

// mantissa × 2^exponent, as in hmm/semi/wide.py.
struct Wide {
    f64 mantissa, exponent;

    __device__ __forceinline__ f64 as_float(f64 scale) const {
        const f64 biased = fmin(fmax(exponent - scale, -1023.0), 1020.0) + (0x1p52 + 1023);
        return mantissa * __hiloint2double(__double2loint(biased) << 20, 0);
    }
    __device__ __forceinline__ Wide normalised() const {
        const int high = __double2hiint(mantissa);
        if (!(mantissa > 0)) return {0, ZERO};
        const f64 from_one_to_two = __hiloint2double((high & 0xfffff) | 0x3ff00000, __double2loint(mantissa));
        return {from_one_to_two, exponent + ((high >> 20) - 1023)};
    }
    __device__ __forceinline__ Wide operator*(Wide other) const {
        return {mantissa * other.mantissa, exponent + other.exponent};
    }
    __device__ __forceinline__ Wide operator+(Wide other) const {
        const f64 top = fmax(exponent, other.exponent);
        return {as_float(top) + other.as_float(top), top};
    }
    __device__ static Wide from_log(f64 value) {
        if (!(value > -infinity())) return {0, ZERO};
        const f64 exponent = floor(value * (1 / LN2));
        return {exp(fmin(fmax(fma(exponent, -LN2, value), -1.0), 1.0)), exponent};
    }
    __device__ f64 logarithm(f64 scale = 0) const { return log(mantissa) + (exponent - scale) * LN2; }
};

// State s of a wide array, at these leading indices.
template <int N, typename T, typename... Index>
__device__ __forceinline__ Wide wide_at(const Array<T, N>& array, int s, Index... indices) {
    return {array(indices..., 0, s), array(indices..., 1, s)};
}

// One state's queue, as a ring buffer with the newest entry first. Entries from `size` on count as zero.
struct Queue {
    f64 *mantissas, *exponents, *floats;
    int mask, head, size;
    f64 scale;
    bool stale;

    __device__ __forceinline__ int place(int age) const { return (head + age) & mask; }
    __device__ __forceinline__ Wide operator[](int age) const { return {mantissas[place(age)], exponents[place(age)]}; }

    __device__ __forceinline__ f64 dot(const Group& group, const f64* durations) const {
        f64 sum = 0;
#pragma unroll 4
        for (int age = group.lane; age < size; age += group.lanes) sum = fma(floats[place(age)], durations[age], sum);
        return group.sum(sum);
    }

    // The sum over durations, in units of 2^scale. If one group's floats are inaccurate, the warp remakes all.
    __device__ __forceinline__ f64 sum(const Group& group, const f64* durations) {
        const f64 quick = dot(group, durations);
        if (!__any_sync(ALL_LANES, size > 0 && (stale || !(quick > LEAST_SUM)))) return quick;
        f64 entries = ZERO, terms = ZERO;
        int used = 0;
        for (int age = group.lane; age < size; age += group.lanes) {
            if (mantissas[place(age)] == 0) continue;
            entries = fmax(entries, exponents[place(age)]), used = age + 1;
            terms = fmax(terms, Wide{durations[age], exponents[place(age)]}.normalised().exponent);
        }
        entries = group.largest(entries), terms = group.largest(terms), size = group.largest(used);
        scale = terms > ZERO / 2 ? terms : entries, stale = entries - scale > HIGHEST;
        for (int age = group.lane; age < size; age += group.lanes) floats[place(age)] = (*this)[age].as_float(scale);
        return dot(group, durations);
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) semi_forward_backward(
    i64 items, Schedule schedule, Array<const i32> observations, Array<const f64, 2> rows, WideGrammar grammar,
    Array<f64, 4> queues, Outputs out) {
    // Two copies, used in turn, so that one barrier a site is enough.
    __shared__ Wide alphas[2][MAX_STATES];
    __shared__ f64 terms[2][MAX_STATES];  // Of a sum over the states.

    const int states = grammar.widths.shape[0], slot = blockIdx.x;
    const Group group(states);
    const int s = group.state, width = group.active ? grammar.widths[s] : 0;
    const i64 first_row = schedule.scratch_offsets[slot];
    const auto transition = [&](int direction, int from) { return wide_at(grammar.transitions, s, direction, from); };
    const auto start = [&] { return wide_at(grammar.start, s, 0); };
    const auto durations = [&](int by) { return &grammar.durations(by, s, 0); };
    const Wide stay = wide_at(grammar.stay, s), first_in_tail = wide_at(grammar.first_in_tail, s, PROBABILITY);
    Queue queue{&queues(slot, s, 0, 0), &queues(slot, s, 1, 0), &queues(slot, s, 2, 0), int(queues.shape[3] - 1)};
    int turn = 0;

    for (i64 index = slot; index < schedule.chunks.shape[0]; index += items) {
        const Chunk chunk(&schedule.chunks(index, 0));
        Wide inverse{0, ZERO};  // Of the chunk's likelihood.
        f64 gamma = 0;

        for (int direction = FORWARD; direction <= out.last_pass; ++direction) {
            const bool forward = direction == FORWARD, ones = !(forward && chunk.opens);
            queue.head = 0, queue.size = ones ? width : 0, queue.scale = 0, queue.stale = false;
            for (int age = group.lane; age < queue.size; age += group.lanes)
                queue.mantissas[age] = queue.floats[age] = 1, queue.exponents[age] = 0;
            __syncwarp();
            Wide emitted{1, 0}, censored{0, ZERO}, overhang{0, ZERO};
            Wide alpha_star = ones ? Wide{1, 0} : start();
            Wide tail = ones ? Wide{grammar.tail_means[s], 0} : Wide{0, ZERO};
            const i64 stride = forward ? 1 : -1;
            const i64 stop = !forward ? chunk.keep_from - 1 : out.alphas ? chunk.run_to : chunk.keep_to;
            i64 site = forward ? chunk.run_from : chunk.run_to - 1;

            for (int next = rows ? 0 : observations[site]; site != stop; site += stride, turn ^= 1) {
                const int observation = next;
                if (!rows && site + stride != stop) next = observations[site + stride];  // Early, to hide the wait.
                const Wide emission = rows ? Wide::from_log(rows(site, s)) : wide_at(grammar.emissions, s, observation);
                const bool kept = chunk.keep_from <= site && site < chunk.keep_to;
                const bool writing = kept && direction == out.last_pass && out.trellis && !out.alphas;

                // Push alpha* / E, and move the oldest entry into the tail.
                const Wide entry = (alpha_star * Wide{1 / emitted.mantissa, -emitted.exponent}).normalised();
                const Wide oldest = width == 0 ? entry : queue.size == width ? queue[width - 1] : Wide{0, ZERO};
                queue.head = (queue.head - 1) & queue.mask;
                if (group.leads) {
                    queue.mantissas[queue.head] = entry.mantissa, queue.exponents[queue.head] = entry.exponent;
                    queue.floats[queue.head] = entry.as_float(queue.scale);
                }
                queue.stale |= entry.exponent - queue.scale > HIGHEST;
                if (queue.size > 0 || entry.mantissa > 0) queue.size = min(queue.size + 1, width);
                tail = (tail * stay + oldest).normalised();
                __syncwarp();

                // The forward trellis needs alpha by SURVIVAL too, and the last site by OVERHANG as well.
                f64 dot;
                Wide sum;
                for (int by = !forward ? PROBABILITY : site == chunk.run_to - 1 ? OVERHANG : writing; by >= 0; --by) {
                    dot = queue.sum(group, durations(by));
                    const Wide in_tail = tail * (by ? wide_at(grammar.first_in_tail, s, by) : first_in_tail);
                    sum = Wide{dot, queue.scale}.normalised() + in_tail;
                    if (by == SURVIVAL) censored = sum * emitted * emission;
                    if (by == OVERHANG) overhang = sum * emitted * emission;
                }
                const Wide alpha = sum * emitted * emission;  // Going backward, it is beta.
                if (emission.mantissa == 0) gamma = 0;
                if (group.leads) {
                    alphas[turn][s] = alpha;
                    if (out.chosen) terms[turn][s] = out.chosen[s] * gamma;
                    if (writing) out.trellis(site, s) = (forward ? censored : sum * emitted).logarithm();
                    if (out.alphas && forward && site + 1 >= chunk.keep_from) {
                        out.alphas(first_row + site + 1 - chunk.run_from, 0, s) = alpha.mantissa;
                        out.alphas(first_row + site + 1 - chunk.run_from, 1, s) = alpha.exponent;
                    }
                }
                __syncthreads();

                f64 top = ZERO, total = 0;
                for (int from = 0; from < states; ++from)
                    top = fmax(top, transition(direction, from).exponent + alphas[turn][from].exponent);
                for (int from = 0; from < states; ++from)
                    total += (transition(direction, from) * alphas[turn][from]).as_float(top);
                alpha_star = {total, top};

                if (out.alphas && !forward) {
                    const i64 row = first_row + site - chunk.run_from;
                    const auto before = [&](int from) { return wide_at(out.alphas, from, row); };
                    const bool opening = site == chunk.run_from;  // The start then acts as one more state.
                    const bool counting = kept && out.counts.tails && group.active;
                    f64 xi_in = 0;
                    for (int from = group.lane; from < (opening ? 1 : states); from += group.lanes) {
                        const Wide into = opening ? start() : before(from) * transition(FORWARD, from);
                        const f64 xi = (into * alpha * inverse).as_float(0);
                        xi_in += xi;
                        if (counting) out.counts.transitions(slot, opening ? states : from, s) += xi;
                    }
                    xi_in = group.sum(xi_in);
                    if (counting) {  // Share the segments that begin here among their durations.
                        const f64 ratio = sum.mantissa > 0 ? xi_in / sum.mantissa : 0;
                        if (group.leads) {
                            out.counts.emissions(slot, observation, s) += gamma;
                            out.counts.tails(slot, 0, s) += (tail * first_in_tail).as_float(sum.exponent) * ratio;
                        }
                        const f64 factor = Wide{ratio, queue.scale}.as_float(sum.exponent);
                        for (int age = group.lane; age < (dot > 0 ? queue.size : 0); age += group.lanes)
                            out.counts.durations(slot, s, age) +=
                                queue.floats[queue.place(age)] * durations(PROBABILITY)[age] * factor;
                    }
                    if (kept && out.trellis && (out.chosen ? threadIdx.x == 0 : group.leads)) {
                        f64 value = out.chosen ? 0 : gamma;
                        for (int from = 0; from < out.chosen.shape[0]; ++from) value += terms[turn][from];
                        out.trellis(site, s) = fmin(fmax(value, 0.0), 1.0);
                    }
                    if (!opening) gamma += (before(s) * alpha_star * inverse).as_float(0) - xi_in;
                }

                if (emission.exponent > OUTLIER) {
                    emitted = (emitted * emission).normalised();
                } else if (emission.mantissa > 0) {
                    emitted = (emitted * Wide{emission.mantissa, 0}).normalised();
                    tail.exponent += emission.exponent, queue.stale = true;
                    for (int age = group.lane; age < queue.size; age += group.lanes)
                        queue.exponents[queue.place(age)] += emission.exponent;
                } else {
                    tail = {0, ZERO}, queue.size = 0;
                }
                if (group.lanes > 1) __syncwarp();

                if (f64* const copy = chunk.copy_at(schedule, site + forward, direction)) {
                    const int columns = (schedule.boundaries.shape[2] - 1) / states;
                    f64 highest = tail.exponent;
                    for (int age = group.lane; age < queue.size; age += group.lanes)
                        highest = fmax(highest, queue[age].exponent);
                    highest = largest_of_states(group, states, group.largest(highest) + emitted.exponent);
                    for (int age = group.lane; age < width; age += group.lanes)
                        copy[s * columns + 1 + age] =
                            age < queue.size ? (queue[age] * emitted).logarithm(highest) : -infinity();
                    if (group.leads) copy[s * columns] = (tail * emitted).logarithm(highest);
                    if (threadIdx.x == 0) copy[states * columns] = highest * LN2;
                }
            }

            if (forward) {  // The likelihood, and the last symbol's gamma.
                const f64 top = largest_of_states(group, states, censored.exponent);
                if (group.leads) terms[turn][s] = censored.as_float(top);
                __syncthreads();
                f64 total = 0;
                for (int from = 0; from < states; ++from) total += terms[turn][from];
                if (threadIdx.x == 0 && chunk.right < 0)
                    schedule.log_probs[chunk.record] = Wide{total, top}.logarithm();
                if (total > 0) inverse = {1 / total, -top};
                gamma = censored.as_float(top) * inverse.mantissa;
                if (out.counts.tails && chunk.right < 0 && group.leads)
                    out.counts.tails(slot, 1, s) += overhang.as_float(top) * inverse.mantissa;
            }
            __syncthreads();
        }
    }
}
