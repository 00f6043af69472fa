/* Reading and writing real numbers that may be stored as integers. */
#pragma once
#include "vector.h"

/* A boolean is a byte that holds 0 or 1. */
STRUCT(Storage,
    int64_t size, is_integer, is_signed;
    float zero_point, scale; /* A stored integer stands for (integer - zero_point) * scale. They apply to reading only. */
);

typedef uint8_t unsigned_bytes __attribute__((vector_size(LANES)));

static const Storage FLOATS = {.size = sizeof(float)};

INLINE vec load_stored(Storage how, const char *from, int64_t count) {
    if (!how.is_integer) return load_some((const float *)from, count);
    integers numbers;
    if (how.size == 1) {
        __m128i bytes = {0};
        if (count >= LANES) memcpy(&bytes, from, LANES);
        else memcpy(&bytes, from, count);
        numbers = (integers)(how.is_signed ? INTRINSIC(cvtepi8_epi32)(bytes) : INTRINSIC(cvtepu8_epi32)(bytes));
    } else {
        numbers = (integers)load_some((const float *)from, count);
    }
    return (__builtin_convertvector(numbers, vec) - how.zero_point) * how.scale;
}

/* As floats or bytes. A byte is rounded to the nearest, and saturates. */
INLINE void store_stored(Storage how, char *to, vec x, int64_t count) {
    if (!how.is_integer) return store_some((float *)to, x, count);
    const float low = how.is_signed ? INT8_MIN : 0;
    const integers numbers = (integers)INTRINSIC(cvtps_epi32)(at_most(at_least(x, splat(low)), splat(low + UINT8_MAX)));
    const unsigned_bytes bytes = __builtin_convertvector(numbers, unsigned_bytes);
    if (count >= LANES) memcpy(to, &bytes, LANES);
    else memcpy(to, &bytes, count);
}
