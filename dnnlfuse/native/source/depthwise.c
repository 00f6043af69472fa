/* Depthwise convolution with the channels last, in float and on 8-bit codes.
 *
 * A span is a few neighbouring pixels whose taps meet the padding alike. Along it, the weights of some
 * channels stay in registers.
 */

#include "finish.h"
#include "jobs.h"
#include "window.h"

/* kernels/depthwise.py has the same. */
#define MOST_TAPS 64
#define LONGEST_SPAN 8

typedef struct {
    const char *taps[MOST_TAPS]; /* Of its first pixel. Those in the padding point at a line of padding. */
    int64_t pixel, pixels;
} Span;

/* Elements have `size` bytes. */
INLINE void find_span(
    int height, int width, const Window *w, const char *x, int size, const char *padding, int64_t line, int64_t column, Span *span
) {
    const int64_t image = line / w->out_height, top = line % w->out_height * w->stride_y - w->top;
    const int64_t left = column * w->stride_x - w->left, room = w->width - 1 - left - (width - 1) * w->dilation_x;
    span->pixel = line * w->out_width + column;
    span->pixels = left < 0 || room < 0 ? 1 : smaller(smaller(room / w->stride_x + 1, w->out_width - column), LONGEST_SPAN);
    UNROLLED for (int i = 0; i < height; i++) {
        UNROLLED for (int j = 0; j < width; j++) {
            const uint64_t y = top + i * w->dilation_y, x0 = left + j * w->dilation_x;
            const int is_data = y < (uint64_t)w->height && x0 < (uint64_t)w->width;
            span->taps[i * width + j] = is_data ? x + ((image * w->height + y) * w->width + x0) * w->pitch * size : padding;
        }
    }
}

typedef struct {
    float *result, *scratch;
    const float *x, *weights, *padding;
    Finish finish;
} Floats;

/* Weights are [vector of channels][tap][lane]. */
INLINE void float_line(int height, int width, const Window *window, const Floats *b, int64_t line) {
    const Window w = *window;
    const int is_simple = only_clamps(&b->finish), taps = height * width;
    const Activation *bounds = is_simple ? b->finish.activation : &UNBOUNDED;
    const vec low = splat(bounds->low), high = splat(bounds->high);
    Span span;
    for (int64_t column = 0; column < w.out_width; column += span.pixels) {
        find_span(height, width, &w, (const char *)b->x, sizeof(float), (const char *)b->padding, line, column, &span);
        for (int64_t channel = 0; channel < w.channels; channel += LANES) {
            const vec bias = load(b->finish.bias + channel);
            vec weights[MOST_TAPS];
            UNROLLED for (int tap = 0; tap < taps; tap++) weights[tap] = load(b->weights + channel * taps + tap * LANES);
            float *result = b->result + span.pixel * w.out_pitch + channel;
            for (int64_t left = span.pixels, at = channel; left; left--, at += w.stride_x * w.pitch, result += w.out_pitch) {
                vec sum = bias;
                UNROLLED for (int tap = 0; tap < taps; tap++) sum += load((const float *)span.taps[tap] + at) * weights[tap];
                store(result, clamped(sum, low, high));
            }
        }
        if (!is_simple) activate(&b->finish, b->result, w.out_pitch, span.pixel, span.pixels, w.channels, 0, w.channels);
    }
}

static void float_job(const Window *w, const Floats *b, int64_t line, int thread) {
    if (w->kernel_height == 3 && w->kernel_width == 3) float_line(3, 3, w, b, line);
    else if (w->kernel_height == 5 && w->kernel_width == 5) float_line(5, 5, w, b, line);
    else if (w->kernel_height == 1 && w->kernel_width == 1) float_line(1, 1, w, b, line);
    else float_line(w->kernel_height, w->kernel_width, w, b, line);
}

KERNEL depthwise(const Window *w, const Floats *b, int threads) {
    RUN_JOBS(w->batch * w->out_height, threads, float_job, w, b);
    return 0;
}

#if LANES == 8

typedef struct {
    uint8_t *result, *scratch;
    const uint8_t *x;
    const __m256i *weights;
    const uint8_t *padding;
    const float *scales, *bias, *bounds; /* In codes of the result. */
} Codes;

INLINE __m256i widened(const char *codes) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)codes)); }

INLINE __m256i requantized(__m256i sums, const float *scales, const float *bias, vec low, vec high) {
    return _mm256_cvtps_epi32(clamped(_mm256_cvtepi32_ps(sums) * load(scales) + load(bias), low, high));
}

/* Taps go in pairs, 16 channels at a time. Interleaving two taps leaves channels 0-3 and 8-11 in one vector
 * and the rest in another, and packing undoes that, so weights, scales and bias are stored in that order. */
INLINE void code_line(int height, int width, const Window *window, const Codes *buffers, int64_t line) {
    const Window w = *window;
    const Codes b = *buffers;
    const int taps = height * width;
    const vec low = splat(b.bounds[0]), high = splat(b.bounds[1]);
    Span span;
    for (int64_t column = 0; column < w.out_width; column += span.pixels) {
        find_span(height, width, &w, (const char *)b.x, 1, (const char *)b.padding, line, column, &span);
        const __m256i *weights = b.weights;
        for (int64_t channel = 0; channel < w.channels; channel += 16, weights += taps + taps % 2) {
            uint8_t *result = b.result + span.pixel * w.out_pitch + channel;
            for (int64_t left = span.pixels, at = channel; left; left--, at += w.stride_x * w.pitch, result += w.out_pitch) {
                __m256i first = _mm256_setzero_si256(), second = first;
                UNROLLED for (int tap = 0; tap < taps; tap += 2) {
                    __m256i even = widened(span.taps[tap] + at), odd = tap + 1 < taps ? widened(span.taps[tap + 1] + at) : even;
                    first = _mm256_add_epi32(first, _mm256_madd_epi16(_mm256_unpacklo_epi16(even, odd), _mm256_loadu_si256(weights + tap)));
                    second = _mm256_add_epi32(second, _mm256_madd_epi16(_mm256_unpackhi_epi16(even, odd), _mm256_loadu_si256(weights + tap + 1)));
                }
                __m256i words = _mm256_packs_epi32(
                    requantized(first, b.scales + channel, b.bias + channel, low, high),
                    requantized(second, b.scales + channel + 8, b.bias + channel + 8, low, high)
                );
                _mm_storeu_si128((__m128i *)result, _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
            }
        }
    }
}

static void code_job(const Window *w, const Codes *b, int64_t line, int thread) {
    if (w->kernel_height == 3 && w->kernel_width == 3) code_line(3, 3, w, b, line);
    else code_line(w->kernel_height, w->kernel_width, w, b, line);
}

KERNEL depthwise_int8(const Window *w, const Codes *b, int threads) {
    RUN_JOBS(w->batch * w->out_height, threads, code_job, w, b);
    return 0;
}

#endif
