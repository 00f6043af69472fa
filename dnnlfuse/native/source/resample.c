/* Resizing along one axis of [outer][axis][inner]: an output is a weighted sum of a few inputs. It reads no
 * other input, so an infinity or a NaN spreads no further than the filter does. */

#include "jobs.h"

STRUCT(ResampleArguments,
    int64_t outer, inputs, outputs, inner, taps, lines_a_job, threads;
    float *result;
    const float *source;
    const int64_t *indices; /* [output][tap] */
    const float *weights;   /* [output][tap]. Without them, an output is a copy of its first tap. */
);

INLINE void blend(int64_t taps, int64_t inner, const int64_t *indices, const float *weights, const float *from, float *to) {
    for (int64_t at = 0; at < inner; at += LANES) {
        vec sum = splat(0);
        for (int64_t tap = 0; tap < taps; tap++) sum += splat(weights[tap]) * load_some(from + indices[tap] * inner + at, inner - at);
        store_some(to + at, sum, inner - at);
    }
}

static void resample_lines(const ResampleArguments *a, int64_t job, int thread) {
    const int64_t first = job * a->lines_a_job, stop = smaller(first + a->lines_a_job, a->outer * a->outputs);
    int64_t outer = first / a->outputs, output = first % a->outputs;
    for (int64_t line = first; line < stop; line++) {
        const int64_t *indices = a->indices + output * a->taps;
        const float *weights = a->weights ? a->weights + output * a->taps : NULL, *from = a->source + outer * a->inputs * a->inner;
        float *to = a->result + line * a->inner;
        if (!weights) blend(1, a->inner, indices, &(float){1}, from, to);
        else if (a->taps == 2) blend(2, a->inner, indices, weights, from, to);
        else blend(a->taps, a->inner, indices, weights, from, to);
        if (++output == a->outputs) output = 0, outer++;
    }
}

static int resample_axis(const ResampleArguments *a) {
    RUN_JOBS(divided_up(a->outer * a->outputs, a->lines_a_job), a->outer * a->outputs * work_to_move(a->inner + LANES), a->threads, resample_lines, a);
    return 0;
}

MICROKERNEL(resample_axis, ResampleArguments);
