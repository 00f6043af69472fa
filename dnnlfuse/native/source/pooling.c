/* The largest value, the mean or the sum of each window, with the channels last. */
#include "codes.h"
#include "jobs.h"
#include "layers.h"

#define VECTORS 4 /* Of channels that are pooled together. */
#define PIXELS_A_JOB 256

INLINE void pool_pixel(int takes_largest, int vectors, const PoolingArguments *a, int64_t line, int64_t column, const char *image, int64_t top, int64_t channel) {
    const Window *w = &a->window;
    const int64_t left = column * w->stride_x - w->left, pitch = w->pitch * a->source.size, count = w->channels - channel;
    int64_t first_row, first_column, unused;
    const int64_t rows = taps_within(top, w->kernel_height, w->dilation_y, 0, w->height, &first_row);
    const int64_t columns = taps_within(left, w->kernel_width, w->dilation_x, 0, w->width, &first_column);
    vec totals[VECTORS], of_row[VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = splat(takes_largest ? -__FLT_MAX__ : 0);
    for (int64_t i = first_row; i < first_row + rows; i++) {
        const char *tap = image + ((top + i * w->dilation_y) * w->width + left + first_column * w->dilation_x) * pitch;
        UNROLLED for (int v = 0; v < vectors; v++) of_row[v] = splat(takes_largest ? -__builtin_inff() : 0);
        for (int64_t j = 0; j < columns; j++, tap += w->dilation_x * pitch) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                const vec x = load_stored(a->source, tap + v * LANES * a->source.size, count - v * LANES);
                of_row[v] = takes_largest ? greater_of(of_row[v], x) : of_row[v] + x;
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) {
            totals[v] = !takes_largest ? totals[v] + of_row[v] : i == first_row ? of_row[v] : greater_of(totals[v], of_row[v]);
        }
    }
    float gain = a->gain;
    if (!takes_largest && a->divides) {
        const int64_t down = taps_within(top, w->kernel_height, w->dilation_y, -a->counted_top, w->height + a->counted_bottom, &unused);
        gain /= larger(down * taps_within(left, w->kernel_width, w->dilation_x, -a->counted_left, w->width + a->counted_right, &unused), 1);
    }
    const int is_padded = takes_largest && rows * columns < w->kernel_height * w->kernel_width;
    char *result = a->result + ((line * w->out_width + column) * w->out_pitch + channel) * a->target.size;
    UNROLLED for (int v = 0; v < vectors; v++) {
        const vec y = is_padded ? at_least(splat(-__FLT_MAX__), totals[v]) : totals[v];
        const int64_t at = channel + v * LANES;
        const vec stored = !takes_largest && a->gains ? y * (load(a->gains + at) * gain) + load(a->offsets + at) : y * gain + a->offset;
        store_stored(a->target, result + v * LANES * a->target.size, stored, count - v * LANES);
    }
}

/* The usual case: the largest of a square of values, none of them padding. */
INLINE void largest_of_squares(int side, Storage source, Storage target, int64_t vectors, const PoolingArguments *a, const char *x, char *result, int64_t pixels, int64_t channels) {
    const int64_t right = a->window.pitch * source.size, down = a->window.width * right;
    for (; pixels; pixels--, x += a->window.stride_x * right, result += a->window.out_pitch * target.size) {
        for (int64_t at = 0; at < vectors * LANES; at += LANES) {
            vec rows[3];
            UNROLLED for (int tap = 0; tap < side * side; tap++) {
                const vec value = load_stored(source, x + at * source.size + tap / side * down + tap % side * right, channels - at);
                rows[tap / side] = tap % side ? greater_of(rows[tap / side], value) : value;
            }
            UNROLLED for (int row = 1; row < side; row++) rows[0] = greater_of(rows[0], rows[row]);
            store_stored(target, result + at * target.size, rows[0] * a->gain + a->offset, channels - at);
        }
    }
}

