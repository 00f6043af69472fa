/* Winograd's method in float. */

#include "finish.h"

typedef vec Inputs, Products;

typedef struct {
    float *result, *scratch;
    const float *x, *weights;
    Finish finish;
} Buffers;

/* The largest tile is evaluated at 0, +-A, +-B and infinity. These lose less to rounding than 1 and 2. */
#define A 0.625f
#define B 1.5f
#define LAST_GAIN 1

#include "winograd.h"

INLINE Inputs load_inputs(const Sizes *s, const Buffers *b, int64_t at, int64_t count) { return load_some(b->x + at, count); }

INLINE void add_products(int rows, Sums sums, const float *inputs, const float *weights) { accumulate(rows, sums, inputs, LANES, weights); }

INLINE void finish_tile(int tile, const Sizes *s, const Buffers *b, Corner at, int64_t first, const float *products) {
    const int is_simple = only_clamps(&b->finish);
    const int64_t filters = s->w.filters, pitch = s->w.out_pitch, width = s->w.out_width;
    const int64_t rows = smaller(tile, s->w.out_height - at.y), columns = smaller(tile, width - at.x);
    const int64_t corner = (at.image * s->w.out_height + at.y) * width + at.x;
    const Activation *bounds = is_simple ? b->finish.activation : &UNBOUNDED;
    const float *addend = b->finish.addend_before;
    float *result = b->result;
    for (int64_t filter = first; filter < smaller(first + PANEL, filters); filter += LANES, products += LANES) {
        vec sums[4][6];
        restore_tile(tile, s, products, sums);
        const vec bias = load(b->finish.bias + filter), low = splat(bounds->low), high = splat(bounds->high);
        for (int64_t i = 0, pixel = corner, count = filters - filter; i < rows; i++, pixel += width) {
            UNROLLED for (int j = 0; j < tile; j++) {
                if (j >= columns) break;
                vec y = sums[i][j] + bias;
                if (addend) y += load_some(addend + (pixel + j) * filters + filter, count);
                store_some(result + (pixel + j) * pitch + filter, clamped(y, low, high), count);
            }
            if (!is_simple) activate(&b->finish, result, pitch, pixel, columns, filters, filter, smaller(count, LANES));
        }
    }
}

KERNEL winograd(const Sizes *s, const Buffers *b, int threads) { return convolve(s, b, threads); }
