/* What is particular to AVX-512. */
#pragma once

#define LANES 16
#define MOST_ROWS 12 /* Whose pairs of sums fit the registers. */
#define INTRINSIC(name) _mm512_##name

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
INLINE vec load_first(const float *from, int64_t count) { return _mm512_maskz_loadu_ps((1u << count) - 1, from); }
INLINE void store_first(float *to, vec x, int64_t count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, x); }
INLINE vec permuted(vec x, integers lanes) { return _mm512_permutexvar_ps((__m512i)lanes, x); }
