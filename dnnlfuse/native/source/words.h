/* Matrices as whole numbers of 16 bits, two in the place of a float. VNNI multiplies them twice as fast. */
#pragma once

#include "codes.h"
#include "line.h"

#define LEVELS 5792 /* The largest size in a column: 12.5 bits. */
/* So the sizes of the factors that meet it may add up to this, and the sum still fits 32 bits. */
#define MOST_FACTORS (INT32_MAX / LEVELS)

INLINE vec size_of(vec x) { return (vec)((integers)x & INT32_MAX); }

INLINE vec paired(vec first, vec second) {
    return (vec)(((integers)INTRINSIC(cvtps_epi32)(first) & UINT16_MAX) | (integers)INTRINSIC(cvtps_epi32)(second) << 16);
}

/* For `count` such factors, given the sum of their sizes and a bound on each. Rounding may add to both. */
INLINE vec step_for(int64_t count, vec sum, vec most) {
    return at_least(splat(__FLT_MIN__), greater_of(sum * (1.f / (MOST_FACTORS - count)), most * (1.f / (INT16_MAX - 1))));
}

/* What one step is worth in each column. It is not finite if any value is not. */
static void find_steps(const float *x, int64_t rows, int64_t columns, float *steps) {
    EACH_VECTOR(columns) {
        vec most = splat(LEVELS * __FLT_MIN__);
        for (int64_t row = 0; row < rows; row++) most = greater_of(most, size_of(load_some(x + row * columns + at, left)));
        store_some(steps + at, most / LEVELS, left);
    }
}

/* These two work in place. Here neighbours in a row make a pair, and each row keeps its start. */
static void pair_columns(float *x, int64_t rows, int64_t columns, const float *steps) {
    typedef int16_t Words __attribute__((vector_size(2 * LANES)));
    EACH_VECTOR(columns) {
        const vec gain = 1 / load_some(steps + at, left);
        for (float *row = x; row < x + rows * columns; row += columns) {
            const Words words = __builtin_convertvector((integers)INTRINSIC(cvtps_epi32)(load_some(row + at, left) * gain), Words);
            if (left >= LANES) memcpy((int16_t *)row + at, &words, sizeof words);
            else memcpy((int16_t *)row + at, &words, left * sizeof(int16_t));
        }
    }
}

/* Each value is multiplied by its column's gain. Half the rows remain. */
static void pair_rows(float *x, int64_t rows, int64_t columns, const float *gains) {
    EACH_VECTOR(columns) {
        const vec gain = load_some(gains + at, left);
        for (int64_t row = 0; row < rows; row += 2) {
            const float *from = x + row * columns + at;
            const vec second = row + 1 < rows ? load_some(from + columns, left) : splat(0);
            store_some(x + row / 2 * columns + at, paired(load_some(from, left) * gain, second * gain), left);
        }
    }
}
