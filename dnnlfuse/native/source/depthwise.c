/* Depthwise convolution in float. */

#include "depthwise.h"

STRUCT(DepthwiseArguments,
    Window window;
    int64_t threads;
    float *result;
    const float *x, *weights, *padding;
    Epilogue epilogue;
);

/* Weights are [vector of channels][tap][lane]. */
INLINE void run_line(int height, int width, const DepthwiseArguments *a, int64_t line) {
    const Window w = a->window;
    const int taps = height * width;
    const Bounds *bounds = own_bounds(&a->epilogue);
    const vec low = splat(bounds->low), high = splat(bounds->high);
    Span span;
    for (int64_t column = 0; column < w.out_width; column += span.pixels) {
        find_span(height, width, &w, (const char *)a->x, sizeof(float), (const char *)a->padding, line, column, &span);
        for (int64_t channel = 0; channel < w.channels; channel += LANES) {
            const vec bias = load(a->epilogue.bias + channel);
            vec weights[MOST_TAPS];
            UNROLLED for (int tap = 0; tap < taps; tap++) weights[tap] = load(a->weights + channel * taps + tap * LANES);
            float *result = a->result + span.pixel * w.out_pitch + channel;
            for (int64_t left = span.pixels, at = channel; left; left--, at += w.stride_x * w.pitch, result += w.out_pitch) {
                vec sum = bias;
                UNROLLED for (int tap = 0; tap < taps; tap++) sum += load((const float *)span.taps[tap] + at) * weights[tap];
                store(result, clamped(sum, low, high));
            }
        }
        const Block block = {a->result + span.pixel * w.out_pitch, w.out_pitch, span.pixel, span.pixels, 0, w.channels, w.channels};
        if (a->epilogue.activation) a->epilogue.activation(&a->epilogue, &block);
    }
}

static void run_job(const DepthwiseArguments *a, int64_t line, int thread) {
    if (a->window.kernel_height == 3 && a->window.kernel_width == 3) run_line(3, 3, a, line);
    else if (a->window.kernel_height == 5 && a->window.kernel_width == 5) run_line(5, 5, a, line);
    else if (a->window.kernel_height == 1 && a->window.kernel_width == 1) run_line(1, 1, a, line);
    else run_line(a->window.kernel_height, a->window.kernel_width, a, line);
}

static int depthwise(const DepthwiseArguments *a) {
    RUN_JOBS(a->window.batch * a->window.out_height, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(depthwise, DepthwiseArguments, .channels = LANES, .taps = MOST_TAPS, .span = LONGEST_SPAN);
