/* From floats to codes, with a gain and an offset for each channel. */

#include "jobs.h"
#include "layers_int8.h"
#include "line.h"

#define WIDTH (2 * LANES)
#define STRETCH 512 /* The most values whose gains are laid out at a time. */

INLINE vec load_spaced(int step, const float *from, int64_t count) {
    if (step == 1) return load_some(from, larger(count, 0));
    const integers even = 2 * lane_numbers();
    const vec low = load_some(from, larger(2 * count - 1, 0)), high = load_some(from + LANES, larger(2 * count - 1 - LANES, 0));
    return chosen(even < LANES, permuted(low, even), permuted(high, even));
}

INLINE void encode_some(int step, const float *x, const float *gains, const float *offsets, uint8_t *to, int64_t count) {
    vec y[2];
    UNROLLED for (int half = 0, at = 0; half < 2; half++, at += LANES) {
        y[half] = at_most(splat(UINT8_MAX), load_spaced(step, x + at * step, count - at) * load(gains + at) + load(offsets + at));
    }
    store_codes(to, as_codes(y[0], y[1]), count);
}

INLINE void encode_line(int step, const float *x, const float *gains, const float *offsets, uint8_t *to, int64_t count) {
    int64_t at = 0;
    for (; at + WIDTH <= count; at += WIDTH) encode_some(step, x + at * step, gains + at, offsets + at, to + at, WIDTH);
    if (at == count) return;
    if (at) at = count - WIDTH, encode_some(step, x + at * step, gains + at, offsets + at, to + at, WIDTH); /* It overlaps. */
    else encode_some(step, x, gains, offsets, to, count);
}

/* Pixels of one image. Where they have no gaps, several make one line. */
static void encode_pixels(const EncodeArguments *a, int64_t image, int64_t first, int64_t stop) {
    const int64_t channels = a->window.channels, pitch = a->window.pitch, step = a->channel_step;
    float gains[STRETCH + WIDTH] = {0}, offsets[STRETCH + WIDTH] = {0};
    for (int64_t channel = 0; channel < channels; channel += STRETCH) {
        const int64_t count = smaller(channels - channel, STRETCH);
        const int64_t together = pitch == count * step ? smaller(STRETCH / count, stop - first) : 1;
        for (int64_t pixel = 0; pixel < together; pixel++) EACH_VECTOR(count) {
            const vec gate = a->gates ? load_some(a->gates + image * channels + channel + at, left) : splat(1);
            store(gains + pixel * count + at, load(a->gains + channel + at) * gate), store(offsets + pixel * count + at, load(a->offsets + channel + at));
        }
        for (int64_t pixel = first; pixel < stop; pixel += together) {
            const float *x = a->x + pixel * pitch + channel * step;
            const int64_t length = smaller(together, stop - pixel) * count;
            if (step == 1) encode_line(1, x, gains, offsets, a->result + pixel * channels + channel, length);
            else encode_line(2, x, gains, offsets, a->result + pixel * channels + channel, length);
        }
    }
}

static void encode_planes(const EncodeArguments *a, int64_t image, int64_t first, int64_t stop) {
    const int64_t channels = a->window.channels, pixels = a->window.height * a->window.width;
    for (int64_t channel = 0; channel < channels; channel++) {
        float gains[WIDTH], offsets[WIDTH];
        for (int lane = 0; lane < WIDTH; lane++) gains[lane] = a->gains[channel], offsets[lane] = a->offsets[channel];
        const int64_t shift = (image * (channels - 1) + channel) * pixels, end = shift + stop;
        int64_t at = shift + first;
        for (; at + WIDTH <= end; at += WIDTH) encode_some(1, a->x + at, gains, offsets, a->result + at, WIDTH);
        if (at < end) encode_some(1, a->x + at, gains, offsets, a->result + at, end - at);
    }
}

static void encode_range(const EncodeArguments *a, int64_t first, int64_t stop) {
    const int64_t pixels = a->window.height * a->window.width;
    if (a->channel_step && !a->gates) return first < stop ? encode_pixels(a, 0, first, stop) : (void)0;
    for (int64_t end; first < stop; first = end) {
        end = smaller(stop, (first / pixels + 1) * pixels);
        (a->channel_step ? encode_pixels : encode_planes)(a, first / pixels, first, end);
    }
}

void encode_lines(const EncodeArguments *a, int64_t first, int64_t stop) { encode_range(a, first * a->window.width, stop * a->window.width); }

static void run_job(const EncodeArguments *a, int64_t jobs, int64_t job, int thread) {
    encode_range(a, share(pixels_out(&a->window), jobs, job), share(pixels_out(&a->window), jobs, job + 1));
}

static int encode(const EncodeArguments *a) {
    const int64_t values = pixels_out(&a->window) * a->window.channels;
    const int64_t jobs = smaller(even_jobs(values, 16 * VALUES_A_JOB, a->threads), pixels_out(&a->window));
    RUN_JOBS(jobs, work_to_move(values) / 2, a->threads, run_job, a, jobs);
    return 0;
}

MICROKERNEL(encode, EncodeArguments, .panel = WIDTH);
