// Forward and backward sums over the segmentations of each piece. sum_loop.py explains the recurrence.
// A block owns a slot, and a group of lanes owns a state. Each slot has counts of its own, so there are no
// atomics and the sums do not depend on the order in which blocks run.
#include "common.cuh"
#include "semi.cuh"

enum { LIKELIHOOD, FORWARD_TABLE, BACKWARD_TABLE, POSTERIOR, COUNTS };
enum { START = 0, STAY = 2, FIRST_IN_TAIL = 6, TAIL_MEAN = 12 };  // Rows of `constants`.
constexpr int OVERHANG = 2;

constexpr f64 ZERO = -1e200;  // The exponent of zero.
constexpr f64 HIGHEST = 400, LEAST_SUM = 0x1p-500;
constexpr f64 LN2 = 0.6931471805599453;

// mantissa × 2^exponent, as in wide.py.
struct Wide {
    f64 mantissa, exponent;

    __device__ __forceinline__ f64 plain(f64 scale) const {
        const f64 biased = fmin(fmax(exponent - scale, -1023.0), 1020.0) + (0x1p52 + 1023);
        return mantissa * __hiloint2double(__double2loint(biased) << 20, 0);
    }
    __device__ __forceinline__ Wide normal() const {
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
        return {plain(top) + other.plain(top), top};
    }
    __device__ f64 logarithm(f64 scale = 0) const { return log(mantissa) + (exponent - scale) * LN2; }
};

// One state's ring, newest entry first. Entries from `live` on count as zero.
struct Ring {
    f64 *mantissas, *exponents, *floats;
    int mask, head, live;
    f64 scale;
    bool stale;

    __device__ __forceinline__ int place(int age) const { return (head + age) & mask; }
    __device__ __forceinline__ Wide operator[](int age) const { return {mantissas[place(age)], exponents[place(age)]}; }

    __device__ __forceinline__ f64 dot(const Group& group, const f64* lengths) const {
        f64 sum = 0;
#pragma unroll 4
        for (int age = group.lane; age < live; age += group.lanes) sum = fma(floats[place(age)], lengths[age], sum);
        return group.sum(sum);
    }

