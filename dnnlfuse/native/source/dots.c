/* A convolution that has too few filters to fill a vector. Vectors run along each row of a window instead, which lies
 * unbroken in the image, and each sum's lanes are added at the end.
 */

#include "epilogue.h"
#include "jobs.h"
#include "window.h"

#define SPAN 96 /* Pixels of a job. */

STRUCT(DotsArguments,
    Window window;
    int64_t threads;
    int64_t reach; /* How many pixels of a line a whole span reads. */
    float *result, *scratch;
    const float *x, *weights; /* Weights are [filter][row][column and channel, in whole vectors]. */
    Epilogue epilogue;
);

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE vec totals(vec *sums) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
        const integers lanes = lane_numbers(), is_upper = (lanes & half) != 0;
        UNROLLED for (int at = 0; at < half; at++) {
            const vec own = __builtin_shuffle(sums[at], sums[at + half], lanes + (is_upper & LANES));
            sums[at] = own + __builtin_shuffle(sums[at], sums[at + half], (lanes ^ half) + (is_upper & LANES));
        }
    }
    return sums[0];
}

/* The rows of the kernel that meet the image, for one span. */
typedef struct {
    const float *x, *weights;
    int64_t rows, row_pitch, pixel_pitch, length, padded_length, filter_pitch;
} Span;

INLINE void add_products(int filters, vec *sums, const Span *s, const float *x, const float *weights, int64_t count) {
    vec factors[4];
    UNROLLED for (int filter = 0; filter < filters; filter++) factors[filter] = load(weights + filter * s->filter_pitch);
    UNROLLED for (int pixel = 0; pixel < LANES / filters; pixel++, x += s->pixel_pitch) {
        vec input = load_some(x, count);
        __asm__("" : "+v"(input), "+r"(x)); /* Or it is loaded for each filter, through a pointer of its own. */
        UNROLLED for (int filter = 0; filter < filters; filter++) sums[pixel * filters + filter] += input * factors[filter];
    }
}

/* [pixel][filter], for as many pixels as fill a vector. */
INLINE vec dot_products(int filters, const Span *s, const float *x, const float *weights) {
    vec sums[LANES];
    UNROLLED for (int at = 0; at < LANES; at++) sums[at] = splat(0);
    for (int64_t row = 0; row < s->rows; row++, x += s->row_pitch, weights += s->padded_length) {
        int64_t at = 0;
        for (; at + LANES <= s->length; at += LANES) add_products(filters, sums, s, x + at, weights + at, LANES);
        if (at < s->length) add_products(filters, sums, s, x + at, weights + at, smaller(s->length - at, LANES - 1));
    }
    return totals(sums);
}

/* A last vector's pixels overlap those before. */
INLINE void multiply(int filters, const DotsArguments *a, const Span s, const Block block, int64_t filter) {
    const Bounds bounds = *own_bounds(&a->epilogue);
    const vec bias = permuted(load_some(a->epilogue.bias + filter, filters), lane_numbers() % filters);
    const int pixels = LANES / filters;
    for (int64_t next = 0; next < block.pixels; next += pixels) {
        const int64_t pixel = larger(smaller(next, block.pixels - pixels), 0), count = smaller(pixels, block.pixels);
        const vec sums = dot_products(filters, &s, s.x + pixel * s.pixel_pitch, s.weights + filter * s.filter_pitch);
        const vec found = clamped(sums + bias, splat(bounds.low), splat(bounds.high));
        float *to = block.values + pixel * block.pitch + filter;
        if (block.pitch == filters) store_some(to, found, count * filters);
        else for (int at = 0; at < count; at++) memcpy(to + at * block.pitch, (const float *)&found + at * filters, filters * sizeof(float));
    }
}

/* With their padding, and with no gaps between pixels. */
static void copy_line(const Window *w, const float *line, int64_t left, int64_t pixels, float *to) {
    const int64_t first = smaller(larger(-left, 0), pixels), stop = larger(smaller(w->width - left, pixels), first), size = w->channels * sizeof(float);
    memset(to, 0, first * size);
    if (w->pitch == w->channels) memcpy(to + first * w->channels, line + (left + first) * w->pitch, (stop - first) * size);
    else for (int64_t at = first; at < stop; at++) memcpy(to + at * w->channels, line + (left + at) * w->pitch, size);
    memset(to + stop * w->channels, 0, (pixels - stop) * size);
}

static void run_job(const DotsArguments *a, int64_t spans, int64_t job, int thread) {
    const Window *w = &a->window;
    const int64_t line = job / spans, column = share(w->out_width, spans, job % spans), pixel = line * w->out_width + column;
    const int64_t pixels = share(w->out_width, spans, job % spans + 1) - column, top = line % w->out_height * w->stride_y - w->top;
    const int64_t left = column * w->stride_x - w->left, reach = (larger(pixels, LANES) - 1) * w->stride_x + w->kernel_width;
    const int64_t length = w->kernel_width * w->channels, padded = divided_up(length, LANES) * LANES;
    int64_t first_row;
    const int64_t rows = taps_within(top, w->kernel_height, w->dilation_y, 0, w->height, &first_row), row_pitch = w->dilation_y * w->width * w->pitch;
    const float *x = a->x + (line / w->out_height * w->height + top) * w->width * w->pitch + first_row * row_pitch;
    Span s = {x + left * w->pitch, a->weights + first_row * padded, rows, row_pitch, w->stride_x * w->pitch, length, padded, w->kernel_height * padded};
    if (left < 0 || left + reach > w->width || (w->pitch != w->channels && w->kernel_width > 1)) {
        float *copy = a->scratch + thread * w->kernel_height * a->reach * w->channels;
        s.x = copy, s.row_pitch = reach * w->channels, s.pixel_pitch = w->stride_x * w->channels;
        for (int64_t row = 0; row < rows; row++) copy_line(w, x + row * row_pitch, left, reach, copy + row * s.row_pitch);
    }
    const Block block = {a->result + pixel * w->out_pitch, w->out_pitch, pixel, pixels, 0, w->filters, w->filters};
    int64_t filter = 0;
    for (; filter + 4 <= w->filters; filter += 4) multiply(4, a, s, block, filter);
    if (filter + 2 <= w->filters) multiply(2, a, s, block, filter), filter += 2;
    if (filter < w->filters) multiply(1, a, s, block, filter);
    if (a->epilogue.activation) a->epilogue.activation(&a->epilogue, &block);
}

static int dots(const DotsArguments *a) {
    const Window *w = &a->window;
    const int64_t spans = divided_up(w->out_width, SPAN), work = pixels_out(w) * w->filters * (w->kernel_height * divided_up(w->kernel_width * w->channels, LANES) + 4);
    RUN_JOBS(w->batch * w->out_height * spans, work, a->threads, run_job, a, spans);
    return 0;
}

MICROKERNEL(dots, DotsArguments, .channels = LANES, .span = SPAN);
