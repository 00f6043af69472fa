/* Depthwise convolution on 8-bit codes, with the channels last.
 *
 * Two vectors of channels at a time, each line of the input is widened once, with its padding, into a ring of lines.
 * Without VNNI it becomes floats: they hold these sums exactly, and no integer instruction multiplies and adds as
 * cheaply. With VNNI each lane holds its code and those of the three lines before, so one instruction takes four taps.
 *
 * A job is a strip of columns in a band of lines. A band's lines are a dilation apart, so that they share inputs.
 */

#include "jobs.h"
#include "layers_int8.h"

#define MOST_TAPS 512 /* Their sum stays below 2^24. */
#define PIXELS (MOST_ROWS * 2 / 3) /* Whose sums are in registers together. */
#define STRIP (8 * PIXELS)
#define STACKED 4 /* The lines in a lane, with VNNI. */
#define BAND 24

typedef DepthwiseInt8Arguments Arguments;
typedef vec Pixel[2]; /* Of the ring. */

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

/* A ring's newest line, and the one before it. They may be the same. */
typedef struct {
    Pixel *newest;
    const Pixel *before;
} Lines;

INLINE void enter(int has_vnni, Lines lines, int64_t at, int half, integers codes) {
    lines.newest[at][half] = has_vnni ? (vec)((integers)lines.before[at][half] << 8 | codes) : __builtin_convertvector(codes, vec);
}

/* Where each channel has several filters: for a vector of those, their channels' values. */
static void repeat_channels(const Arguments *a, const uint8_t *line, int64_t start, int64_t stop, int filter, Lines to, int half) {
    const Window *w = &a->window;
    const int each = w->filters / w->channels, first = filter / each;
    integers lanes;
    for (int lane = 0, channel = 0, used = filter % each; lane < LANES; lane++) lanes[lane] = channel, channel += ++used == each, used %= each;
    for (int64_t at = start; at < stop; at++) {
        const uint8_t *from = line + at * w->pitch + first;
        const int64_t left = (stop - at - 1) * w->pitch + w->channels - first;
        enter(a->has_vnni, to, at, half, (integers)permuted((vec)widened(left >= LANES ? load_codes(from, LANES) : load_codes(from, left), 0), lanes));
    }
}

/* Widens `count` pixels of line `y`, from column `left` on. */
INLINE void widen_line(int has_vnni, int vectors, const Arguments *a, int64_t image, int64_t y, int64_t left, int64_t count, int64_t channel, Lines to) {
    const Window *w = &a->window;
    const int64_t pitch = w->pitch, line = image * w->height + y, channels = w->channels - channel, whole = vectors * LANES;
    const int64_t start = smaller(larger(-left, 0), count), stop = y < 0 || y >= w->height ? start : smaller(w->width - left, count);
    const uint8_t *from = a->x + (line * w->width + left) * pitch + channel;
    const integers padding = (integers)INTRINSIC(set1_epi32)(a->requantization.zero_point);
    /* Spare lanes may take the next pixels' codes, so long as there are some. */
    const int reads_vectors = channels >= whole || (w->batch * w->height - line - 1) * w->width * pitch >= whole;
    int64_t at = 0;
    for (; at < start; at++) EACH_COLUMN(vectors) enter(has_vnni, to, at, column, padding);
    if (w->filters > w->channels) {
        EACH_COLUMN(vectors) repeat_channels(a, from - channel, start, stop, channel + lane, to, column);
        at = larger(start, stop);
    }
    _Pragma("GCC unroll 2") for (const int64_t until = reads_vectors ? stop : start; at < until; at++) {
        EACH_COLUMN(vectors) enter(has_vnni, to, at, column, widened(load_codes(from + at * pitch + lane, LANES), 0));
    }
    for (; at < stop; at++) EACH_COLUMN(vectors) enter(has_vnni, to, at, column, widened(load_codes(from + at * pitch, channels), column));
    for (; at < count; at++) EACH_COLUMN(vectors) enter(has_vnni, to, at, column, padding);
}

