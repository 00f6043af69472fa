/* What a kernel does to each result before it stores it: the post-ops that our kernels carry. */
#pragma once

#include "vector.h"

typedef struct {
    const float *bias; /* Padded to whole panels, as the slopes are. */
    const float *addend_before;
    const float *slopes; /* For negative values. */
    const float *bounds;
    const float *addend_after; /* Both addends lie as the result does. */
} Finish;

/* `at` is the element's offset in the result, and `count` how many channels remain from `channel` on. */
INLINE vec finished(const Finish *how, vec x, int64_t channel, int64_t at, int64_t count) {
    x += load(how->bias + channel);
    if (how->addend_before) x += load_some(how->addend_before + at, count);
    if (how->slopes) x = at_least(splat(0), x) + load(how->slopes + channel) * at_most(splat(0), x);
    x = at_most(splat(how->bounds[1]), at_least(splat(how->bounds[0]), x));
    return how->addend_after ? x + load_some(how->addend_after + at, count) : x;
}
