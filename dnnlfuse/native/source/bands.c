/* A layer, a depthwise layer or a pooling, and a pointwise layer, on a band of lines at a time. What passes between
 * them stays in the thread's cache. The first or the last may be absent, and then has no weights.
 *
 * A kernel is given an address at which the band's lines lie where it would look for them in the whole tensor.
 */

#include "jobs.h"
#include "layers.h"

STRUCT(BandArguments,
    int64_t band_lines, strips; /* Of the middle one's result: in a band, and how many jobs an image has. */
    int64_t wide_floats, middle_floats, threads; /* The bands before and after the middle one. */
    float *result, *scratch;
    DirectArguments direct;
    PlanarArguments planar;
    DepthwiseArguments depthwise;
    PoolingArguments pooling;
    DirectArguments last;
);

INLINE const Window *middle_window(const BandArguments *a) { return a->depthwise.weights ? &a->depthwise.window : &a->pooling.window; }

static void run_job(const BandArguments *given, int64_t job, int thread) {
    BandArguments a = *given;
    const Window w = *middle_window(&a);
    const int64_t image = job / a.strips, end = share(w.out_height, a.strips, job % a.strips + 1);
    const int64_t wide_line = w.width * w.pitch, middle_line = w.out_width * w.out_pitch;
    float *wide = a.scratch + thread * (a.wide_floats + a.middle_floats), *middle = wide + a.wide_floats;
    a.last.result = a.result;
    for (int64_t line = share(w.out_height, a.strips, job % a.strips), held = 0, done = 0, stop; line < end; line = stop) {
        stop = line + divided_up(end - line, divided_up(end - line, a.band_lines));
        if (a.wide_floats) {
            /* The lines from `held` up to `done` are there. Those that this band reads too move to the start. */
            const int64_t top = smaller(larger(line * w.stride_y - w.top, 0), w.height), kept = larger(done - top, 0);
            const int64_t bottom = (stop - 1) * w.stride_y - w.top + (w.kernel_height - 1) * w.dilation_y + 1;
            memmove(wide, wide + (top - held) * wide_line, kept * wide_line * sizeof(float));
            held = top, done = larger(smaller(bottom, w.height), top);
            float *whole = wide - (image * w.height + top) * wide_line;
            a.direct.result = a.planar.result = whole, a.depthwise.x = whole, a.pooling.x = (const char *)whole;
            if (a.direct.weights) direct_lines(&a.direct, image * w.height + top + kept, image * w.height + done, thread);
            else planar_lines(&a.planar, image * w.height + top + kept, image * w.height + done, thread);
        }
        const int64_t first = image * w.out_height + line, after = first + stop - line;
        float *result = a.last.weights ? middle - first * middle_line : a.result;
        a.depthwise.result = result, a.pooling.result = (char *)result, a.last.x = result;
        if (a.depthwise.weights) depthwise_lines(&a.depthwise, first, after);
        else pooling_lines(&a.pooling, first, after);
        if (a.last.weights) direct_lines(&a.last, first, after, thread);
    }
}

static int bands(const BandArguments *a) {
    const Window *w = middle_window(a);
    RUN_JOBS(w->batch * a->strips, work_of(w, 2 * w->stride_y * w->stride_x), a->threads, run_job, a);
    return 0;
}

MICROKERNEL(bands, BandArguments);
