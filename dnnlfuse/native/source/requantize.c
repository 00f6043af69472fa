#include "requantize.h"

INLINE void requantize_rows(int vectors, const vec *sums, const Outlet *o, int64_t pixel, int64_t pixels, int64_t count) {
    const int rows = MOST_SUMS / larger(vectors, 2);
    vec y[MOST_SUMS];
    UNROLLED for (int at = 0; at < rows * vectors; at++) y[at] = sums[at];
    requantize_as(rows, vectors, y, o, pixel, pixels, count);
}

void requantize_stored(int vectors, const vec *sums, const Outlet *o, int64_t pixel, int64_t pixels) {
    if (vectors == 4) requantize_rows(4, sums, o, pixel, pixels, 4 * LANES);
    else if (vectors == 1) requantize_rows(1, sums, o, pixel, pixels, smaller(o->count, LANES));
    else if (o->count >= 2 * LANES) requantize_rows(2, sums, o, pixel, pixels, 2 * LANES);
    else requantize_rows(2, sums, o, pixel, pixels, o->count);
}
