/* Winograd's method in float. */

#include "epilogue.h"
#include "tiling.h"
#include "window.h"

STRUCT(WinogradArguments,
    Window window;
    Tiling tiling;
    int64_t threads;
    float *result, *scratch;
    const float *x, *weights;
    Epilogue epilogue;
);

typedef WinogradArguments Arguments;
typedef vec Inputs, Products;

/* The largest tile is evaluated at 0, +-A, +-B and infinity. These lose less to rounding than 1 and 2. */
#define A 0.625f
#define B 1.5f
#define LAST_GAIN 1

#include "winograd.h"

INLINE Inputs load_inputs(const Arguments *a, int64_t at, int64_t count) { return load_some(a->x + at, count); }

INLINE int is_fused(const Arguments *a) { return 1; }

INLINE void add_products(int rows, int panels, int fuses, Sums sums, const float *inputs, const float *weights, int64_t second) {
    if (panels > 1) accumulate_twice(rows, sums, inputs, LANES, weights, weights + second);
    else accumulate(rows, sums, inputs, LANES, weights);
}

INLINE void store_tile(int tile, const Arguments *a, Corner at, int64_t first, const float *products) {
    Activation *activation = a->epilogue.activation;
    const int64_t filters = a->window.filters, pitch = a->window.out_pitch, width = a->window.out_width;
    const int64_t rows = smaller(tile, a->window.out_height - at.y), columns = smaller(tile, width - at.x);
    const int64_t corner = (at.image * a->window.out_height + at.y) * width + at.x;
    const Bounds *bounds = own_bounds(&a->epilogue);
    const float *addend = a->epilogue.addend_before;
    float *result = a->result;
    for (int64_t filter = first; filter < smaller(first + PANEL, filters); filter += LANES, products += LANES) {
        vec sums[4][6];
        restore_tile(tile, a, products, sums);
        const vec bias = load(a->epilogue.bias + filter), low = splat(bounds->low), high = splat(bounds->high);
        for (int64_t i = 0, pixel = corner, count = filters - filter; i < rows; i++, pixel += width) {
            UNROLLED for (int j = 0; j < tile; j++) {
                if (j >= columns) break;
                vec y = sums[i][j] + bias;
                if (addend) y += load_some(addend + (pixel + j) * filters + filter, count);
                store_some(result + (pixel + j) * pitch + filter, clamped(y, low, high), count);
            }
            const Block block = {result + pixel * pitch + filter, pitch, pixel, columns, filter, smaller(count, LANES), filters};
            if (activation) activation(&a->epilogue, &block);
        }
    }
}

static int winograd(const Arguments *a) { return convolve(a); }

MICROKERNEL(winograd, WinogradArguments, WINOGRAD_TILE);
