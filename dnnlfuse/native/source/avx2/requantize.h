/* What our int8 layers share: the way from a panel's sums to its results. */
#pragma once

#include "epilogue.h"
#include "product.h"
#include "window.h"

typedef __m256i Pair[2]; /* One value for each of a panel's filters, in 32 bits, or two in 16, or four in 8. */

/* A result is epilogue(sum * scale + addend * addend_scale) * gain + offset. */
STRUCT(Requantization,
    int64_t zero_point; /* Of the input. */
    int64_t writes_codes;
    const float *scales;
    const uint8_t *addend_codes; /* In place of the first addend. */
    float addend_scale, gain, offset; /* Without an activation, the last two are folded into the rest. */
    Epilogue epilogue;
);

/* Adds 32 bits of one row's inputs, times a panel's weights, to its pair of sums. The loops around this take
 * every register there is. Given intrinsics, the compiler spills some. */
#define ADD_PRODUCTS(multiply, add, sums, row, left_weights, right_weights)                                 \
    do {                                                                                                    \
        __m256i x, products;                                                                                \
        __asm__ volatile(                                                                                   \
            "vpbroadcastd %[inputs], %[x];"                                                                 \
            multiply " %[left], %[x], %[products];" add " %[products], %[first], %[first];"                 \
            multiply " %[right], %[x], %[x];" add " %[x], %[second], %[second]"                             \
            : [first] "+x"(sums[0]), [second] "+x"(sums[1]), [x] "=&x"(x), [products] "=&x"(products)       \
            : [inputs] "m"(*(const char(*)[4])(row)), [left] "x"(left_weights), [right] "x"(right_weights)  \
        );                                                                                                  \
    } while (0)

INLINE __m128i load_codes(const uint8_t *from, int64_t count) {
    if (count >= PANEL) return _mm_loadu_si128((const __m128i *)from);
    if (count == LANES) return _mm_loadl_epi64((const __m128i *)from);
    __m128i some = {0};
    memcpy(&some, from, count);
    return some;
}

INLINE void store_codes(char *to, const vec *y, int64_t count) {
    const __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(y[0]), _mm256_cvtps_epi32(y[1]));
    const __m128i mixed = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    const __m128i codes = _mm_shuffle_epi32(mixed, _MM_SHUFFLE(3, 1, 2, 0));
    if (count >= PANEL) _mm_storeu_si128((__m128i *)to, codes);
    else if (count == LANES) _mm_storel_epi64((__m128i *)to, codes);
    else memcpy(to, &codes, count);
}

INLINE void store_results(int writes_codes, char *result, int64_t at, const vec *y, int64_t count) {
    if (writes_codes) store_codes(result + at, y, count);
    else UNROLLED for (int half = 0; half < 2; half++) store_some((float *)result + at + half * LANES, y[half], count - half * LANES);
}

/* `is_usual`: a whole panel of codes, only clamped, with no float addend. */
INLINE void requantize_as(
    int is_usual, const Window *w, const Requantization *how, char *result, Pair *totals, int64_t first, int64_t pixels, int64_t filter
) {
    const Epilogue e = how->epilogue;
    const int64_t filters = w->filters, count = is_usual ? PANEL : smaller(filters - filter, PANEL), pitch = w->out_pitch;
    const int only_clamps = is_usual || !e.activation, writes_codes = is_usual || how->writes_codes;
    const vec scales[2] = {load(how->scales + filter), load(how->scales + filter + LANES)};
    const vec bias[2] = {load(e.bias + filter), load(e.bias + filter + LANES)};
    const vec low = splat(e.bounds.low), high = splat(e.bounds.high), addend_scale = splat(how->addend_scale);
    const uint8_t *addend_codes = how->addend_codes;
    float *values = (float *)totals; /* An activation works on them where the sums were. */
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const int64_t at = (first + pixel) * filters + filter;
        vec y[2];
        UNROLLED for (int half = 0; half < 2; half++) y[half] = _mm256_cvtepi32_ps(totals[pixel][half]) * scales[half] + bias[half];
        if (addend_codes) {
            const __m128i codes = load_codes(addend_codes + at, count);
            y[0] += _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(codes)) * addend_scale;
            y[1] += _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_srli_si128(codes, LANES))) * addend_scale;
        }
        UNROLLED for (int half = 0, lane = 0; half < 2; half++, lane += LANES) {
            if (!is_usual && e.addend_before) y[half] += load_some(e.addend_before + at + lane, count - lane) * addend_scale;
            if (only_clamps) y[half] = clamped(y[half], low, high);
            else store(values + pixel * PANEL + lane, y[half]);
        }
        if (only_clamps) store_results(writes_codes, result, (first + pixel) * pitch + filter, y, count);
    }
    if (only_clamps) return;
    e.activation(&how->epilogue, &(Block){values, PANEL, first, pixels, filter, count, filters});
    const vec gain = splat(how->gain), offset = splat(how->offset);
    for (int64_t pixel = 0; pixel < pixels; pixel++, values += PANEL) {
        vec y[2] = {load(values), load(values + LANES)};
        if (writes_codes) UNROLLED for (int half = 0; half < 2; half++) y[half] = at_most(splat(UINT8_MAX), y[half] * gain + offset);
        store_results(writes_codes, result, (first + pixel) * pitch + filter, y, count);
    }
}

/* It may overwrite `totals`. */
INLINE void requantize(const Window *w, const Requantization *how, char *result, Pair *totals, int64_t first, int64_t pixels, int64_t filter) {
    const int is_usual = how->writes_codes && !how->epilogue.activation && !how->epilogue.addend_before && filter + PANEL <= w->filters;
    if (is_usual) requantize_as(1, w, how, result, totals, first, pixels, filter);
    else requantize_as(0, w, how, result, totals, first, pixels, filter);
}
