/* Depthwise convolution in float, with the channels last.
 *
 * A span is a few neighbouring pixels of a line. Their sums stay in registers together, and each input is loaded once
 * for all of them.
 */

#include "jobs.h"
#include "layers.h"

#define SPAN 8
#define LINES_A_JOB 8
#define ACTIVATED_TOGETHER 2048 /* Values, which are then still in the nearest cache. */

/* What a loop is compiled for. A width of 0 stands for any window. It `spreads` a channel over several filters. */
typedef struct {
    int width, stride, lines, spreads, is_at_edge;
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

/* A vector of filters reads `count` channels, and `lanes` says which each reads. */
typedef struct {
    int64_t count;
    integers lanes;
} Channels;

INLINE vec input_at(Form form, const float *x, Channels read) { return form.spreads ? permuted(load_some(x, read.count), read.lanes) : load_some(x, read.count); }

/* To the sums of `lines` lines. For a second one, this row of the image meets the row of the kernel before. */
INLINE void add_row(Form form, int lines, const Span *s, const float *x, int64_t pitch, const float *weights, Channels read, vec *sums) {
    vec factors[2][7];
    UNROLLED for (int line = 0; line < lines; line++) {
        UNROLLED for (int tap = 0; tap < form.width; tap++) factors[line][tap] = load(weights + (tap - line * form.width) * LANES);
    }
    UNROLLED for (int at = 0; at < (SPAN - 1) * form.stride + form.width; at++, x += pitch) {
        OPAQUE(x);
        if (form.is_at_edge && (uint64_t)(at - s->first) >= (uint64_t)s->inputs) continue;
        vec input = input_at(form, x, read);
        __asm__("" : "+v"(input)); /* Or it is loaded for each tap. */
        UNROLLED for (int tap = at % form.stride; tap < form.width; tap += form.stride) {
            if (at < tap || at - tap >= SPAN * form.stride) continue;
            UNROLLED for (int line = 0; line < lines; line++) sums[line * SPAN + (at - tap) / form.stride] += input * factors[line][tap];
        }
    }
}

INLINE void add_any_row(Form form, const Span *s, const float *x, const float *weights, Channels read, vec *sums) {
    const Window *w = s->w;
    for (int64_t tap = 0; tap < w->kernel_width; tap++) {
        UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) {
            const int64_t at = pixel * w->stride_x + tap * w->dilation_x;
            if ((uint64_t)(at - s->first) < (uint64_t)s->inputs) sums[pixel] += input_at(form, x + at * w->pitch, read) * load(weights + tap * LANES);
        }
    }
}

/* One vector of filters, of which `count` exist. */
INLINE void sum_span(Form form, const Span *s, const Window *w, int64_t filter, int64_t count) {
    const int32_t each = !form.spreads || w->filters == w->channels ? 1 : (int32_t)w->filters / (int32_t)w->channels;
    const int64_t channel = each == 1 ? filter : (int32_t)filter / each, width = form.width ?: w->kernel_width;
    const vec place = __builtin_convertvector(lane_numbers() + (int32_t)(filter - channel * each), vec);
    const Channels read = {form.spreads ? w->channels - channel : count, __builtin_convertvector((place + 0.5f) * (1.f / each), integers)};
    const float *x = s->x + channel, *weights = s->weights + filter * w->kernel_height * width;
    vec sums[2 * SPAN];
    UNROLLED for (int pixel = 0; pixel < form.lines * SPAN; pixel++) sums[pixel] = load(s->bias + filter);
    if (form.lines == 2) add_row(form, 1, s, x, w->pitch, weights, read, sums), x += s->row_pitch, weights += width * LANES;
    for (int64_t row = form.lines - 1; row < s->rows; row++, x += s->row_pitch, weights += width * LANES) {
        if (form.width) add_row(form, form.lines, s, x, w->pitch, weights, read, sums);
        else add_any_row(form, s, x, weights, read, sums);
    }
    if (form.lines == 2) add_row(form, 1, s, x, w->pitch, weights - width * LANES, read, sums + SPAN);
    UNROLLED for (int line = 0; line < form.lines; line++) {
        float *result = s->result + line * w->out_width * w->out_pitch + filter;
        UNROLLED for (int pixel = 0; pixel < SPAN; pixel++, result += w->out_pitch) {
            if (form.is_at_edge && pixel == s->pixels) break;
            store_some(result, clamped(sums[line * SPAN + pixel], s->low, s->high), count);
            OPAQUE(result);
        }
    }
}

