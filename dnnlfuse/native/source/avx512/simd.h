/* What is particular to AVX-512. */
#pragma once

#define LANES 16
#define MOST_ROWS 12 /* Whose pairs of sums fit the registers. */
#define INTRINSIC(name) _mm512_##name
#define ROUNDED(x, how) _mm512_roundscale_ps(x, how | _MM_FROUND_NO_EXC)

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
INLINE vec load_first(const float *from, int64_t count) { return _mm512_maskz_loadu_ps((1u << count) - 1, from); }
INLINE void store_first(float *to, vec x, int64_t count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, x); }
INLINE int any_of(integers mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }
INLINE vec permuted(vec x, integers lanes) { return _mm512_permutexvar_ps((__m512i)lanes, x); }

/* avx2/simd.h describes these. */
INLINE vec fraction_of(vec t) { return _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE vec times_power_of_two(vec x, vec t) { return _mm512_scalef_ps(x, t); }
INLINE vec zero_below(vec x, float bound, vec y) { return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, _mm512_set1_ps(bound), _CMP_NLT_UQ), y); }
