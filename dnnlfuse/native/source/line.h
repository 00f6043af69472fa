/* Working along one dense line of floats. */
#pragma once

#include "vector.h"

#define VALUES_A_JOB 4096

#define EACH_VECTOR(length) for (int64_t at = 0, left = (length); left > 0; at += LANES, left -= LANES)

/* The first `count` lanes of `x`, and `other` in the rest. */
INLINE vec first_of(vec x, int64_t count, float other) {
    return count >= LANES ? x : chosen(lane_numbers() < (int32_t)count, x, splat(other));
}

INLINE float sum_of_lanes(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) x += permuted(x, lane_numbers() ^ half);
    return x[0];
}

/* A NaN comes through. */
INLINE float largest_lane(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) x = greater_of(x, permuted(x, lane_numbers() ^ half));
    return x[0];
}

/* Of x - centre, or of its square. Summing in stretches bounds the rounding error of a long line. */
INLINE float sum_of_line(const float *x, int64_t length, float centre, int squares) {
    vec total = splat(0), stretch = splat(0);
    EACH_VECTOR(length) {
        const vec term = first_of(load_some(x + at, left) - centre, left, 0);
        stretch += squares ? term * term : term;
        if (at % (64 * LANES) == 63 * LANES) total += stretch, stretch = splat(0);
    }
    return sum_of_lanes(total + stretch);
}

/* Of the values times `sign`. A NaN comes through. */
INLINE float largest_of_line(const float *x, int64_t length, float sign) {
    vec most = splat(-__builtin_inff());
    integers is_nan = {0};
    EACH_VECTOR(length) {
        const vec value = first_of(sign * load_some(x + at, left), left, -__builtin_inff());
        most = at_least(value, most), is_nan |= value != value;
    }
    return largest_lane((vec)((integers)most | is_nan));
}