/* It takes copies, which no store can change. */
INLINE void sum_all_filters(Form form, const Span s, const Window w) {
    int64_t filter = 0;
    for (; filter + LANES <= w.filters; filter += LANES) sum_span(form, &s, &w, filter, LANES);
    if (filter < w.filters) sum_span(form, &s, &w, filter, smaller(w.filters - filter, LANES - 1));
}

INLINE void run_line(Form form, const DepthwiseArguments *a, Span s, int64_t line) {
    const Window w = a->window;
    const int64_t last_tap = (w.kernel_width - 1) * w.dilation_x;
    for (int64_t column = 0, done = 0; column < w.out_width;) {
        const int64_t left = column * w.stride_x - w.left;
        s.pixels = smaller(SPAN, w.out_width - column), s.first = larger(-left, 0);
        s.inputs = larger(smaller((s.pixels - 1) * w.stride_x + last_tap + 1, w.width - left) - s.first, 0);
        if (form.width && s.inputs == (SPAN - 1) * form.stride + form.width) sum_all_filters(form, s, w);
        else sum_all_filters((Form){form.width, form.stride, form.lines, form.spreads, 1}, s, w);
        column += s.pixels, s.x += SPAN * w.stride_x * w.pitch, s.result += SPAN * w.out_pitch;
        if (a->epilogue.activation && (form.lines * (column - done) * w.filters >= ACTIVATED_TOGETHER || column == w.out_width)) {
            for (int64_t pixel = line * w.out_width + done; pixel < (line + form.lines) * w.out_width; pixel += w.out_width) {
                a->epilogue.activation(&a->epilogue, &(Block){a->result + pixel * w.out_pitch, w.out_pitch, pixel, column - done, 0, w.filters, w.filters});
            }
            done = column;
        }
    }
}

/* Gives how many lines it took: two, where the registers hold them and no row of their windows is padding. */
static int run_lines(const DepthwiseArguments *a, int64_t line, int64_t left) {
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
    const int is_inside = rows == w->kernel_height && top + rows < w->height && line + 1 < (image + 1) * w->out_height;
    const int takes_two = MOST_ROWS > SPAN && left > 1 && is_inside && w->stride_x * w->stride_y * w->dilation_y == 1;
    if (dense_width == 3 && takes_two) return run_line((Form){3, 1, 2}, a, s, line), 2;
    if (dense_width == 5 && takes_two) return run_line((Form){5, 1, 2}, a, s, line), 2;
    if (dense_width == 3 && w->stride_x == 1) run_line((Form){3, 1, 1}, a, s, line);
    else if (dense_width == 3 && w->stride_x == 2) run_line((Form){3, 2, 1}, a, s, line);
    else if (dense_width == 5 && w->stride_x == 1) run_line((Form){5, 1, 1}, a, s, line);
    else if (dense_width == 5 && w->stride_x == 2) run_line((Form){5, 2, 1}, a, s, line);
    else if (dense_width == 7 && w->stride_x == 1) run_line((Form){7, 1, 1}, a, s, line);
    else if (w->kernel_width == 3 && w->stride_x * w->dilation_x == 1) run_line((Form){3, 1, 1, .spreads = 1}, a, s, line);
    else run_line((Form){0, 0, 1, .spreads = 1}, a, s, line);
    return 1;
}

void depthwise_lines(const DepthwiseArguments *a, int64_t first, int64_t stop) {
    while (first < stop) first += run_lines(a, first, stop - first);
}

static void run_job(const DepthwiseArguments *a, int64_t jobs, int64_t job, int thread) {
    const int64_t lines = a->window.batch * a->window.out_height;
    depthwise_lines(a, share(lines, jobs, job), share(lines, jobs, job + 1));
}

static int depthwise(const DepthwiseArguments *a) {
    const int64_t lines = a->window.batch * a->window.out_height, jobs = smaller(divided_up(lines, LINES_A_JOB * a->threads) * a->threads, lines);
    RUN_JOBS(jobs, work_of(&a->window, 2), a->threads, run_job, a, jobs);
    return 0;
}

MICROKERNEL(depthwise, DepthwiseArguments, .channels = LANES);
