/* Arithmetic on 8-bit codes. Each build has a simd_int8.h in its own folder. */
#pragma once

#include "simd_int8.h"

typedef Integers Pair[2]; /* One value for each of a panel's filters, in 32 bits, or two in 16, or four in 8. */

INLINE integers widened(Codes codes, int half) { return (integers)INTRINSIC(cvtepu8_epi32)(half_of(codes, half)); }
INLINE vec as_floats(Codes codes, int half) { return __builtin_convertvector(widened(codes, half), vec); }

/* It saturates, unless a value is too large for 32 bits. */
INLINE Codes as_codes(vec first, vec second) {
    return words_as_codes(INTRINSIC(packs_epi32)(INTRINSIC(cvtps_epi32)(first), INTRINSIC(cvtps_epi32)(second)));
}

/* The same for four vectors, which fill one. */
INLINE Integers four_as_codes(const vec *y) {
    Integers words[2];
    UNROLLED for (int at = 0; at < 2; at++) words[at] = INTRINSIC(packs_epi32)(INTRINSIC(cvtps_epi32)(y[2 * at]), INTRINSIC(cvtps_epi32)(y[2 * at + 1]));
    const integers lanes = lane_numbers(); /* Packing works within each 128 bits, and this puts the codes in order. */
    return (Integers)permuted((vec)INTRINSIC(packus_epi16)(words[0], words[1]), lanes % (LANES / 4) * 4 + lanes / (LANES / 4));
}

/* The codes that were `vectors` of those four. */
INLINE void store_part(uint8_t *to, Integers codes, int vectors, int index) {
    typedef int32_t Quarter __attribute__((vector_size(LANES), aligned(1), may_alias));
    const union { Integers all; Codes halves[2]; Quarter quarters[4]; } parts = {codes};
    if (vectors == 4) memcpy(to, &codes, sizeof codes);
    else if (vectors == 2) store_codes(to, parts.halves[index], 2 * LANES);
    else *(Quarter *)to = parts.quarters[index];
}

INLINE vec sums_as_floats(Integers sums) { return INTRINSIC(cvtepi32_ps)(sums); }

/* The loops around the following take every register there is. Given intrinsics, the compiler spills some. */

/* 32 bits of inputs, in every lane. */
INLINE Integers spread(const void *inputs) {
    Integers x;
    __asm__ volatile("vpbroadcastd %1, %0" : "=v"(x) : "m"(*(const char(*)[4])inputs));
    return x;
}

/* The instructions of `multiply` leave `products`, which the instruction `add` adds to `sum`. */
#define ADD_PRODUCTS(multiply, add, sum, inputs, factors, ...)                 \
    do {                                                                       \
        Integers products;                                                     \
        __asm__ volatile(                                                      \
            multiply ";" add " %[products], %[total], %[total]"                \
            : [total] "+v"(sum), [products] "=&v"(products)                    \
            : [x] "v"(inputs), [weights] "v"(factors), ##__VA_ARGS__           \
        );                                                                     \
    } while (0)

#define MULTIPLY_BYTES "vpmaddubsw %[weights], %[x], %[products]"
#define MULTIPLY_WORDS "vpmaddwd %[weights], %[x], %[products]"

/* With VNNI, one instruction does both. It is "vpdpbusd" for bytes, and "vpdpwssd" for words. */
#define ACCUMULATE(instruction, sum, inputs, factors) \
    __asm__ volatile(VNNI(instruction) " %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(factors))
