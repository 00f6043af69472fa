/* Depthwise convolution in float, with the channels last.
 *
 * A span is a few neighbouring pixels of a line. Where none of them meets the padding at the sides, their sums stay
 * in registers together, and each input is loaded once for all of them.
 */

#include "epilogue.h"
#include "jobs.h"
#include "window.h"

#define SPAN 8
#define ACTIVATED_TOGETHER 2048 /* Values, which are then still in the nearest cache. */

STRUCT(DepthwiseArguments,
    Window window;
    int64_t threads;
    float *result;
    const float *x, *weights; /* Weights are [vector of channels][tap][lane]. */
    Epilogue epilogue;
);

/* One line of results, and the rows of the kernel that meet the image there. */
typedef struct {
    Window w;
    const float *x, *weights, *bias;
    float *result;
    int64_t first_row, stop_row;
    vec low, high;
} Line;

INLINE void store_sum(const Line *l, int64_t column, int64_t channel, vec sum, int64_t count) {
    store_some(l->result + column * l->w.out_pitch + channel, clamped(sum, l->low, l->high), count);
}

/* These two take one vector of channels, of which `count` exist. */
INLINE void sum_span(int64_t width, int64_t stride, int64_t dilation, const Line *l, int64_t column, int64_t channel, int64_t count) {
    const int64_t pitch = l->w.pitch;
    vec sums[SPAN];
    UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) sums[pixel] = load(l->bias + channel);
    for (int64_t row = l->first_row; row < l->stop_row; row++) {
        const float *x = l->x + (row * l->w.dilation_y * l->w.width + column * stride) * pitch + channel;
        const float *weights = l->weights + (channel * l->w.kernel_height + row * LANES) * width;
        if (__builtin_constant_p(width)) {
            UNROLLED for (int at = 0; at < (SPAN - 1) * stride + width; at++, x += pitch) {
                vec input = load_some(x, count);
                __asm__("" : "+v"(input), "+r"(x)); /* Or it is loaded for each tap, through a pointer of its own. */
                UNROLLED for (int tap = at % stride; tap < width; tap += stride) {
                    if (at >= tap && at - tap < SPAN * stride) sums[(at - tap) / stride] += input * load(weights + tap * LANES);
                }
            }
        } else for (int tap = 0; tap < width; tap++, x += dilation * pitch) {
            UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) sums[pixel] += load_some(x + pixel * stride * pitch, count) * load(weights + tap * LANES);
        }
    }
    UNROLLED for (int pixel = 0; pixel < SPAN; pixel++) store_sum(l, column + pixel, channel, sums[pixel], count);
}

INLINE void sum_pixel(int64_t width, int64_t stride, int64_t dilation, const Line *l, int64_t column, int64_t channel, int64_t count) {
    vec sum = load(l->bias + channel);
    for (int64_t row = l->first_row; row < l->stop_row; row++) {
        const float *x = l->x + (row * l->w.dilation_y * l->w.width + column * stride) * l->w.pitch + channel;
        const float *weights = l->weights + (channel * l->w.kernel_height + row * LANES) * width;
        _Pragma("GCC unroll 5") for (int64_t tap = 0; tap < width; tap++) {
            const int is_data = (uint64_t)(column * stride + tap * dilation - l->w.left) < (uint64_t)l->w.width;
            if (is_data) sum += load_some(x + tap * dilation * l->w.pitch, count) * load(weights + tap * LANES);
        }
    }
    store_sum(l, column, channel, sum, count);
}

#define FOR_ALL_CHANNELS(function, channels, ...)                                          \
    for (int64_t channel = 0; channel < (channels); channel += LANES) {                    \
        if (channel + LANES <= (channels)) function(__VA_ARGS__, channel, LANES);          \
        else function(__VA_ARGS__, channel, (channels) - channel);                         \
    }

INLINE void run_line(int64_t width, int64_t stride, int64_t dilation, const DepthwiseArguments *a, const Line l, int64_t line) {
    /* From `inner` to `outer`, windows lie within the image's sides. */
    const int64_t room = l.w.width + l.w.left - (width - 1) * dilation;
    const int64_t inner = divided_up(l.w.left, stride), outer = smaller(divided_up(larger(room, 0), stride), l.w.out_width);
    for (int64_t column = 0, done = 0; column < l.w.out_width;) {
        /* A last span overlaps the one before, unless few pixels are left. */
        if (column >= inner && outer - inner >= SPAN && outer - column > 2) {
            column = smaller(column, outer - SPAN), done = smaller(done, column);
            FOR_ALL_CHANNELS(sum_span, l.w.channels, width, stride, dilation, &l, column)
            column += SPAN;
        } else {
            FOR_ALL_CHANNELS(sum_pixel, l.w.channels, width, stride, dilation, &l, column)
            column++;
        }
        if (a->epilogue.activation && ((column - done) * l.w.channels >= ACTIVATED_TOGETHER || column == l.w.out_width)) {
            const int64_t pixel = line * l.w.out_width + done;
            a->epilogue.activation(&a->epilogue, &(Block){l.result + done * l.w.out_pitch, l.w.out_pitch, pixel, column - done, 0, l.w.channels, l.w.channels});
            done = column;
        }
    }
}

static void run_job(const DepthwiseArguments *a, int64_t line, int thread) {
    const Window w = a->window;
    const Bounds *bounds = own_bounds(&a->epilogue);
    const int64_t image = line / w.out_height, top = (line - image * w.out_height) * w.stride_y - w.top;
    Line l = {
        w, a->x + ((image * w.height + top) * w.width - w.left) * w.pitch, a->weights, a->epilogue.bias,
        a->result + line * w.out_width * w.out_pitch, .low = splat(bounds->low), .high = splat(bounds->high),
    };
    l.stop_row = taps_within(top, w.kernel_height, w.dilation_y, 0, w.height, &l.first_row);
    l.stop_row += l.first_row;
    const int64_t dense_width = w.dilation_x == 1 ? w.kernel_width : 0;
    if (dense_width == 3 && w.stride_x == 1) run_line(3, 1, 1, a, l, line);
    else if (dense_width == 3 && w.stride_x == 2) run_line(3, 2, 1, a, l, line);
    else if (dense_width == 5 && w.stride_x == 1) run_line(5, 1, 1, a, l, line);
    else if (dense_width == 5 && w.stride_x == 2) run_line(5, 2, 1, a, l, line);
    else run_line(w.kernel_width, w.stride_x, w.dilation_x, a, l, line);
}

static int depthwise(const DepthwiseArguments *a) {
    RUN_JOBS(a->window.batch * a->window.out_height, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(depthwise, DepthwiseArguments, .channels = LANES);
