/* One vector register of floats. Each build has a simd.h in its own folder, which gives the width. */
#pragma once

#include <immintrin.h>
#include <omp.h>
#include <string.h>

#include "export.h"

#define INLINE static inline __attribute__((always_inline))
/* Hides where a pointer came from. Or an unrolled loop gets one for each round, and they spill. */
#define OPAQUE(variable) __asm__("" : "+r"(variable))
#define UNROLLED _Pragma("GCC unroll 36")

#include "simd.h"

#define VECTOR_BYTES (4 * LANES)

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divided_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Where part `index` starts, when `total` things are divided evenly into `parts`. */
INLINE int64_t share(int64_t total, int64_t parts, int64_t index) { return total * index / parts; }

INLINE vec splat(float x) { return INTRINSIC(set1_ps)(x); }
INLINE vec load(const float *from) { return INTRINSIC(loadu_ps)(from); }
INLINE void store(float *to, vec x) { INTRINSIC(storeu_ps)(to, x); }

/* A NaN in `x` comes through both. */
INLINE vec at_least(vec bound, vec x) { return INTRINSIC(max_ps)(bound, x); }
INLINE vec at_most(vec bound, vec x) { return INTRINSIC(min_ps)(bound, x); }

INLINE integers lane_numbers(void) {
    integers numbers;
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* `mask` is the result of a comparison. */
INLINE vec chosen(integers mask, vec if_true, vec if_false) { return (vec)((mask & (integers)if_true) | (~mask & (integers)if_false)); }

/* A NaN in either comes through. */
INLINE vec greater_of(vec a, vec b) { return (vec)((integers)at_least(a, b) | (a != a)); }

/* These touch the first `count` lanes only, or all if there are more. */
INLINE vec load_some(const float *from, int64_t count) { return count >= LANES ? load(from) : load_first(from, count); }

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) store(to, x);
    else store_first(to, x, count);
}