/* Codes that keep their meaning need not become floats. */
static void largest_codes(const PoolingArguments *a, int64_t line) {
    const Window w = a->window;
    const int64_t top = line % w.out_height * w.stride_y - w.top;
    const uint8_t *image = (const uint8_t *)a->x + line / w.out_height * w.height * w.width * w.pitch;
    uint8_t *result = (uint8_t *)a->result + line * w.out_width * w.out_pitch;
    const int64_t first_row = larger(top, 0), rows = smaller(top + w.kernel_height, w.height) - first_row;
    for (int64_t column = 0, left = -w.left; column < w.out_width; column++, left += w.stride_x, result += w.out_pitch) {
        const int64_t columns = smaller(left + w.kernel_width, w.width) - larger(left, 0);
        for (int64_t next = 0; next < w.channels; next += sizeof(Codes)) {
            const int64_t channel = larger(smaller(next, w.channels - sizeof(Codes)), 0), count = w.channels - channel;
            const uint8_t *row = image + (first_row * w.width + larger(left, 0)) * w.pitch + channel;
            Codes most = {0};
            for (int64_t i = rows; i; i--, row += w.width * w.pitch) {
                for (int64_t j = 0; j < columns; j++) most = larger_codes(most, load_codes(row + j * w.pitch, count));
            }
            store_codes(result + channel, most, count);
        }
    }
}

INLINE void pool_span(int takes_largest, int vectors, const PoolingArguments *given, int64_t line, int64_t first, int64_t channel) {
    const PoolingArguments a = *given; /* A copy, which no store can change. */
    const Window w = a.window;
    const char *image = a.x + (line / w.out_height * w.height * w.width * w.pitch + channel) * a.source.size;
    const int64_t top = line % w.out_height * w.stride_y - w.top, stop = smaller(first + PIXELS_A_JOB, w.out_width), side = w.kernel_width;
    const int is_square = w.kernel_height == side && (side == 2 || side == 3) && w.dilation_y * w.dilation_x == 1;
    const int has_squares = takes_largest && is_square && top >= 0 && top + side <= w.height;
    for (int64_t column = first; column < stop; column++) {
        const int64_t left = column * w.stride_x - w.left;
        if (!has_squares || left < 0 || left + side > w.width) {
            pool_pixel(takes_largest, vectors, &a, line, column, image, top, channel);
            continue;
        }
        const int64_t pixels = smaller((w.width - side - left) / w.stride_x + 1, stop - column), channels = w.channels - channel;
        const char *x = image + (top * w.width + left) * w.pitch * a.source.size;
        char *result = a.result + ((line * w.out_width + column) * w.out_pitch + channel) * a.target.size;
        const int is_float = is_float32(a.source) && is_float32(a.target);
        if (side == 2 && is_float) largest_of_squares(2, FLOATS, FLOATS, vectors, &a, x, result, pixels, channels);
        else if (side == 2) largest_of_squares(2, a.source, a.target, vectors, &a, x, result, pixels, channels);
        else if (is_float) largest_of_squares(3, FLOATS, FLOATS, vectors, &a, x, result, pixels, channels);
        else largest_of_squares(3, a.source, a.target, vectors, &a, x, result, pixels, channels);
        column += pixels - 1;
    }
}

static void run_job(const PoolingArguments *a, int64_t blocks, int64_t spans, int64_t job, int thread) {
    const int64_t line = job / blocks / spans, column = job / blocks % spans * PIXELS_A_JOB, first = job % blocks * VECTORS * LANES;
    if (a->keeps_codes) return column || first ? (void)0 : largest_codes(a, line);
    if (a->window.channels - first > (VECTORS - 1) * LANES) {
        if (a->takes_largest) pool_span(1, VECTORS, a, line, column, first);
        else pool_span(0, VECTORS, a, line, column, first);
        return;
    }
    for (int64_t channel = first; channel < a->window.channels; channel += LANES) {
        if (a->takes_largest) pool_span(1, 1, a, line, column, channel);
        else pool_span(0, 1, a, line, column, channel);
    }
}

void pooling_lines(const PoolingArguments *a, int64_t first, int64_t stop) {
    const int64_t blocks = divided_up(a->window.channels, VECTORS * LANES), spans = divided_up(a->window.out_width, PIXELS_A_JOB);
    for (int64_t job = first * spans * blocks; job < stop * spans * blocks; job++) run_job(a, blocks, spans, job, 0);
}

static int pooling(const PoolingArguments *a) {
    const int64_t blocks = divided_up(a->window.channels, VECTORS * LANES), spans = divided_up(a->window.out_width, PIXELS_A_JOB);
    RUN_JOBS(a->window.batch * a->window.out_height * spans * blocks, work_of(&a->window, 2), a->threads, run_job, a, blocks, spans);
    return 0;
}

MICROKERNEL(pooling, PoolingArguments);
