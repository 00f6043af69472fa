/* What is particular to AVX-512 in the int8 kernels. */
#pragma once

#include "vector.h"

#define SPARE_OPERAND "v" /* A product leaves a register for one more operand. */
/* Skylake multiplies and adds on the same two ports, so only long runs spare it time. */
#define LEAST_MEAN_RUN 4
#define HAS_VNNI 1
#define VNNI(instruction) instruction

typedef __m512i Integers; /* Of any size. */
typedef __m256i Codes;    /* As many as two vectors have lanes. */

/* These two touch the first `count` codes only, or all if there are more. */
INLINE Codes load_codes(const uint8_t *from, int64_t count) {
    if (count >= 2 * LANES) return _mm256_loadu_si256((const __m256i *)from);
    if (count == LANES) return _mm256_zextsi128_si256(_mm_loadu_si128((const __m128i *)from));
    return _mm256_maskz_loadu_epi8((1u << count) - 1, from);
}

INLINE void store_codes(uint8_t *to, Codes codes, int64_t count) {
    if (count >= 2 * LANES) _mm256_storeu_si256((__m256i *)to, codes);
    else if (count == LANES) _mm_storeu_si128((__m128i *)to, _mm256_castsi256_si128(codes));
    else _mm256_mask_storeu_epi8(to, (1u << count) - 1, codes);
}

INLINE Codes larger_codes(Codes a, Codes b) { return _mm256_max_epu8(a, b); }

INLINE __m128i half_of(Codes codes, int half) { return half ? _mm256_extracti128_si256(codes, 1) : _mm256_castsi256_si128(codes); }

/* With saturation. Packing them into words has worked within each 128 bits, and this puts them in order. */
INLINE Codes words_as_codes(Integers words) {
    const Integers order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
    return _mm512_castsi512_si256(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(words, words)));
}