/* The weights are for every `spacing`th line of the ring. */
INLINE void sum_pixels_as(
    int width, int stride, int dilation, int has_vnni, int vectors, int lines, Pixel *const *ring, int64_t first, const float *weights, vec *y
) {
    const int spacing = has_vnni ? STACKED : 1;
    UNROLLED for (int at = 0; at < PIXELS * vectors; at++) y[at] = splat(0);
    for (int i = 0; i < lines; i++) EACH_COLUMN(vectors) {
        const Pixel *inputs = ring[i * spacing] + first * stride;
        _Pragma("GCC unroll 5") for (int j = 0; j < width; j++) {
            if (stride > 1) OPAQUE(inputs); /* The few loads that pixels share would not fit the registers. */
            const vec weight = load(weights + ((column * lines + i) * width + j) * LANES);
            EACH_ROW(PIXELS) {
                const vec x = inputs[row * stride + j * dilation][column];
                if (has_vnni) ACCUMULATE("vpdpbusd", y[row * vectors + column], x, weight);
                else y[row * vectors + column] += x * weight;
            }
        }
    }
    if (has_vnni) UNROLLED for (int at = 0; at < PIXELS * vectors; at++) y[at] = sums_as_floats((Integers)y[at]);
}

/* With a constant geometry, neighbouring pixels share their loads. */
INLINE void sum_pixels(int has_vnni, int vectors, const Window *w, int lines, Pixel *const *ring, int64_t first, const float *weights, vec *y) {
    const int stride = w->stride_x, width = w->dilation_x == 1 ? w->kernel_width : 0;
    if (width == 3 && stride == 1) sum_pixels_as(3, 1, 1, has_vnni, vectors, lines, ring, first, weights, y);
    else if (width == 3 && stride == 2) sum_pixels_as(3, 2, 1, has_vnni, vectors, lines, ring, first, weights, y);
    else if (width == 5 && stride == 1) sum_pixels_as(5, 1, 1, has_vnni, vectors, lines, ring, first, weights, y);
    else if (width == 5 && stride == 2) sum_pixels_as(5, 2, 1, has_vnni, vectors, lines, ring, first, weights, y);
    else sum_pixels_as(w->kernel_width, stride, w->dilation_x, has_vnni, vectors, lines, ring, first, weights, y);
}

/* Makes the oldest line the newest. */
INLINE Lines turn(Pixel **ring, int64_t height) {
    const Lines lines = {ring[0], ring[height - 1]};
    Pixel *moved = ring[0];
    for (int64_t i = height - 1; i >= 0; i--) {
        Pixel *displaced = ring[i];
        ring[i] = moved, moved = displaced;
    }
    return lines;
}

INLINE void run_channels(int has_vnni, int vectors, const Arguments *a, Patch patch, int64_t channel, Pixel **ring) {
    const Window *w = &a->window;
    const int64_t height = w->kernel_height, left = patch.column * w->stride_x - w->left;
    const int64_t lines = has_vnni ? divided_up(height, STACKED) : height, held = has_vnni ? (lines - 1) * STACKED + 1 : height;
    const int64_t count = reach(w, divided_up(patch.columns, PIXELS) * PIXELS);
    const Outlet outlet = outlet_of(w, &a->requantization, a->result, channel);
    const float *weights = a->weights + channel * lines * w->kernel_width;
    for (int64_t done = 0, line = patch.line; done < patch.lines; done++, line += w->dilation_y) {
        for (int64_t i = done ? larger(height - w->stride_y, 0) : 0; i < height; i++) {
            widen_line(has_vnni, vectors, a, patch.image, line * w->stride_y + i * w->dilation_y - w->top, left, count, channel, turn(ring, held));
        }
        const int64_t pixel = (patch.image * w->out_height + line) * w->out_width + patch.column;
        for (int64_t first = 0; first < patch.columns; first += PIXELS) {
            vec y[2 * PIXELS];
            sum_pixels(has_vnni, vectors, w, lines, ring, first, weights, y);
            requantize(PIXELS, vectors, y, &outlet, pixel + first, smaller(patch.columns - first, PIXELS));
        }
    }
}

static void run_patch(const Arguments *a, Patch patch, int thread) {
    const Window *w = &a->window;
    Pixel *ring[w->kernel_height];
    for (int64_t i = 0; i < w->kernel_height; i++) ring[i] = (Pixel *)a->scratch + (thread * w->kernel_height + i) * reach(w, STRIP);
    for (int64_t channel = 0; channel < w->filters; channel += 2 * LANES) {
        const int is_whole = w->filters - channel > LANES;
        if (a->has_vnni) is_whole ? run_channels(1, 2, a, patch, channel, ring) : run_channels(1, 1, a, patch, channel, ring);
        else is_whole ? run_channels(0, 2, a, patch, channel, ring) : run_channels(0, 1, a, patch, channel, ring);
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
