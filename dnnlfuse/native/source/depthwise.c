/* Depthwise convolution in float, with the channels last.
 *
 * A span is a few neighbouring pixels of a line. Their sums stay in registers together, and each input is loaded once
 * for all of them.
 */

#include "jobs.h"
#include "layers.h"

#define SPAN 8
#define ACTIVATED_TOGETHER 2048 /* Values, which are then still in the nearest cache. */

/* What a loop is compiled for. A width of 0 stands for any window, and for several filters a channel too. */
typedef struct {
    int width, stride, is_at_edge;
} Form;

/* One span of results, and the rows of the kernel that meet the image there. */
typedef struct {
    const Window *w;
    const float *x, *weights, *bias;
    float *result;
    int64_t rows, row_pitch, pixels;
    int64_t first, inputs; /* Which of the inputs that it spans lie in the image. */
    vec low, high;
} Span;

INLINE void add_row(Form form, const Span *s, const float *x, int64_t pitch, const float *weights, int64_t count, vec *sums) {
    vec factors[7];
    UNROLLED for (int tap = 0; tap < form.width; tap++) factors[tap] = load(weights + tap * LANES);
    UNROLLED for (int at = 0; at < (SPAN - 1) * form.stride + form.width; at++, x += pitch) {
        OPAQUE(x);
        if (form.is_at_edge && (uint64_t)(at - s->first) >= (uint64_t)s->inputs) continue;
        vec input = load_some(x, count);
        __asm__("" : "+v"(input)); /* Or it is loaded for each tap. */
        UNROLLED for (int tap = at % form.stride; tap < form.width; tap += form.stride) {
            if (at >= tap && at - tap < SPAN * form.stride) sums[(at - tap) / form.stride] += input * factors[tap];
        }
    }
}

/* `lanes` says which of the `count` channels each filter reads. */
INLINE void add_any_row(const Span *s, const float *x, const float *weights, int64_t count, integers lanes, vec *sums) {
    const Window *w = s->w;
    for (int64_t tap = 0; tap < w->kernel_width; tap++) {
        UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) {
            const int64_t at = pixel * w->stride_x + tap * w->dilation_x;
            if ((uint64_t)(at - s->first) < (uint64_t)s->inputs) sums[pixel] += permuted(load_some(x + at * w->pitch, count), lanes) * load(weights + tap * LANES);
        }
    }
}

/* One vector of filters, of which `count` exist. */
INLINE void sum_span(Form form, const Span *s, const Window *w, int64_t filter, int64_t count) {
    const int32_t each = form.width || w->filters == w->channels ? 1 : (int32_t)w->filters / (int32_t)w->channels;
    const int64_t channel = each == 1 ? filter : (int32_t)filter / each, width = form.width ?: w->kernel_width;
    const vec place = __builtin_convertvector(lane_numbers() + (int32_t)(filter - channel * each), vec);
    const integers lanes = __builtin_convertvector((place + 0.5f) * (1.f / each), integers);
    const float *x = s->x + channel, *weights = s->weights + filter * w->kernel_height * width;
    vec sums[SPAN];
    UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) sums[pixel] = load(s->bias + filter);
    for (int64_t row = s->rows; row; row--, x += s->row_pitch, weights += width * LANES) {
        if (form.width) add_row(form, s, x, w->pitch, weights, count, sums);
        else add_any_row(s, x, weights, w->channels - channel, lanes, sums);
    }
    float *result = s->result + filter;
    UNROLLED for (int pixel = 0; pixel < SPAN; pixel++, result += w->out_pitch) {
        if (form.is_at_edge && pixel == s->pixels) break;
        store_some(result, clamped(sums[pixel], s->low, s->high), count);
        OPAQUE(result);
    }
}

/* It takes copies, which no store can change. */
INLINE void sum_all_filters(Form form, const Span s, const Window w) {
    int64_t filter = 0;
    for (; filter + LANES <= w.filters; filter += LANES) sum_span(form, &s, &w, filter, LANES);
    if (filter < w.filters) sum_span(form, &s, &w, filter, smaller(w.filters - filter, LANES - 1));
}

INLINE void run_line(int width, int stride, const DepthwiseArguments *a, Span s, int64_t line) {
    const Window w = a->window;
    const int64_t last_tap = (w.kernel_width - 1) * w.dilation_x;
    for (int64_t column = 0, done = 0; column < w.out_width;) {
        const int64_t left = column * w.stride_x - w.left;
        s.pixels = smaller(SPAN, w.out_width - column), s.first = larger(-left, 0);
        s.inputs = larger(smaller((s.pixels - 1) * w.stride_x + last_tap + 1, w.width - left) - s.first, 0);
        if (width && s.inputs == (SPAN - 1) * stride + width) sum_all_filters((Form){width, stride, 0}, s, w);
        else sum_all_filters((Form){width, stride, 1}, s, w);
        column += s.pixels, s.x += SPAN * w.stride_x * w.pitch, s.result += SPAN * w.out_pitch;
        if (a->epilogue.activation && ((column - done) * w.filters >= ACTIVATED_TOGETHER || column == w.out_width)) {
            const int64_t pixel = line * w.out_width + done;
            a->epilogue.activation(&a->epilogue, &(Block){a->result + pixel * w.out_pitch, w.out_pitch, pixel, column - done, 0, w.filters, w.filters});
            done = column;
        }
    }
}

static void run_job(const DepthwiseArguments *a, int64_t line, int thread) {
    const Window *w = &a->window;
    const Bounds *bounds = own_bounds(&a->epilogue);
    const int64_t image = line < w->out_height ? 0 : line / w->out_height, top = (line - image * w->out_height) * w->stride_y - w->top;
    int64_t first_row;
    const int64_t rows = taps_within(top, w->kernel_height, w->dilation_y, 0, w->height, &first_row), row_pitch = w->dilation_y * w->width * w->pitch;
    const Span s = {
        w, a->x + ((image * w->height + top) * w->width - w->left) * w->pitch + first_row * row_pitch,
        a->weights + first_row * w->kernel_width * LANES, a->epilogue.bias, a->result + line * w->out_width * w->out_pitch,
        rows, row_pitch, .low = splat(bounds->low), .high = splat(bounds->high),
    };
    const int64_t dense_width = w->dilation_x == 1 && w->filters == w->channels ? w->kernel_width : 0;
    if (dense_width == 3 && w->stride_x == 1) run_line(3, 1, a, s, line);
    else if (dense_width == 3 && w->stride_x == 2) run_line(3, 2, a, s, line);
    else if (dense_width == 5 && w->stride_x == 1) run_line(5, 1, a, s, line);
    else if (dense_width == 5 && w->stride_x == 2) run_line(5, 2, a, s, line);
    else if (dense_width == 7 && w->stride_x == 1) run_line(7, 1, a, s, line);
    else run_line(0, 0, a, s, line);
}

void depthwise_lines(const DepthwiseArguments *a, int64_t first, int64_t stop) {
    for (int64_t line = first; line < stop; line++) run_job(a, line, 0);
}

static int depthwise(const DepthwiseArguments *a) {
    RUN_JOBS(a->window.batch * a->window.out_height, work_of(&a->window, 2), a->threads, run_job, a);
    return 0;
}

MICROKERNEL(depthwise, DepthwiseArguments, .channels = LANES);
