/* What is particular to AVX2. */
#pragma once

#define LANES 8
#define MOST_ROWS 6 /* Whose pairs of sums fit the registers. */
#define INTRINSIC(name) _mm256_##name
#define ROUNDED(x, how) _mm256_round_ps(x, how | _MM_FROUND_NO_EXC)

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
INLINE __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_first(const float *from, int64_t count) { return _mm256_maskload_ps(from, first_lanes(count)); }
INLINE void store_first(float *to, vec x, int64_t count) { _mm256_maskstore_ps(to, first_lanes(count), x); }
INLINE int any_of(integers mask) { return _mm256_movemask_ps((vec)mask) != 0; }
INLINE vec permuted(vec x, integers lanes) { return _mm256_permutevar8x32_ps(x, (__m256i)lanes); }

/* t - floor(t), or 0 for an infinity. */
INLINE vec fraction_of(vec t) {
    t = _mm256_min_ps(_mm256_set1_ps(128), _mm256_max_ps(_mm256_set1_ps(-127), t));
    return t - _mm256_floor_ps(t);
}

/* x * 2^floor(t). A result that would be a denormal may be 0. */
INLINE vec times_power_of_two(vec x, vec t) {
    t = _mm256_min_ps(_mm256_set1_ps(128), _mm256_max_ps(_mm256_set1_ps(-127), t));
    return x * (vec)(((integers)_mm256_cvtps_epi32(_mm256_floor_ps(t)) + 127) << 23);
}

/* 0 where x is below the bound, and y elsewhere. */
INLINE vec zero_below(vec x, float bound, vec y) { return (vec)(~(x < bound) & (integers)y); }
