#include "panel.h"

/* Too few sums would each wait for the one before, so even and odd inputs then have their own. */
INLINE void sum_products(int rows, Sums sums, const float *inputs, const float *weights, int64_t depth, const char *ahead, int64_t pace) {
    const float *end = inputs + depth;
    if (rows <= 3) {
        Sums odd;
        clear(rows, odd);
        for (; inputs + 1 < end; inputs += 2, weights += 2 * PANEL, ahead += 2 * pace) {
            fetch_weights(ahead), fetch_weights(ahead + pace);
            accumulate(rows, sums, inputs, ROW, weights);
            accumulate(rows, odd, inputs + 1, ROW, weights + PANEL);
        }
        UNROLLED for (int row = 0; row < rows; row++) sums[row][0] += odd[row][0], sums[row][1] += odd[row][1];
    }
    _Pragma("GCC unroll 4") for (; inputs < end; inputs++, weights += PANEL, ahead += pace) {
        fetch_weights(ahead);
        accumulate(rows, sums, inputs, ROW, weights);
    }
}

INLINE void multiply_rows(int rows, const Part *p, int64_t first, const float *inputs, const char *ahead, int64_t pace) {
    const int64_t count = p->filters, pitch = p->pitch;
    const float *earlier = p->earlier ? p->earlier + first * p->earlier_pitch : NULL;
    float *result = p->result + first * pitch;
    Sums sums;
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = load(p->bias), sums[row][1] = load(p->bias + LANES);
        UNROLLED for (int line = 0; line < LANES / 8; line++) {
            __builtin_prefetch(result + row * pitch + 16 * line);
            if (earlier) __builtin_prefetch(earlier + row * p->earlier_pitch + 16 * line);
        }
    }
    sum_products(rows, sums, inputs, p->weights, p->depth, ahead, pace);
    const vec low = splat(p->bounds->low), high = splat(p->bounds->high);
    if (count >= PANEL) {
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int half = 0; half < 2; half++) {
                if (earlier) sums[row][half] += load(earlier + row * p->earlier_pitch + half * LANES);
                store(result + row * pitch + half * LANES, clamped(sums[row][half], low, high));
            }
        }
        return;
    }
    Sums spilled;
    UNROLLED for (int row = 0; row < rows; row++) spilled[row][0] = sums[row][0], spilled[row][1] = sums[row][1];
    for (int row = 0; row < rows; row++) {
        for (int64_t lane = 0; lane < count; lane += LANES) {
            vec y = spilled[row][lane / LANES];
            if (earlier) y += load_some(earlier + row * p->earlier_pitch + lane, count - lane);
            store_some(result + row * pitch + lane, clamped(y, low, high), count - lane);
        }
    }
}

void multiply_part(const Part *part, const float *inputs, int64_t rows, const float *next_weights) {
    const int passes = divided_up(rows, MOST_ROWS), pace = divided_up(sizeof(float) * PANEL, passes);
    const int fewest = (int)rows / passes, longer = (int)rows % passes;
    const char *ahead = (const char *)next_weights;
    for (int pass = 0, first = 0; pass < passes; pass++, ahead += pace * part->depth) {
        int count = fewest + (pass < longer);
        WITH_ROWS(count, multiply_rows, part, first, inputs + first * ROW, ahead, pace)
        first += count;
    }
}
