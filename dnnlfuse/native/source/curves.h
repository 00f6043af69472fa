/* Activations that need an exponential. Each is within a few millionths of max(1, |result|). */
#pragma once

#include "vector.h"

typedef int32_t integers __attribute__((vector_size(4 * LANES)));

/* As kernels/finish.py numbers them. */
enum { NO_CURVE, LOGISTIC, SWISH, HARD_SWISH, GELU_ERF, GELU_TANH };

/* 2^n e^r, where n is x / ln 2 rounded. It is 0 below -88, and infinite above 88.4. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912 + 127; /* 1.5 * 2^23: adding it leaves n's biased exponent in the low bits. */
    x = at_most(splat(88.5f), at_least(splat(-88), x));
    vec biased = x * 1.44269504f + rounder, n = biased - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return series * (vec)((integers)biased << 23);
}

/* The normal distribution's tail is by formula 7.1.26 of Abramowitz and Stegun. */
INLINE vec gelu_erf(vec x) {
    vec size = at_most(splat(20), at_least(-x, x)), t = 1 / (1 + 0.2316419f * size);
    vec sum = t * (0.127414796f + t * (-0.142248368f + t * (0.7107068705f + t * (-0.7265760135f + t * 0.5307027145f))));
    return at_least(splat(0), x) - size * sum * exponential(-0.5f * size * size);
}

INLINE vec curved(int curve, float alpha, float beta, vec x) {
    switch (curve) {
    case LOGISTIC: return 1 / (1 + exponential(-x));
    case SWISH: return x / (1 + exponential(-alpha * x));
    case HARD_SWISH: return x * at_most(splat(1), at_least(splat(0), alpha * x + beta));
    case GELU_ERF: return gelu_erf(x);
    case GELU_TANH: return x / (1 + exponential(x * (-1.5957691216f - 0.0713548163f * x * x)));
    default: return x;
    }
}
