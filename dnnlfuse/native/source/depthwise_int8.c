/* Depthwise convolution on 8-bit codes, with the channels last.
 *
 * Without VNNI, no integer instruction multiplies and adds as cheaply as the float one does, and floats hold
 * these sums exactly. So two vectors of channels at a time, each line of the input is converted once, with its
 * padding, into a ring that holds as many lines as the window.
 *
 * A job is a strip of columns in a band of lines. A band's lines are a dilation apart, so that they share inputs.
 */

#include "jobs.h"
#include "layers_int8.h"

#define MOST_TAPS 512 /* Their sum stays below 2^24. */
#define PIXELS 8      /* Whose sums are in registers together. */
#define STRIP (4 * PIXELS)
#define WAITING (2 * STRIP) /* The most pixels that are requantized together. */
#define BAND 24

typedef DepthwiseInt8Arguments Arguments;
typedef vec Floats[2]; /* One pixel of the ring. */

typedef struct {
    int64_t image, line, lines, column, columns;
} Patch;

/* How many inputs of one line so many results read. */
INLINE int64_t reach(const Window *w, int64_t columns) { return (columns - 1) * w->stride_x + (w->kernel_width - 1) * w->dilation_x + 1; }

INLINE int64_t strips_in(const Window *w) { return divided_up(w->out_width, STRIP); }

/* Of the lines that are a dilation apart. On a small image they are shorter, so that every thread has some. */
INLINE int64_t bands_in(const Arguments *a) {
    const Window *w = &a->window;
    const int64_t lines = divided_up(w->out_height, w->dilation_y), others = w->batch * w->dilation_y * strips_in(w);
    return smaller(divided_up(divided_up(lines, BAND) * others, a->threads) * a->threads / larger(others, 1), lines);
}

INLINE Patch patch_at(const Arguments *a, int64_t job) {
    const Window *w = &a->window;
    const int64_t strips = strips_in(w), bands = bands_in(a), groups = divided_up(w->out_width, PIXELS);
    const int64_t strip = job % strips, band = job / strips % bands, phase = job / strips / bands % w->dilation_y;
    const int64_t lines = divided_up(w->out_height - phase, w->dilation_y), first = share(lines, bands, band);
    const int64_t column = share(groups, strips, strip) * PIXELS;
    return (Patch){
        job / strips / bands / w->dilation_y, phase + first * w->dilation_y, share(lines, bands, band + 1) - first,
        column, smaller(share(groups, strips, strip + 1) * PIXELS, w->out_width) - column,
    };
}

/* Where each channel has several filters: for a vector of those, their channels' values. */
static void repeat_channels(const Window *w, const uint8_t *line, int64_t start, int64_t stop, int filter, Floats *to, int half) {
    const int each = w->filters / w->channels, first = filter / each;
    integers lanes;
    for (int lane = 0, channel = 0, used = filter % each; lane < LANES; lane++) lanes[lane] = channel, channel += ++used == each, used %= each;
    for (int64_t at = start; at < stop; at++) {
        const uint8_t *from = line + at * w->pitch + first;
        const int64_t left = (stop - at - 1) * w->pitch + w->channels - first;
        to[at][half] = permuted(as_floats(left >= LANES ? load_codes(from, LANES) : load_codes(from, left), 0), lanes);
    }
}

/* Converts `count` pixels of line `y`, from column `left` on. */
INLINE void convert_line(int vectors, const Arguments *a, int64_t image, int64_t y, int64_t left, int64_t count, int64_t channel, Floats *to) {
    const Window *w = &a->window;
    const int64_t pitch = w->pitch, line = image * w->height + y, channels = w->channels - channel, whole = vectors * LANES;
    const int64_t start = smaller(larger(-left, 0), count), stop = y < 0 || y >= w->height ? start : smaller(w->width - left, count);
    const uint8_t *from = a->x + (line * w->width + left) * pitch + channel;
    const vec padding = splat(a->requantization.zero_point);
    /* Spare lanes may take the next pixels' codes, so long as there are some. */
    const int reads_vectors = channels >= whole || (w->batch * w->height - line - 1) * w->width * pitch >= whole;
    int64_t at = 0;
    for (; at < start; at++) to[at][0] = to[at][1] = padding;
    if (w->filters > w->channels) {
        for (int half = 0; half < vectors; half++) repeat_channels(w, from - channel, start, stop, channel + half * LANES, to, half);
        at = larger(start, stop);
    }
    _Pragma("GCC unroll 4") for (const int64_t until = reads_vectors ? stop : start; at < until; at++) {
        UNROLLED for (int half = 0; half < vectors; half++) to[at][half] = as_floats(load_codes(from + at * pitch + half * LANES, LANES), 0);
    }
    for (; at < stop; at++) {
        UNROLLED for (int half = 0; half < vectors; half++) to[at][half] = as_floats(load_codes(from + at * pitch, channels), half);
    }
    for (; at < count; at++) to[at][0] = to[at][1] = padding;
}

