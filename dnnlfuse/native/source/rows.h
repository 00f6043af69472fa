/* A convolution as a matrix product: a row is one output pixel's window, with the channels last. */
#pragma once

#include "window.h"

/* A job is a block of rows and a range of panels. */
STRUCT(Jobs, int64_t row_blocks, panel_ranges, scratch_rows;);

typedef struct {
    int64_t pixel, rows, first_panel, last_panel;
} Job;

INLINE Job job_at(const Window *w, const Jobs *jobs, int64_t panels, int64_t index) {
    const int64_t pixels = pixels_out(w);
    const int64_t block = index % jobs->row_blocks, range = index / jobs->row_blocks;
    const int64_t pixel = share(pixels, jobs->row_blocks, block);
    return (Job){
        pixel, share(pixels, jobs->row_blocks, block + 1) - pixel,
        share(panels, jobs->panel_ranges, range), share(panels, jobs->panel_ranges, range + 1) - 1,
    };
}

INLINE int64_t depth_of(const Window *w) { return w->kernel_height * w->kernel_width * w->channels; }

/* Whether the image's own pixels are the rows. */
INLINE int is_pointwise(const Window *w) {
    const int keeps_size = w->height == w->out_height && w->width == w->out_width && !w->top && !w->left;
    return w->kernel_height * w->kernel_width * w->stride_y * w->stride_x == 1 && keeps_size;
}

/* These two work in whole vectors. A wide one would straddle two cache lines, for an image's few channels. */
INLINE void copy(char *to, const char *from, int64_t bytes) {
    if (bytes <= sizeof(__m128)) return _mm_storeu_ps((float *)to, _mm_loadu_ps((const float *)from));
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES) {
        vec part = load((const float *)(from + done));
        __asm__("" : "+v"(part)); /* Or it becomes a call of memcpy. */
        store((float *)(to + done), part);
    }
}

INLINE void fill(char *to, vec pattern, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES) store((float *)(to + done), pattern);
}

/* Copies each of the job's rows, from depth `start` to `stop`. Elements have `size` bytes, and rows are
 * `stride` bytes apart. Depth runs over the kernel's rows, its columns and the channels. */
INLINE void gather(
    int size, const Window *window, const char *x, vec padding, Job job, int64_t start, int64_t stop, char *to, int64_t stride
) {
    const Window w = *window;
    const int64_t pitch = w.pitch * size, pixel_bytes = w.channels * size;
    const char *end = x + (w.batch * w.height * w.width - 1) * pitch + pixel_bytes;
    /* A stretch is as much of a row as lies unbroken in the image. */
    const int64_t taps = w.dilation_x == 1 && pitch == pixel_bytes ? w.kernel_width : 1, length = taps * pixel_bytes;
    start *= size, stop *= size;
    for (int64_t stretch = start / length; stretch * length < stop; stretch++) {
        const int64_t first = larger(start - stretch * length, 0), last = smaller(stop - stretch * length, length);
        const int64_t down = stretch * taps / w.kernel_width * w.dilation_y - w.top;
        const int64_t across = stretch * taps % w.kernel_width * w.dilation_x - w.left;
        int64_t column = job.pixel % w.out_width, line = job.pixel / w.out_width % w.out_height;
        int64_t image = job.pixel / w.out_width / w.out_height;
        char *row = to + stretch * length - start;
        for (int64_t left = job.rows; left; column = 0, image += ++line == w.out_height, line %= w.out_height) {
            const int64_t y = line * w.stride_y + down, count = smaller(left, w.out_width - column);
            const char *pixels = x + (image * w.height + y) * w.width * pitch, *after = row + count * stride;
            const int64_t width = y < 0 || y >= w.height ? 0 : w.width;
            /* Up to here, whole vectors can be read. */
            const int64_t inner = end - pixels < w.width * pitch + VECTOR_BYTES ? -1 : width - taps;
            for (int64_t x0 = column * w.stride_x + across; row < after;) {
                for (; x0 >= 0 && x0 <= inner && row < after; row += stride, x0 += w.stride_x) {
                    copy(row + first, pixels + x0 * pitch + first, last - first);
                }
                if (row == after) break;
                const int64_t from = smaller(larger(first, -x0 * pixel_bytes), last);
                const int64_t until = larger(smaller(last, (width - x0) * pixel_bytes), from);
                fill(row + first, padding, from - first);
                if (from < until) memcpy(row + from, pixels + x0 * pitch + from, until - from);
                fill(row + until, padding, last - until);
                row += stride, x0 += w.stride_x;
            }
            left -= count;
        }
    }
}
