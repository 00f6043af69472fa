/* What is particular to AVX2. */
#pragma once

#define LANES 8
#define MOST_ROWS 6 /* Whose pairs of sums fit the registers. */
#define INTRINSIC(name) _mm256_##name

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
INLINE __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_first(const float *from, int64_t count) { return _mm256_maskload_ps(from, first_lanes(count)); }
INLINE void store_first(float *to, vec x, int64_t count) { _mm256_maskstore_ps(to, first_lanes(count), x); }
INLINE vec permuted(vec x, integers lanes) { return _mm256_permutevar8x32_ps(x, (__m256i)lanes); }