INLINE void sum_line_as(
    int height, int width, int stride, int dilation, int vectors, Floats *const *lines, const float *weights, int64_t columns, vec *to
) {
    for (int64_t column = 0; column < columns; column += PIXELS) {
        for (int half = 0; half < vectors; half++) {
            vec sums[PIXELS] = {0};
            _Pragma("GCC unroll 3") for (int i = 0; i < height; i++) {
                const Floats *inputs = lines[i] + column * stride;
                _Pragma("GCC unroll 5") for (int j = 0; j < width; j++) {
                    if (stride > 1) OPAQUE(inputs); /* The few loads that pixels share would not fit the registers. */
                    const vec weight = load(weights + ((half * height + i) * width + j) * LANES);
                    UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) sums[pixel] += inputs[pixel * stride + j * dilation][half] * weight;
                }
            }
            UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) to[(column + pixel) * vectors + half] = sums[pixel];
        }
    }
}

/* With a constant geometry, neighbouring pixels share their loads. */
INLINE void sum_line(int vectors, const Window *w, Floats *const *lines, const float *weights, int64_t columns, vec *to) {
    const int width = w->kernel_width, stride = w->stride_x, dilation = w->dilation_x, height = w->kernel_height;
    const int side = dilation == 1 && height == width ? width : 0;
    if (side == 3 && stride == 1) sum_line_as(3, 3, 1, 1, vectors, lines, weights, columns, to);
    else if (side == 3 && stride == 2) sum_line_as(3, 3, 2, 1, vectors, lines, weights, columns, to);
    else if (side == 5 && stride == 1) sum_line_as(5, 5, 1, 1, vectors, lines, weights, columns, to);
    else if (side == 5 && stride == 2) sum_line_as(5, 5, 2, 1, vectors, lines, weights, columns, to);
    else sum_line_as(height, width, stride, dilation, vectors, lines, weights, columns, to);
}

/* Makes the oldest line the newest, and returns it. */
INLINE Floats *turn(Floats **ring, int64_t height) {
    Floats *moved = ring[0];
    for (int64_t i = height - 1; i >= 0; i--) {
        Floats *displaced = ring[i];
        ring[i] = moved, moved = displaced;
    }
    return moved;
}

INLINE void run_channels(int vectors, const Arguments *a, Patch patch, int64_t channel, Floats **ring) {
    const Window *w = &a->window;
    const int64_t height = w->kernel_height, left = patch.column * w->stride_x - w->left;
    const int64_t columns = divided_up(patch.columns, PIXELS) * PIXELS, count = reach(w, columns);
    const int lines_adjoin = patch.columns == w->out_width && w->dilation_y == 1;
    vec sums[2 * WAITING];
    for (int64_t done = 0, waiting = 0, line = patch.line; done < patch.lines; done++, line += w->dilation_y) {
        for (int64_t i = done ? larger(height - w->stride_y, 0) : 0; i < height; i++) {
            convert_line(vectors, a, patch.image, line * w->stride_y + i * w->dilation_y - w->top, left, count, channel, turn(ring, height));
        }
        sum_line(vectors, w, ring, a->weights + channel * height * w->kernel_width, columns, sums + waiting * vectors);
        waiting += patch.columns;
        if (lines_adjoin && done + 1 < patch.lines && waiting + columns <= WAITING) continue;
        const int64_t end = (patch.image * w->out_height + line) * w->out_width + patch.column + patch.columns;
        requantize(w, &a->requantization, a->result, (Totals){sums, .are_floats = 1, vectors, end - waiting, waiting, channel});
        waiting = 0;
    }
}

static void run_patch(const Arguments *a, Patch patch, int thread) {
    const Window *w = &a->window;
    Floats *ring[w->kernel_height];
    for (int64_t i = 0; i < w->kernel_height; i++) ring[i] = (Floats *)a->scratch + (thread * w->kernel_height + i) * reach(w, STRIP);
    for (int64_t channel = 0; channel < w->filters; channel += 2 * LANES) {
        if (w->filters - channel > LANES) run_channels(2, a, patch, channel, ring);
        else run_channels(1, a, patch, channel, ring);
    }
}

/* The lines are of one image, and have no dilation. */
void depthwise_int8_lines(const Arguments *a, int64_t first, int64_t stop, int thread) {
    const Window *w = &a->window;
    const int64_t strips = strips_in(w), groups = divided_up(w->out_width, PIXELS);
    for (int64_t strip = 0; strip < strips; strip++) {
        const int64_t column = share(groups, strips, strip) * PIXELS, end = smaller(share(groups, strips, strip + 1) * PIXELS, w->out_width);
        run_patch(a, (Patch){first / w->out_height, first % w->out_height, stop - first, column, end - column}, thread);
    }
}

static void run_job(const Arguments *a, int64_t job, int thread) { run_patch(a, patch_at(a, job), thread); }

static int depthwise_int8(const Arguments *a) {
    const int64_t jobs = a->window.batch * a->window.dilation_y * bands_in(a) * strips_in(&a->window);
    RUN_JOBS(jobs, work_of(&a->window, 2), a->threads, run_job, a);
    return 0;
}

MICROKERNEL(depthwise_int8, DepthwiseInt8Arguments, .channels = LANES, .panel = 2 * LANES, .taps = MOST_TAPS, .span = STRIP);
