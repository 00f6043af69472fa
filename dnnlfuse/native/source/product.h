/* The heart of a matrix product: a few rows times a panel of weights, summed in registers. */
#pragma once

#include "vector.h"

/* A panel holds, for each input, the weights of this many outputs. */
#define PANEL (2 * LANES)

typedef vec Sums[MOST_ROWS][2];

INLINE void clear(int rows, Sums sums) {
    UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = splat(0);
}

/* Add one input's products. Rows are `stride` floats apart. */
INLINE void accumulate(int rows, vec sums[][2], const float *input, int64_t stride, const float *weights) {
    vec left = load(weights), right = load(weights + LANES);
    UNROLLED for (int row = 0; row < rows; row++) {
        vec x = splat(input[row * stride]);
        sums[row][0] += x * left;
        sums[row][1] += x * right;
    }
}

/* Half the rows on two whole panels take fewer loads for each product. AVX2 has too few registers for that. */
#define MOST_PANELS_AT_ONCE (MOST_ROWS >= 12 ? 2 : 1)
#define WIDE_ROWS (MOST_ROWS / 2)

INLINE int panels_at_once(int64_t rows, int64_t filters) { return rows >= WIDE_ROWS && filters >= 2 * PANEL ? MOST_PANELS_AT_ONCE : 1; }

/* The second panel's sums start at row WIDE_ROWS. */
INLINE void accumulate_twice(int rows, vec sums[][2], const float *input, int64_t stride, const float *weights, const float *second) {
    const vec factors[4] = {load(weights), load(weights + LANES), load(second), load(second + LANES)};
    UNROLLED for (int row = 0; row < rows; row++) {
        vec x = splat(input[row * stride]);
        UNROLLED for (int v = 0; v < 4; v++) sums[row + v / 2 * WIDE_ROWS][v % 2] += x * factors[v];
    }
}

/* As many bytes as one input's weights take, into the second-level cache. */
INLINE void fetch_weights(const char *at) {
    UNROLLED for (int line = 0; line < LANES / 8; line++) __builtin_prefetch(at + 64 * line, 0, 2);
}

/* Sums stay in registers only if their number is a constant, so `function` is compiled for each. */
#define ROWS_CASE(rows, function, ...) \
    case rows: if (rows <= MOST_ROWS) function(rows, __VA_ARGS__); break;
#define WITH_ROWS(rows, ...)                                                              \
    switch (rows) {                                                                       \
        ROWS_CASE(1, __VA_ARGS__) ROWS_CASE(2, __VA_ARGS__) ROWS_CASE(3, __VA_ARGS__)     \
        ROWS_CASE(4, __VA_ARGS__) ROWS_CASE(5, __VA_ARGS__) ROWS_CASE(6, __VA_ARGS__)     \
        ROWS_CASE(7, __VA_ARGS__) ROWS_CASE(8, __VA_ARGS__) ROWS_CASE(9, __VA_ARGS__)     \
        ROWS_CASE(10, __VA_ARGS__) ROWS_CASE(11, __VA_ARGS__) ROWS_CASE(12, __VA_ARGS__)  \
    }
