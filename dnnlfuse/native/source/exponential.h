#pragma once

#include "vector.h"

#define LOG2_E 1.44269504f

/* 2^n e^r, where n is x / ln 2 rounded. It is 0 below -88, and infinite above 88.4. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912 + 127; /* 1.5 * 2^23: adding it leaves n's biased exponent in the low bits. */
    x = at_most(splat(88.5f), at_least(splat(-88), x));
    vec biased = x * LOG2_E + rounder, n = biased - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return series * (vec)((integers)biased << 23);
}

/* The quicker way, for where the rounding of t is of no account. The polynomial is a minimax fit, good to 1e-7. */
INLINE vec power_of_two(vec t) {
    const vec f = fraction_of(t);
    return times_power_of_two(1 + f * (0.693151312f + f * (0.240164450f + f * (0.0557999131f + f * (9.01703032e-3f + f * 1.86713007e-3f)))), t);
}

/* For x up to 0. It is 0 below -70, so that its products are seldom denormals, which are slow. */
INLINE vec fading(vec x) { return zero_below(x, -70, power_of_two(at_least(splat(-120), x * LOG2_E))); }
