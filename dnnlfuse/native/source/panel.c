#include "panel.h"

/* How a pass differs from the simplest, which has a whole panel. One that fetches has rows ROW floats apart. */
enum { FETCHES = 1, PARTIAL = 2, NARROW = 4, WIDE = 8, SPARSE = 16 };

INLINE void sum_products(int rows, int kind, Sums sums, const Part *p, const float *inputs, const char *ahead, int64_t pace) {
    const float *weights = p->weights, *end = inputs + p->depth;
    const int64_t stride = kind & FETCHES ? ROW : p->input_pitch;
    /* A few sums would each wait for the one before, so stretches of the depth get their own. Memory also delivers
     * several streams faster than one. The order must not depend on the panel: equal filters are to give equal
     * bits, or a softmax of large, tied logits goes astray. */
    if (rows <= 3 && !(kind & WIDE)) {
        const int stretches = rows == 1 ? MOST_ROWS * 2 / 3 : 2;
        const int64_t length = p->depth / stretches;
        Sums own[MOST_ROWS];
        UNROLLED for (int stretch = 0; stretch < stretches; stretch++) clear(rows, own[stretch]);
        for (int64_t at = 0; at < length; at++) {
            UNROLLED for (int stretch = 0; stretch < stretches; stretch++, ahead += pace) {
                if (kind & FETCHES) fetch_weights(ahead);
                accumulate(rows, own[stretch], inputs + stretch * length + at, stride, weights + (stretch * length + at) * PANEL);
            }
        }
        UNROLLED for (int stretch = 0; stretch < stretches; stretch++) {
            UNROLLED for (int row = 0; row < rows; row++) sums[row][0] += own[stretch][row][0], sums[row][1] += own[stretch][row][1];
        }
        inputs += stretches * length, weights += stretches * length * PANEL;
    }
    /* An address can add a stride once or twice, so three rows share a pointer. */
    const int together = kind & FETCHES ? rows : 3;
    const float *thirds[MOST_ROWS / 3];
    UNROLLED for (int row = 0; row < rows; row += 3) thirds[row / 3] = inputs + row * stride;
    _Pragma("GCC unroll 2") for (; thirds[0] < end; weights += PANEL, ahead += pace) {
        if (kind & FETCHES) fetch_weights(ahead);
        if (kind & FETCHES && kind & WIDE) fetch_weights(ahead + p->second * sizeof(float));
        UNROLLED for (int row = 0; row < rows; row += together) {
            const float *input = thirds[row / 3]++;
            if (kind & WIDE) accumulate_twice(smaller(rows - row, together), sums + row, input, stride, weights, weights + p->second);
            else accumulate(smaller(rows - row, together), sums + row, input, stride, weights);
            if (!(kind & FETCHES)) OPAQUE(thirds[row / 3]);
        }
    }
}

INLINE void sum_products_at_places(Sums sums, const Part *p) {
    const int64_t stretches = 4, length = p->depth / stretches;
    UNROLLED for (int stretch = 1; stretch < stretches; stretch++) sums[stretch][0] = sums[stretch][1] = splat(0);
    for (const int32_t *place = p->places; place < p->places + length; place++) {
        UNROLLED for (int stretch = 0; stretch < stretches; stretch++) {
            const int64_t at = place[stretch * length];
            accumulate(1, sums + stretch, p->inputs + at, 0, p->weights + at * PANEL);
        }
    }
    for (int64_t rest = stretches * length; rest < p->depth; rest++) accumulate(1, sums, p->inputs + p->places[rest], 0, p->weights + p->places[rest] * PANEL);
    UNROLLED for (int stretch = 1; stretch < stretches; stretch++) sums[0][0] += sums[stretch][0], sums[0][1] += sums[stretch][1];
}

INLINE void prefetch_rows(int rows, int vectors, const float *row, int64_t pitch) {
    UNROLLED for (int left = rows; left; left--, row += pitch) {
        UNROLLED for (int at = 0; at < vectors * LANES; at += 16) __builtin_prefetch(row + at);
        OPAQUE(row);
    }
}

