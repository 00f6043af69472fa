/* A window that slides over images whose channels lie last. */
#pragma once

#include "vector.h"

STRUCT(Window,
    int64_t batch, height, width, channels;
    int64_t pitch; /* From one pixel to the next. It exceeds the channels inside a concatenation. */
    int64_t out_height, out_width, filters, out_pitch;
    int64_t kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
);

/* How many of a window's taps lie from `low` up to `high`, and the first of them. */
INLINE int64_t taps_within(int64_t start, int64_t taps, int64_t dilation, int64_t low, int64_t high, int64_t *first) {
    *first = start >= low ? 0 : divided_up(low - start, dilation);
    const int64_t stop = start + (taps - 1) * dilation < high ? taps : divided_up(larger(high - start, 0), dilation);
    return larger(stop - *first, 0);
}

INLINE int64_t pixels_out(const Window *w) { return w->batch * w->out_height * w->out_width; }

/* In vector operations, where each tap of a result takes `per_tap` multiplications. Storing it counts for some. */
INLINE int64_t work_of(const Window *w, int64_t per_tap) {
    return pixels_out(w) * divided_up(w->filters, LANES) * (w->kernel_height * w->kernel_width * per_tap + 8);
}
