/* Depthwise convolution with the channels last.
 *
 * A span is a few neighbouring pixels whose taps meet the padding alike. Along it, the weights of some
 * channels stay in registers.
 */
#pragma once

#include "epilogue.h"
#include "jobs.h"
#include "window.h"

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
