/* What our int8 layers share: their buffers, and the way from a panel's sums to its results. For AVX2 only. */
#pragma once

#include "finish.h"
#include "product.h"
#include "window.h"

#if LANES == 8

typedef __m256i Pair[2]; /* One value for each of a panel's filters, in 32 bits, or two in 16, or four in 8. */

/* kernels/requantization.py fills in all from `scales` on. */
typedef struct {
    char *result, *scratch;
    const char *x, *weights;
    const float *scales;
    const uint8_t *addend_codes; /* In place of the first addend. */
    const struct { float zero_point, writes_codes, addend_scale, gain, offset; } *numbers;
    Finish finish; /* If it only clamps, the gain and the offset are already folded in. */
} Buffers;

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

/* `is_usual`: a whole panel of codes, only clamped, with no float addend. */
INLINE void finish_as(int is_usual, const Window *w, const Buffers *b, const Pair *totals, int64_t first, int64_t pixels, int64_t filter) {
    const Finish how = b->finish;
    const int64_t filters = w->filters, count = is_usual ? PANEL : smaller(filters - filter, PANEL), pitch = w->out_pitch;
    const int is_simple = is_usual || only_clamps(&how), writes_codes = is_usual || b->numbers->writes_codes;
    const vec scales[2] = {load(b->scales + filter), load(b->scales + filter + LANES)};
    const vec bias[2] = {load(how.bias + filter), load(how.bias + filter + LANES)};
    const vec low = splat(how.activation->low), high = splat(how.activation->high), addend_scale = splat(b->numbers->addend_scale);
    const uint8_t *addend_codes = b->addend_codes;
    char *result = b->result;
    for (int64_t pixel = first; pixel < first + pixels; pixel++, totals++) {
        const int64_t at = pixel * filters + filter;
        vec y[2];
        UNROLLED for (int half = 0; half < 2; half++) y[half] = _mm256_cvtepi32_ps((*totals)[half]) * scales[half] + bias[half];
        if (addend_codes) {
            const __m128i codes = load_codes(addend_codes + at, count);
            y[0] += _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(codes)) * addend_scale;
            y[1] += _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_srli_si128(codes, LANES))) * addend_scale;
        }
        UNROLLED for (int half = 0, lane = 0; half < 2; half++, lane += LANES) {
            if (!is_usual && how.addend_before) y[half] += load_some(how.addend_before + at + lane, count - lane) * addend_scale;
            y[half] = is_simple ? clamped(y[half], low, high) : activated(how.activation->curve, &how, y[half], filter + lane, at + lane, count - lane);
            if (!writes_codes) store_some((float *)result + pixel * pitch + filter + lane, y[half], count - lane);
            else if (!is_simple) y[half] = at_most(splat(UINT8_MAX), y[half] * b->numbers->gain + b->numbers->offset);
        }
        if (writes_codes) store_codes(result + pixel * pitch + filter, y, count);
    }
}

INLINE void finish_pixels(const Window *w, const Buffers *b, const Pair *totals, int64_t first, int64_t pixels, int64_t filter) {
    const int is_usual = b->numbers->writes_codes && only_clamps(&b->finish) && !b->finish.addend_before && filter + PANEL <= w->filters;
    if (is_usual) finish_as(1, w, b, totals, first, pixels, filter);
    else finish_as(0, w, b, totals, first, pixels, filter);
}

#endif
