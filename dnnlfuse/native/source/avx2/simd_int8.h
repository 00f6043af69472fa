/* What is particular to AVX2 in the int8 kernels. */
#pragma once

#include "vector.h"

#define SPARE_OPERAND "m" /* A product leaves no register for one more operand. */
/* Zen multiplies on fewer ports than it adds on, so even short runs spare it time. */
#define LEAST_MEAN_RUN 2
/* Older compilers come with assemblers that lack this encoding. */
#if __GNUC__ >= 11 || __clang_major__ >= 12
#define HAS_VNNI 1
#define VNNI(instruction) "%{vex%} " instruction
#else
#define HAS_VNNI 0
#define VNNI(instruction) "ud2 #"
#endif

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

/* With saturation. Packing them into words has worked within each 128 bits, and this puts them in order. */
INLINE Codes words_as_codes(Integers words) {
    return _mm_shuffle_epi32(_mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)), 0xD8);
}