    // The sum over lengths, in units of 2^scale. If one group's floats are inaccurate, the warp remakes all.
    __device__ __forceinline__ f64 sum(const Group& group, const f64* lengths) {
        const f64 quick = dot(group, lengths);
        if (!__any_sync(ALL_LANES, live > 0 && (stale || !(quick > LEAST_SUM)))) return quick;
        f64 entries = ZERO, terms = ZERO;
        int used = 0;
        for (int age = group.lane; age < live; age += group.lanes) {
            if (mantissas[place(age)] == 0) continue;
            entries = fmax(entries, exponents[place(age)]), used = age + 1;
            terms = fmax(terms, Wide{lengths[age], exponents[place(age)]}.normal().exponent);
        }
        entries = group.largest(entries), terms = group.largest(terms), live = group.largest(used);
        scale = terms > ZERO / 2 ? terms : entries, stale = entries - scale > HIGHEST;
        for (int age = group.lane; age < live; age += group.lanes) floats[place(age)] = (*this)[age].plain(scale);
        return dot(group, lengths);
    }
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) semi_sums(
    i64 items, Array<const i64, 2> pieces, Array<const i64> scratch_offsets, i32 job, Array<const i32> kinds,
    Array<const f64, 3> steps, Array<const f64, 3> moves, Array<const f64, 2> constants, Array<const i64> widths,
    Array<const f64, 3> lengths, Array<const f64> chosen, Array<f64, 4> rings, Array<f64, 3> scratch,
    Array<f64, 2> table, Array<f64, 3> emitted, Array<f64, 3> moved, Array<f64, 3> tails, Array<f64, 3> lasted,
    Array<f64, 4> seams, Array<f64> ends) {
    // Two copies, used in turn, so that one barrier a site is enough.
    __shared__ Wide leaving[2][MAX_STATES];
    __shared__ f64 shares[2][MAX_STATES];

    const int states = widths.shape[0], slot = blockIdx.x;
    const Group group(states);
    const int s = group.state, width = group.real ? widths[s] : 0;
    const i64 stored_rows = scratch_offsets[slot];
    const bool tallying = job >= POSTERIOR;
    const auto constant = [&](int row) { return Wide{constants(row, s), constants(row + 1, s)}; };
    const auto move = [&](int direction, int from) {
        return Wide{moves(direction, 2 * from, s), moves(direction, 2 * from + 1, s)};
    };
    const auto lengths_of = [&](int which) { return &lengths(which, s, 0); };
    const Wide stay = constant(STAY), first_in_tail = constant(FIRST_IN_TAIL);
    Ring ring{&rings(slot, s, 0, 0), &rings(slot, s, 1, 0), &rings(slot, s, 2, 0), int(rings.shape[3] - 1)};
    int turn = 0;

    for (i64 index = slot; index < pieces.shape[0]; index += items) {
        const Piece piece(pieces, index);
        Wide inverse{0, ZERO};  // Of the piece's probability.
        f64 occupied = 0;

        for (int direction = FORWARD; direction <= (job >= BACKWARD_TABLE); ++direction) {
            const bool forward = direction == FORWARD, ones = !(forward && piece.opens);
            ring.head = 0, ring.live = ones ? width : 0, ring.scale = 0, ring.stale = false;
            for (int age = group.lane; age < ring.live; age += group.lanes)
                ring.mantissas[age] = ring.floats[age] = 1, ring.exponents[age] = 0;
            __syncwarp();
            Wide product{1, 0}, censored{0, ZERO}, beyond{0, ZERO};
            Wide entering = ones ? Wide{1, 0} : constant(START);
            Wide tail = ones ? Wide{constants(TAIL_MEAN, s), 0} : Wide{0, ZERO};
            const i64 stride = forward ? 1 : -1;
            const i64 stop = !forward ? piece.keep_from - 1 : tallying ? piece.run_to : piece.keep_to;
            i64 site = forward ? piece.run_from : piece.run_to - 1;

            for (int next_kind = kinds[site]; site != stop; site += stride, turn ^= 1) {
                const int kind = next_kind;
                if (site + stride != stop) next_kind = kinds[site + stride];  // Its latency passes during this site.
                const Wide step{steps(kind, 0, s), steps(kind, 1, s)};
                const bool kept = piece.keep_from <= site && site < piece.keep_to;
                const bool listing = kept && job == FORWARD_TABLE + direction, counting = kept && job == COUNTS;

                const Wide entry = (entering * Wide{1 / product.mantissa, -product.exponent}).normal();
                const Wide folded = width == 0 ? entry : ring.live == width ? ring[width - 1] : Wide{0, ZERO};
                ring.head = (ring.head - 1) & ring.mask;
                if (group.leads) {
                    ring.mantissas[ring.head] = entry.mantissa, ring.exponents[ring.head] = entry.exponent;
                    ring.floats[ring.head] = entry.plain(ring.scale);
                }
                ring.stale |= entry.exponent - ring.scale > HIGHEST;
                if (ring.live > 0 || entry.mantissa > 0) ring.live = min(ring.live + 1, width);
                tail = (tail * stay + folded).normal();
                __syncwarp();

                f64 dot;
                Wide sum;
                const int widest = !forward ? LENGTH : site == piece.run_to - 1 ? OVERHANG : listing;
                for (int which = widest; which >= 0; --which) {
                    dot = ring.sum(group, lengths_of(which));
                    const Wide in_tail = tail * (which ? constant(FIRST_IN_TAIL + 2 * which) : first_in_tail);
                    sum = Wide{dot, ring.scale}.normal() + in_tail;
                    if (which == SURVIVAL) censored = sum * product * step;
                    if (which == OVERHANG) beyond = sum * product * step;
                }
                const Wide left = sum * product * step;
                if (step.mantissa == 0) occupied = 0;
                if (group.leads) {
                    leaving[turn][s] = left;
                    if (chosen.shape[0]) shares[turn][s] = chosen[s] * occupied;
                    if (listing) table(site, s) = (forward ? censored : sum * product).logarithm();
                    if (tallying && forward && site + 1 >= piece.keep_from) {
                        scratch(stored_rows + site + 1 - piece.run_from, 0, s) = left.mantissa;
                        scratch(stored_rows + site + 1 - piece.run_from, 1, s) = left.exponent;
                    }
                }
                __syncthreads();

                f64 top = ZERO, total = 0;
                for (int from = 0; from < states; ++from)
                    top = fmax(top, move(direction, from).exponent + leaving[turn][from].exponent);
                for (int from = 0; from < states; ++from)
                    total += (move(direction, from) * leaving[turn][from]).plain(top);
                entering = {total, top};

                if (tallying && !forward) {
                    // The probabilities that a segment of this state begins with this symbol, and ends before it.
                    const i64 row = stored_rows + site - piece.run_from;
                    const auto before = [&](int from) { return Wide{scratch(row, 0, from), scratch(row, 1, from)}; };
                    const bool opening = site == piece.run_from;
                    f64 begun = 0;
                    for (int from = group.lane; from < (opening ? 1 : states); from += group.lanes) {
                        const Wide arriving = opening ? constant(START) : before(from) * move(FORWARD, from);
                        const f64 switched = (arriving * left * inverse).plain(0);
                        begun += switched;
                        if (counting && group.real) moved(slot, opening ? states : from, s) += switched;
                    }
                    begun = group.sum(begun);
                    if (counting && group.real) {
                        const f64 share = sum.mantissa > 0 ? begun / sum.mantissa : 0;
                        if (group.leads) {
                            emitted(slot, kind, s) += occupied;
                            tails(slot, 0, s) += (tail * first_in_tail).plain(sum.exponent) * share;
                        }
                        const f64 factor = Wide{share, ring.scale}.plain(sum.exponent);
                        for (int age = group.lane; age < (dot > 0 ? ring.live : 0); age += group.lanes)
                            lasted(slot, s, age) += ring.floats[ring.place(age)] * lengths_of(LENGTH)[age] * factor;
                    }
                    if (kept && job == POSTERIOR && (chosen.shape[0] ? threadIdx.x == 0 : group.leads)) {
                        f64 value = chosen.shape[0] ? 0 : occupied;
                        for (int from = 0; from < chosen.shape[0]; ++from) value += shares[turn][from];
                        table(site, s) = fmin(fmax(value, 0.0), 1.0);
                    }
                    if (!opening) occupied += (before(s) * entering * inverse).plain(0) - begun;
                }

                if (step.mantissa > 0) product = (product * step).normal();
                else tail = {0, ZERO}, ring.live = 0;

                if (f64* const seam = piece.seam(seams, site + forward, direction)) {
                    const int columns = (seams.shape[3] - 1) / states;
                    f64 highest = tail.exponent;
                    for (int age = group.lane; age < ring.live; age += group.lanes)
                        highest = fmax(highest, ring[age].exponent);
                    highest = largest_of_states(group, states, group.largest(highest) + product.exponent);
                    for (int age = group.lane; age < width; age += group.lanes)
                        seam[s * columns + 1 + age] =
                            age < ring.live ? (ring[age] * product).logarithm(highest) : -infinity();
                    if (group.leads) seam[s * columns] = (tail * product).logarithm(highest);
                    if (threadIdx.x == 0) seam[states * columns] = highest * LN2;
                }
            }

            if (forward) {
                const f64 top = largest_of_states(group, states, censored.exponent);
                if (group.leads) shares[turn][s] = censored.plain(top);
                __syncthreads();
                f64 total = 0;
                for (int from = 0; from < states; ++from) total += shares[turn][from];
                if (threadIdx.x == 0) ends[piece.origin] = Wide{total, top}.logarithm();
                if (total > 0) inverse = {1 / total, -top};
                occupied = censored.plain(top) * inverse.mantissa;
                if (job == COUNTS && piece.right_seam < 0 && group.leads)
                    tails(slot, 1, s) += beyond.plain(top) * inverse.mantissa;
            }
            __syncthreads();
        }
    }
}
