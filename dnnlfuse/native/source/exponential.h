#pragma once
#include "vector.h"

/* 2^n e^r, where n is x / ln 2 rounded. It is 0 below -88, and infinite above 88.4. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912 + 127; /* 1.5 * 2^23: adding it leaves n's biased exponent in the low bits. */
    x = at_most(splat(88.5f), at_least(splat(-88), x));
    vec biased = x * 1.44269504f + rounder, n = biased - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return series * (vec)((integers)biased << 23);
}
