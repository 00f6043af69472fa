/* What is particular to AVX2 in the int8 kernels. */
#pragma once

#include "vector.h"

#define SPARE_OPERAND "m" /* A product leaves no register for one more operand. */
/* Zen multiplies on fewer ports than it adds on, so it always takes runs. */
#define LEAST_MEAN_RUN 1

typedef __m256i Integers; /* Of any size. */
typedef __m128i Codes;    /* As many as two vectors have lanes. */

/* These two touch the first `count` codes only, or all if there are more. */
INLINE Codes load_codes(const uint8_t *from, int64_t count) {
    if (count >= 2 * LANES) return _mm_loadu_si128((const __m128i *)from);
    if (count == LANES) return _mm_loadl_epi64((const __m128i *)from);
    Codes some = {0};
    memcpy(&some, from, count);
    return some;
}

INLINE void store_codes(uint8_t *to, Codes codes, int64_t count) {
    if (count >= 2 * LANES) return _mm_storeu_si128((__m128i *)to, codes);
    if (count & 8) _mm_storeu_si64(to, codes), to += 8, codes = _mm_srli_si128(codes, 8);
    if (count & 4) _mm_storeu_si32(to, codes), to += 4, codes = _mm_srli_si128(codes, 4);
    if (count & 2) _mm_storeu_si16(to, codes), to += 2, codes = _mm_srli_si128(codes, 2);
    if (count & 1) *to = _mm_cvtsi128_si32(codes);
}

INLINE Codes larger_codes(Codes a, Codes b) { return _mm_max_epu8(a, b); }

INLINE __m128i half_of(Codes codes, int half) { return half ? _mm_srli_si128(codes, LANES) : codes; }

/* Packing works within each 128 bits. This puts what it leaves in order. */
INLINE Codes in_order(Integers packed) {
    return _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0)));
}
