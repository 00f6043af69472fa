/* Packing the weights of an int8 product: see runs.h. */

#include "runs.h"

#define MOST_SIZE 255

STRUCT(PackRunsArguments,
    int64_t filters, steps, has_vnni;
    const int8_t *codes; /* [panel][step][filter][input] */
    char *packed;
);

static int run_length(const int8_t *codes, int64_t steps) {
    int16_t sizes[2 * PANEL] = {0};
    int length = 0;
    for (int overflows = 0; length < smaller(steps, UINT8_MAX); length++, codes += sizeof(Pair)) {
        for (int lane = 0; lane < 2 * PANEL; lane++) {
            sizes[lane] += __builtin_abs(codes[2 * lane]) + __builtin_abs(codes[2 * lane + 1]);
            overflows |= sizes[lane] > MOST_SIZE;
        }
        if (overflows && length) break;
    }
    return length;
}

/* Writes their lengths, and says whether they are long enough. */
static int find_runs(const int8_t *codes, int64_t steps, uint8_t *lengths) {
    int64_t runs = 0;
    for (int64_t done = 0; (lengths[runs] = run_length(codes + done * sizeof(Pair), steps - done));) done += lengths[runs++];
    return steps >= LEAST_MEAN_RUN * runs;
}

/* Copies one vector of weights and adds it to its filters' totals. Returns the sums of its pairs, in 16 bits. */
INLINE Integers take_weights(const int8_t *codes, Integers *to, Integers *totals) {
    memcpy(to, codes, sizeof(Integers));
    const Integers pairs = INTRINSIC(maddubs_epi16)(INTRINSIC(set1_epi8)(1), *to);
    *totals = INTRINSIC(add_epi32)(*totals, INTRINSIC(madd_epi16)(pairs, INTRINSIC(set1_epi16)(1)));
    return pairs;
}

/* These two return the end of what they wrote. */
static Integers *pack_in_runs(const int8_t *codes, const uint8_t *lengths, Integers *to, Pair totals) {
    for (; *lengths; codes += *lengths * sizeof(Pair), to += 2 * (*lengths++ + 1)) {
        for (int half = 0; half < 2; half++) {
            Integers sums = {0};
            for (int at = half; at < 2 * *lengths; at += 2) {
                sums = INTRINSIC(add_epi16)(sums, take_weights(codes + at * VECTOR_BYTES, to + 2 + at, totals + half));
            }
            to[half] = INTRINSIC(mullo_epi16)(sums, INTRINSIC(set1_epi16)(-MIDDLE));
        }
    }
    return to;
}

static Integers *pack_in_steps(const int8_t *codes, int64_t steps, int vectors, Integers *to, Pair totals) {
    for (; steps; steps--, codes += sizeof(Pair)) {
        for (int half = 0; half < vectors; half++) take_weights(codes + half * VECTOR_BYTES, to++, totals + half);
    }
    return to;
}

static int pack_runs(const PackRunsArguments *a) {
    const int64_t panels = divided_up(a->filters, PANEL), steps = a->steps;
    Integers *next = (Integers *)a->packed + 2 * divided_up(panels * sizeof(Panel), sizeof(Pair));
    for (int64_t index = 0; index < panels; index++) {
        const int8_t *codes = a->codes + index * steps * sizeof(Pair);
        const int vectors = vectors_in(index, a->filters);
        uint8_t *lengths = (uint8_t *)next;
        Integers *to = next + 2 * divided_up(steps + 1, sizeof(Pair));
        Panel *panel = (Panel *)a->packed + index;
        *panel = (Panel){.lengths = (char *)lengths - a->packed, .weights = (char *)to - a->packed};
        if (vectors == 2 && !a->has_vnni && find_runs(codes, steps, lengths)) next = pack_in_runs(codes, lengths, to, panel->totals);
        else *lengths = 0, next = pack_in_steps(codes, steps, vectors, to, panel->totals);
    }
    return 0;
}

MICROKERNEL(pack_runs, PackRunsArguments, .panel = PANEL, .channels = STEP);
