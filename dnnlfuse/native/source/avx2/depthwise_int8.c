/* Depthwise convolution on 8-bit codes. */

#include "depthwise.h"

#define CHANNELS 16

STRUCT(DepthwiseInt8Arguments,
    Window window;
    int64_t threads;
    uint8_t *result;
    const uint8_t *x, *padding;
    const __m256i *weights;
    const float *scales, *bias; /* In codes of the result, as the bounds are. */
    Bounds bounds;
);

INLINE __m256i widened(const char *codes) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)codes)); }

INLINE __m256i requantized(__m256i sums, const float *scales, const float *bias, vec low, vec high) {
    return _mm256_cvtps_epi32(clamped(_mm256_cvtepi32_ps(sums) * load(scales) + load(bias), low, high));
}

/* Taps go in pairs, 16 channels at a time. Interleaving two taps leaves channels 0-3 and 8-11 in one vector
 * and the rest in another, and packing undoes that, so weights, scales and bias are stored in that order. */
INLINE void run_line(int height, int width, const DepthwiseInt8Arguments *a, int64_t line) {
    const DepthwiseInt8Arguments b = *a; /* A copy, which no store can change. */
    const Window w = b.window;
    const int taps = height * width;
    const vec low = splat(b.bounds.low), high = splat(b.bounds.high);
    Span span;
    for (int64_t column = 0; column < w.out_width; column += span.pixels) {
        find_span(height, width, &w, (const char *)b.x, 1, (const char *)b.padding, line, column, &span);
        const __m256i *weights = b.weights;
        for (int64_t channel = 0; channel < w.channels; channel += CHANNELS, weights += taps + taps % 2) {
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

static void run_job(const DepthwiseInt8Arguments *a, int64_t line, int thread) {
    if (a->window.kernel_height == 3 && a->window.kernel_width == 3) run_line(3, 3, a, line);
    else run_line(a->window.kernel_height, a->window.kernel_width, a, line);
}

static int depthwise_int8(const DepthwiseInt8Arguments *a) {
    RUN_JOBS(a->window.batch * a->window.out_height, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(depthwise_int8, DepthwiseInt8Arguments, .channels = CHANNELS, .taps = MOST_TAPS, .span = LONGEST_SPAN);
