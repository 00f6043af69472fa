/* A convolution of an image that has a few channels, each in a plane of its own, as a network's first layer gets it.
 *
 * A job is part of a line of results. It copies the lines that it reads, with their padding, so that every tap of
 * every pixel can be read where it then lies.
 */

#include "jobs.h"
#include "layers.h"
#include "product.h"

#define SPAN (16 * MOST_ROWS)

/* Into [row of the kernel][channel][reach]. */
INLINE void copy_lines(const PlanarArguments *a, int64_t image, int64_t top, int64_t left, float *to) {
    const Window *w = &a->window;
    for (int64_t row = 0; row < w->kernel_height; row++) {
        const int64_t y = top + row * w->dilation_y, first = smaller(larger(-left, 0), a->reach);
        const int64_t stop = y < 0 || y >= w->height ? first : larger(smaller(w->width - left, a->reach), first);
        for (int64_t channel = 0; channel < w->channels; channel++, to += a->reach) {
            memset(to, 0, first * sizeof(float));
            memcpy(to + first, a->x + ((image * w->channels + channel) * w->height + y) * w->width + left + first, (stop - first) * sizeof(float));
            memset(to + stop, 0, (a->reach - stop) * sizeof(float));
        }
    }
}

/* Meanwhile it fetches the lines that the next line of results adds, from `ahead` on. */
INLINE void multiply(int vectors, int64_t stride, const PlanarArguments *a, const float *lines, const float *ahead, const Block block) {
    const Window w = a->window;
    const Bounds bounds = *own_bounds(&a->epilogue);
    const int64_t reach = a->reach;
    const int64_t depth = w.kernel_height * w.kernel_width * w.channels;
    const int rows = vectors > 2 ? WIDE_ROWS : MOST_ROWS;
    const float *bias = a->epilogue.bias + block.channel, *panel = a->weights + block.channel * depth;
    for (int64_t pixel = 0; pixel < block.pixels; pixel += rows) {
        const float *weights = panel;
        for (int64_t channel = 0; ahead && pixel % MOST_ROWS == 0 && channel < w.channels; channel++) {
            for (int64_t row = 0; row < smaller(w.stride_y, 2); row++) {
                const float *later = ahead + (channel * w.height + row) * w.width + pixel * stride;
                __builtin_prefetch(later, 0, 2), __builtin_prefetch(later + MOST_ROWS * stride / 2, 0, 2);
            }
        }
        Sums sums;
        UNROLLED for (int row = 0; row < MOST_ROWS; row++) sums[row][0] = load(bias + row / rows * PANEL), sums[row][1] = load(bias + row / rows * PANEL + LANES);
        for (int64_t row = 0; row < w.kernel_height; row++) {
            for (int64_t column = 0; column < w.kernel_width; column++) {
                const float *tap = lines + row * w.channels * reach + pixel * stride + column * w.dilation_x;
                for (int64_t left = w.channels; left; left--, tap += reach, weights += PANEL) {
                    if (vectors > 2) accumulate_twice(rows, sums, tap, stride, weights, weights + depth * PANEL);
                    else accumulate(rows, sums, tap, stride, weights);
                }
            }
        }
        float *result = block.values + pixel * block.pitch;
        UNROLLED for (int row = 0; row < rows; row++, result += block.pitch) {
            if (pixel + row == block.pixels) break;
            UNROLLED for (int v = 0; v < vectors; v++) {
                store_some(result + v * LANES, clamped(sums[row + v / 2 * WIDE_ROWS][v % 2], splat(bounds.low), splat(bounds.high)), block.count - v * LANES);
            }
            OPAQUE(result);
        }
    }
}

INLINE void multiply_with_stride(int vectors, const PlanarArguments *a, const float *lines, const float *ahead, const Block block) {
    if (a->window.stride_x == 1) multiply(vectors, 1, a, lines, ahead, block);
    else if (a->window.stride_x == 2) multiply(vectors, 2, a, lines, ahead, block);
    else multiply(vectors, a->window.stride_x, a, lines, ahead, block);
}

static void run_job(const PlanarArguments *a, int64_t spans, int64_t job, int thread) {
    const Window *w = &a->window;
    const int64_t line = job / spans, column = job % spans * SPAN, pixel = line * w->out_width + column;
    float *lines = a->scratch + thread * w->kernel_height * w->channels * a->reach;
    const int64_t image = line / w->out_height, top = line % w->out_height * w->stride_y - w->top, left = column * w->stride_x - w->left;
    copy_lines(a, image, top, left, lines);
    const float *ahead = a->x + (image * w->channels * w->height + top + w->kernel_height) * w->width + left;
    for (int64_t filter = 0, count; filter < w->filters; filter += count, ahead = NULL) {
        count = smaller(panels_at_once(SPAN, w->filters - filter) * PANEL, w->filters - filter);
        const Block block = {
            a->result + pixel * w->out_pitch + filter, w->out_pitch,
            pixel, smaller(SPAN, w->out_width - column), filter, count, w->filters,
        };
        if (MOST_PANELS_AT_ONCE > 1 && count > PANEL) multiply_with_stride(4, a, lines, ahead, block);
        else if (count > LANES) multiply_with_stride(2, a, lines, ahead, block);
        else multiply_with_stride(1, a, lines, ahead, block);
        if (a->epilogue.activation) a->epilogue.activation(&a->epilogue, &block);
    }
}

void planar_lines(const PlanarArguments *a, int64_t first, int64_t stop, int thread) {
    const int64_t spans = divided_up(a->window.out_width, SPAN);
    for (int64_t job = first * spans; job < stop * spans; job++) run_job(a, spans, job, thread);
}

static int planar(const PlanarArguments *a) {
    const int64_t spans = divided_up(a->window.out_width, SPAN);
    RUN_JOBS(a->window.batch * a->window.out_height * spans, work_of(&a->window, a->window.channels), a->threads, run_job, a, spans);
    return 0;
}

MICROKERNEL(planar, PlanarArguments, .rows = MOST_ROWS, .panel = PANEL, .span = SPAN);
