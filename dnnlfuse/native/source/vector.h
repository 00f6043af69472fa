/* One vector register of floats. The library is compiled once for each width. */
#pragma once

#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#define KERNEL __attribute__((visibility("default"))) int
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 36")

#ifdef __AVX512F__
#define LANES 16
#define INTRINSIC(name) _mm512_##name
#else
#define LANES 8
#define INTRINSIC(name) _mm256_##name
#endif

#define VECTOR_BYTES (4 * LANES)

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));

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

/* These touch the first `count` lanes only, or all if there are more. */
#ifdef __AVX512F__
INLINE vec load_some(const float *from, int64_t count) {
    if (count >= LANES) return load(from);
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) store(to, x);
    else _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
}
#else
INLINE __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_some(const float *from, int64_t count) {
    if (count >= LANES) return load(from);
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) store(to, x);
    else _mm256_maskstore_ps(to, first_lanes(count), x);
}
#endif
