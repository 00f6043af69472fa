/* What a kernel does to each result before it stores it. */
#pragma once

#include "vector.h"

/* Results that have their bias and first addend, and are still in the nearest cache. */
typedef struct {
    float *values;
    int64_t pitch;
    int64_t pixel, pixels, channel, count; /* The first of each, and how many. */
    int64_t channels;                      /* Of the whole result. */
} Block;

struct Epilogue;
typedef void Activation(const struct Epilogue *, const Block *);

STRUCT(Bounds, float low, high;);

/* In the order in which they apply. Any pointer but the bias may be null. */
STRUCT(Epilogue,
    const float *bias; /* Padded to whole panels, as the slopes are. */
    const float *addend_before;
    const float *slopes;    /* For negative values. */
    Activation *activation; /* It applies all from the slopes on. Without one, the kernel itself only clamps. */
    float alpha, beta;
    Bounds bounds;
    float gain, offset;
    const float *addend_after; /* Both addends have their channels last, and no gaps. */
    int64_t multiplies;        /* Then the last one is a factor instead. */
);

static const Bounds UNBOUNDED = {-__builtin_inff(), __builtin_inff()};

/* Those that the kernel itself applies. */
INLINE const Bounds *own_bounds(const Epilogue *epilogue) { return epilogue->activation ? &UNBOUNDED : &epilogue->bounds; }

INLINE vec clamped(vec x, vec low, vec high) { return at_most(high, at_least(low, x)); }

INLINE vec hard_sigmoid(vec x, float alpha, float beta) { return clamped(alpha * x + beta, splat(0), splat(1)); }