INLINE void store_rows(int rows, int kind, vec sums[][2], const Part *p, const float *earlier, float *result) {
    const int vectors = kind & NARROW ? 1 : 2;
    const int64_t last = kind & PARTIAL ? p->filters - (vectors - 1) * LANES : LANES; /* How much of the last vector exists. */
    if (earlier) UNROLLED for (int row = 0; row < rows; row++, earlier += p->earlier_pitch) {
        UNROLLED for (int half = 0; half < vectors; half++) sums[row][half] += load_some(earlier + half * LANES, half + 1 < vectors ? LANES : last);
        OPAQUE(earlier);
    }
    const Bounds bounds = *p->bounds;
    if (bounds.low != UNBOUNDED.low || bounds.high != UNBOUNDED.high) UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int half = 0; half < vectors; half++) sums[row][half] = clamped(sums[row][half], splat(bounds.low), splat(bounds.high));
    }
    UNROLLED for (int row = 0; row < rows; row++, result += p->pitch) {
        UNROLLED for (int half = 0; half < vectors; half++) store_some(result + half * LANES, sums[row][half], half + 1 < vectors ? LANES : last);
        OPAQUE(result);
    }
}

INLINE int most_rows(int kind) { return kind & WIDE ? WIDE_ROWS : MOST_ROWS; }

INLINE void multiply_rows(int rows, int kind, const Part *p, int64_t first, const char *ahead, int64_t pace) {
    if (rows > most_rows(kind)) return;
    const int vectors = kind & NARROW ? 1 : kind & WIDE ? 4 : 2;
    OPAQUE(first);
    const float *earlier = p->earlier ? p->earlier + first * p->earlier_pitch : NULL;
    float *result = p->result + first * p->pitch;
    prefetch_rows(rows, vectors, result, p->pitch);
    if (earlier && earlier != result) prefetch_rows(rows, vectors, earlier, p->earlier_pitch);
    Sums sums;
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = load(p->bias), sums[row][1] = load(p->bias + LANES);
        if (kind & WIDE) sums[WIDE_ROWS + row][0] = load(p->bias + PANEL), sums[WIDE_ROWS + row][1] = load(p->bias + PANEL + LANES);
    }
    if (kind & SPARSE) sum_products_at_places(sums, p);
    else sum_products(rows, kind, sums, p, p->inputs + first * p->input_pitch, ahead, pace);
    store_rows(rows, kind, sums, p, earlier, result);
    if (kind & WIDE) store_rows(rows, kind, sums + WIDE_ROWS, p, earlier ? earlier + PANEL : NULL, result + PANEL);
}

/* All passes but the last two are full, and those two share what is left. */
INLINE void multiply(int kind, const Part *part, const char *ahead) {
    const Part p = *part;
    const int most = most_rows(kind), pace = kind & FETCHES ? divided_up(sizeof(float) * PANEL, divided_up(p.rows, most)) : 0;
    int64_t first = 0;
    for (; p.rows - first >= 2 * most; first += most, ahead += pace * p.depth) multiply_rows(most, kind, &p, first, ahead, pace);
    for (int left, count; (left = p.rows - first); first += count, ahead += pace * p.depth) {
        count = left > most ? left / 2 : left;
        WITH_ROWS(count, multiply_rows, kind, &p, first, ahead, pace)
    }
}

void multiply_part(const Part *part, const float *next_weights) {
    if (part->places && part->filters <= LANES) multiply_rows(1, SPARSE | PARTIAL | NARROW, part, 0, NULL, 0);
    else if (part->places) multiply_rows(1, SPARSE | PARTIAL, part, 0, NULL, 0);
    else if (part->filters < LANES) multiply(PARTIAL | NARROW, part, NULL);
    else if (part->filters == LANES) multiply(NARROW, part, NULL);
    else if (part->filters < PANEL) multiply(PARTIAL, part, NULL);
    else if (panels_at_once(part->rows, part->filters) == 2 && next_weights) multiply(WIDE | FETCHES, part, (const char *)next_weights);
    else if (panels_at_once(part->rows, part->filters) == 2) multiply(WIDE, part, NULL);
    else if (next_weights) multiply(FETCHES, part, (const char *)next_weights);
    else multiply(0, part, NULL);
}
