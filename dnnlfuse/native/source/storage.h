/* Reading and writing real numbers that may be stored as integers. */
#pragma once
#include "vector.h"

/* A boolean is a byte that holds 0 or 1, and a float of two bytes is a bf16. */
STRUCT(Storage,
    int64_t size, is_integer, is_signed;
    float zero_point, scale; /* A stored integer stands for (integer - zero_point) * scale. They apply to reading only. */
);

typedef uint8_t unsigned_bytes __attribute__((vector_size(LANES)));

typedef uint16_t halves_of_floats __attribute__((vector_size(2 * LANES)));
typedef uint32_t bit_patterns __attribute__((vector_size(4 * LANES)));

static const Storage FLOATS = {.size = sizeof(float)}, WHOLES = {.size = sizeof(int64_t), .is_integer = 1, .is_signed = 1, .scale = 1};

INLINE int is_float32(Storage how) { return !how.is_integer && how.size == sizeof(float); }

/* A float cannot hold every such number, so the two functions below do not take them. */
INLINE int is_whole(Storage how) { return how.is_integer && how.size > 1; }

INLINE vec load_stored(Storage how, const char *from, int64_t count) {
    if (how.size == sizeof(float)) return load_some((const float *)from, count);
    if (how.size == 2) {
        halves_of_floats upper = {0};
        if (count >= LANES) memcpy(&upper, from, 2 * LANES);
        else memcpy(&upper, from, 2 * count);
        return (vec)(__builtin_convertvector(upper, bit_patterns) << 16);
    }
    __m128i bytes = {0};
    if (count >= LANES) memcpy(&bytes, from, LANES);
    else memcpy(&bytes, from, count);
    const integers numbers = (integers)(how.is_signed ? INTRINSIC(cvtepi8_epi32)(bytes) : INTRINSIC(cvtepu8_epi32)(bytes));
    return (__builtin_convertvector(numbers, vec) - how.zero_point) * how.scale;
}

/* It rounds to the nearest, and a byte saturates. */
INLINE void store_stored(Storage how, char *to, vec x, int64_t count) {
    if (how.size == sizeof(float)) return store_some((float *)to, x, count);
    if (how.size == 2) {
        const bit_patterns bits = (bit_patterns)x, rounded = (bits + 0x7FFF + (bits >> 16 & 1)) | (bit_patterns)(x != x);
        const halves_of_floats upper = __builtin_convertvector(rounded >> 16, halves_of_floats);
        return (void)(count >= LANES ? memcpy(to, &upper, 2 * LANES) : memcpy(to, &upper, 2 * count));
    }
    const float low = how.is_signed ? INT8_MIN : 0;
    const integers numbers = (integers)INTRINSIC(cvtps_epi32)(at_most(at_least(x, splat(low)), splat(low + UINT8_MAX)));
    const unsigned_bytes bytes = __builtin_convertvector(numbers, unsigned_bytes);
    if (count >= LANES) memcpy(to, &bytes, LANES);
    else memcpy(to, &bytes, count);
}
