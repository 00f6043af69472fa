/* Depthwise convolution with the channels last, in float and on 8-bit codes. */

#include "finish.h"
#include "window.h"

/* kernels/depthwise.py has the same. */
#define MOST_TAPS 64

/* Where each tap of one output pixel lies. A tap in the padding reads `padding`. */
INLINE void find_taps(
    int height, int width, const Window *w, const char *x, int64_t size, const char *padding, int64_t line, int64_t column, const char **taps
) {
    const int64_t image = line / w->out_height, top = line % w->out_height * w->stride_y - w->top;
    UNROLLED for (int i = 0; i < height; i++) {
        UNROLLED for (int j = 0; j < width; j++) {
            const uint64_t y = top + i * w->dilation_y, x0 = column * w->stride_x - w->left + j * w->dilation_x;
            const int is_data = y < (uint64_t)w->height && x0 < (uint64_t)w->width;
            taps[i * width + j] = is_data ? x + ((image * w->height + y) * w->width + x0) * w->pitch * size : padding;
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
    const int is_simple = only_clamps(&b->finish);
    const Activation *bounds = is_simple ? b->finish.activation : &UNBOUNDED;
    const vec low = splat(bounds->low), high = splat(bounds->high);
    const float *bias = b->finish.bias;
    for (int64_t column = 0, pixel = line * w.out_width; column < w.out_width; column++, pixel++) {
        const char *taps[MOST_TAPS];
        find_taps(height, width, &w, (const char *)b->x, sizeof(float), (const char *)b->padding, line, column, taps);
        const float *weights = b->weights;
        float *result = b->result + pixel * w.out_pitch;
        for (int64_t channel = 0; channel < w.channels; channel += LANES) {
            vec sums[2] = {load(bias + channel), splat(0)};
            UNROLLED for (int tap = 0; tap < height * width; tap++, weights += LANES) {
                sums[tap % 2] += load((const float *)taps[tap] + channel) * load(weights);
            }
            store(result + channel, clamped(sums[0] + sums[1], low, high));
        }
        if (!is_simple) activate(&b->finish, b->result, w.out_pitch, pixel, 1, w.channels, 0, w.channels);
    }
}

KERNEL depthwise(const Window *w, const Floats *b, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t line = 0; line < w->batch * w->out_height; line++) {
        if (w->kernel_height == 3 && w->kernel_width == 3) float_line(3, 3, w, b, line);
        else if (w->kernel_height == 1 && w->kernel_width == 1) float_line(1, 1, w, b, line);
        else float_line(w->kernel_height, w->kernel_width, w, b, line);
    }
    return 0;
}

typedef struct {
    uint8_t *result, *scratch;
    const uint8_t *x;
    const __m256i *weights;
    const uint8_t *padding;
    const float *scales, *bias, *bounds; /* In codes of the result. */
} Codes;

INLINE __m256i widened(const char *codes) { return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)codes)); }

INLINE __m256i requantized(__m256i sums, const float *scales, const float *bias, __m256 low, __m256 high) {
    __m256 y = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums), _mm256_loadu_ps(scales), _mm256_loadu_ps(bias));
    return _mm256_cvtps_epi32(_mm256_min_ps(high, _mm256_max_ps(low, y)));
}

/* Taps go in pairs, 16 channels at a time. Interleaving two taps leaves channels 0-3 and 8-11 in one vector
 * and the rest in another, and packing undoes that, so weights, scales and bias are stored in that order. */
INLINE void code_line(int height, int width, const Window *window, const Codes *buffers, int64_t line) {
    const Window w = *window;
    const Codes b = *buffers;
    const __m256 low = _mm256_set1_ps(b.bounds[0]), high = _mm256_set1_ps(b.bounds[1]);
    for (int64_t column = 0; column < w.out_width; column++) {
        const char *taps[MOST_TAPS];
        find_taps(height, width, &w, (const char *)b.x, 1, (const char *)b.padding, line, column, taps);
        const __m256i *weights = b.weights;
        uint8_t *result = b.result + (line * w.out_width + column) * w.out_pitch;
        for (int64_t channel = 0; channel < w.channels; channel += 16) {
            __m256i first = _mm256_setzero_si256(), second = first;
            UNROLLED for (int tap = 0; tap < height * width; tap += 2, weights += 2) {
                __m256i even = widened(taps[tap] + channel), odd = tap + 1 < height * width ? widened(taps[tap + 1] + channel) : even;
                first = _mm256_add_epi32(first, _mm256_madd_epi16(_mm256_unpacklo_epi16(even, odd), _mm256_loadu_si256(weights)));
                second = _mm256_add_epi32(second, _mm256_madd_epi16(_mm256_unpackhi_epi16(even, odd), _mm256_loadu_si256(weights + 1)));
            }
            __m256i words = _mm256_packs_epi32(
                requantized(first, b.scales + channel, b.bias + channel, low, high),
                requantized(second, b.scales + channel + 8, b.bias + channel + 8, low, high)
            );
            __m128i codes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
            _mm_storeu_si128((__m128i *)(result + channel), codes);
        }
    }
}

KERNEL depthwise_int8(const Window *w, const Codes *b, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t line = 0; line < w->batch * w->out_height; line++) {
        if (w->kernel_height == 3 && w->kernel_width == 3) code_line(3, 3, w, b, line);
        else code_line(w->kernel_height, w->kernel_width, w, b, line);
    }
    return 0;
}
