/* What a kernel does to each result before it stores it: the post-ops that our kernels carry. */
#pragma once

#include "curves.h"

typedef struct {
    float low, high, curve, alpha, beta;
} Activation;

static const Activation UNBOUNDED = {-__builtin_inff(), __builtin_inff()};

typedef struct {
    const float *bias; /* Padded to whole panels, as the slopes are. */
    const float *addend_before;
    const float *slopes; /* For negative values. */
    const Activation *activation;
    const float *addend_after; /* Both addends have their channels last, and no gaps. */
} Finish;

INLINE int only_clamps(const Finish *how) { return !how->slopes && !how->activation->curve && !how->addend_after; }

INLINE vec clamped(vec x, vec low, vec high) { return at_most(high, at_least(low, x)); }

/* `at` is the element's offset in an addend, and `count` how many channels remain from `channel` on. */
INLINE vec activated(int curve, const Finish *how, vec x, int64_t channel, int64_t at, int64_t count) {
    const Activation *a = how->activation;
    if (how->slopes) x = at_least(splat(0), x) + load(how->slopes + channel) * at_most(splat(0), x);
    x = curved(curve, a->alpha, a->beta, x);
    x = clamped(x, splat(a->low), splat(a->high));
    return how->addend_after ? x + load_some(how->addend_after + at, count) : x;
}

/* For results that have their bias and first addend, and are still in the nearest cache. */
void activate(
    const Finish *how, float *result, int64_t pitch, int64_t pixel, int64_t pixels, int64_t channels, int64_t first, int64_t count
);
