/* Winograd's method on 8-bit codes, for AVX2 without VNNI. It is exact.
 *
 * Transformed inputs and weights are whole numbers that fit 16 bits. Their sums may wrap around in 32, and
 * each result comes out times a gain. Multiplying by an inverse removes the gain's odd factor, and a shift
 * its even one. kernels/native/winograd.py checks that the true result fits the bits that are left.
 */

#include "requantize.h"
#include "tiling.h"

STRUCT(WinogradInt8Arguments,
    Window window;
    Tiling tiling;
    int64_t threads;
    char *result, *scratch;
    const char *x, *weights;
    Requantization requantization;
);

typedef WinogradInt8Arguments Arguments;
typedef int16_t Inputs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Products __attribute__((vector_size(VECTOR_BYTES)));

#define A 1
#define B 2
#define LAST_GAIN 4 /* The weights for infinity have no room for this part of their gain. */
#define ONE_NINTH 0x38E38E39u /* Modulo 2^32. */

#include "winograd.h"

INLINE Inputs load_inputs(const Arguments *a, int64_t at, int64_t count) {
    return (Inputs)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(a->x + at))) - (int16_t)a->requantization.zero_point;
}

INLINE void add_products(int rows, Sums sums, const float *inputs, const float *weights) {
    const vec left = load(weights), right = load(weights + LANES);
    UNROLLED for (int row = 0; row < rows; row++) ADD_PRODUCTS("vpmaddwd", "vpaddd", sums[row], inputs + row * LANES, left, right);
}

INLINE void store_tile(int tile, const Arguments *a, Corner at, int64_t filter, const float *products) {
    Pair totals[4][4];
    for (int half = 0; half < 2; half++) {
        Products sums[4][6];
        restore_tile(tile, a, products + half * LANES, sums);
        UNROLLED for (int pixel = 0; pixel < tile * tile; pixel++) {
            const Products sum = sums[pixel / tile][pixel % tile];
            totals[pixel / tile][pixel % tile][half] = _mm256_srai_epi32((__m256i)(tile == 2 ? sum : sum * ONE_NINTH), tile == 4 ? 6 : 2);
        }
    }
    for (int64_t i = 0; i < smaller(tile, a->window.out_height - at.y); i++) {
        const int64_t pixel = (at.image * a->window.out_height + at.y + i) * a->window.out_width + at.x;
        requantize(&a->window, &a->requantization, a->result, totals[i], pixel, smaller(tile, a->window.out_width - at.x), filter);
    }
}

static int winograd_int8(const Arguments *a) { return convolve(a); }

MICROKERNEL(winograd_int8, WinogradInt8Arguments, WINOGRAD_TILE);
