#include "panel.h"

/* How a pass differs from the simplest, which has a whole panel. One that fetches has rows ROW floats apart. */
enum { FETCHES = 1, PARTIAL = 2, NARROW = 4 };

INLINE void sum_products(int rows, int kind, Sums sums, const Part *p, const float *inputs, const char *ahead, int64_t pace) {
    const float *weights = p->weights, *end = inputs + p->depth;
    const int64_t stride = kind & FETCHES ? ROW : p->input_pitch;
    /* A few sums would each wait for the one before, so odd inputs get their own. The order must not depend on
     * the panel: equal filters are to give equal bits, or a softmax of large, tied logits goes astray. */
    if (rows <= 3) {
        Sums odd;
        clear(rows, odd);
        for (; inputs + 1 < end; inputs += 2, weights += 2 * PANEL, ahead += 2 * pace) {
            if (kind & FETCHES) fetch_weights(ahead), fetch_weights(ahead + pace);
            accumulate(rows, sums, inputs, stride, weights);
            accumulate(rows, odd, inputs + 1, stride, weights + PANEL);
        }
        UNROLLED for (int row = 0; row < rows; row++) sums[row][0] += odd[row][0], sums[row][1] += odd[row][1];
    }
    _Pragma("GCC unroll 2") for (; inputs < end; inputs++, weights += PANEL, ahead += pace) {
        if (kind & FETCHES) fetch_weights(ahead);
        accumulate(rows, sums, inputs, stride, weights);
    }
}

INLINE void multiply_rows(int rows, int kind, const Part *p, int64_t first, const char *ahead, int64_t pace) {
    const float *earlier = p->earlier ? p->earlier + first * p->earlier_pitch : NULL;
    float *result = p->result + first * p->pitch;
    Sums sums;
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = load(p->bias), sums[row][1] = load(p->bias + LANES);
        UNROLLED for (int line = 0; line < LANES / 8; line++) {
            __builtin_prefetch(result + row * p->pitch + 16 * line);
            if (earlier) __builtin_prefetch(earlier + row * p->earlier_pitch + 16 * line);
        }
    }
    sum_products(rows, kind, sums, p, p->inputs + first * p->input_pitch, ahead, pace);
    const vec low = splat(p->bounds->low), high = splat(p->bounds->high);
    UNROLLED for (int row = 0; row < rows; row++, result += p->pitch) {
        UNROLLED for (int half = 0; half < 2; half++) {
            if (half && kind & NARROW) break;
            const int64_t count = kind & PARTIAL ? p->filters - half * LANES : LANES;
            if (earlier) sums[row][half] += load_some(earlier + row * p->earlier_pitch + half * LANES, count);
            store_some(result + half * LANES, clamped(sums[row][half], low, high), count);
        }
    }
}

/* All passes but the last two are full, and those two share what is left. */
INLINE void multiply(int kind, const Part *part, const char *ahead) {
    const Part p = *part;
    const int pace = kind & FETCHES ? divided_up(sizeof(float) * PANEL, divided_up(p.rows, MOST_ROWS)) : 0;
    int64_t first = 0;
    for (; p.rows - first >= 2 * MOST_ROWS; first += MOST_ROWS, ahead += pace * p.depth) multiply_rows(MOST_ROWS, kind, &p, first, ahead, pace);
    for (int left, count; (left = p.rows - first); first += count, ahead += pace * p.depth) {
        count = left > MOST_ROWS ? left / 2 : left;
        WITH_ROWS(count, multiply_rows, kind, &p, first, ahead, pace)
    }
}

void multiply_part(const Part *part, const float *next_weights) {
    if (part->filters <= LANES) multiply(PARTIAL | NARROW, part, NULL);
    else if (part->filters < PANEL) multiply(PARTIAL, part, NULL);
    else if (next_weights) multiply(FETCHES, part, (const char *)next_weights);
    else multiply(0, part, NULL);
}
