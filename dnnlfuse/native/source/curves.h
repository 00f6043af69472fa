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

/* The normal distribution is a minimax fit, good to 2e-7, and is taken to be 0 and 1 beyond 5.4. */
INLINE vec gelu_erf(vec x) {
    x = at_least(splat(-5.4f), x);
    const vec z = at_most(splat(5.4f), x), s = z * z;
    vec above = 0.398942245f + s * (0.0333721209f + s * (4.65084332e-3f + s * (1.64320441e-4f + s * (6.35999736e-6f + s * 2.33867331e-8f))));
    vec below = 1 + s * (0.250317591f + s * (0.0283786226f + s * (1.85897443e-3f + s * (7.23997101e-5f + s * 1.21658928e-6f))));
    return x * (0.5f + z * above / below);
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
