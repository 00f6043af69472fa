/* Winograd's method on 8-bit codes. It is exact.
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
    int64_t threads, has_vnni;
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
    return (Inputs)INTRINSIC(cvtepu8_epi16)(load_codes((const uint8_t *)a->x + at, count)) - (int16_t)a->requantization.zero_point;
}

INLINE int is_fused(const Arguments *a) { return a->has_vnni; }

INLINE void add_products(int rows, int panels, int fuses, Sums sums, const float *inputs, const float *weights, int64_t second) {
    vec step[4];
    UNROLLED for (int at = 0; at < 2 * panels; at++) step[at] = load(weights + at / 2 * second + at % 2 * LANES);
    UNROLLED for (int row = 0; row < rows; row++) {
        const Integers x = spread(inputs + row * LANES);
        UNROLLED for (int at = 0; at < 2 * panels; at++) {
            if (fuses) ACCUMULATE("vpdpwssd", sums[row + at / 2 * WIDE_ROWS][at % 2], x, step[at]);
            else ADD_PRODUCTS(MULTIPLY_WORDS, "vpaddd", sums[row][at], x, step[at]);
        }
    }
}

INLINE void store_tile(int tile, const Arguments *a, Corner at, int64_t filter, const float *products) {
    const Window *w = &a->window;
    const Outlet outlet = outlet_of(w, &a->requantization, a->result, filter);
    Products sums[2][4][6];
    for (int half = 0; half < 2; half++) restore_tile(tile, a, products + half * LANES, sums[half]);
    for (int64_t i = 0; i < smaller(tile, w->out_height - at.y); i++) {
        vec y[2 * 4];
        UNROLLED for (int own = 0; own < 2 * tile; own++) {
            const Products sum = sums[own % 2][i][own / 2];
            y[own] = sums_as_floats(INTRINSIC(srai_epi32)((Integers)(tile == 2 ? sum : sum * ONE_NINTH), tile == 4 ? 6 : 2));
        }
        requantize(tile, 2, y, &outlet, (at.image * w->out_height + at.y + i) * w->out_width + at.x, smaller(tile, w->out_width - at.x));
    }
}

static int winograd_int8(const Arguments *a) { return convolve(a); }

MICROKERNEL(winograd_int8, WinogradInt8Arguments, WINOGRAD_TILE);
