/* Resizing along one axis of [outer][axis][inner]: an output is a weighted sum of a few inputs. It reads no
 * other input, so an infinity or a NaN spreads no further than the filter does. */

#include "jobs.h"

typedef struct {
    int64_t outer, inputs, outputs, inner, taps, lines_a_job;
} Sizes;

typedef struct {
    float *result;
    void *scratch;
    const float *source;
    const int64_t *indices; /* [output][tap] */
    const float *weights;   /* [output][tap] */
} Buffers;

INLINE void blend(int64_t taps, int64_t inner, const int64_t *indices, const float *weights, const float *from, float *to) {
    for (int64_t at = 0; at < inner; at += LANES) {
        vec sum = splat(0);
        for (int64_t tap = 0; tap < taps; tap++) sum += splat(weights[tap]) * load_some(from + indices[tap] * inner + at, inner - at);
        store_some(to + at, sum, inner - at);
    }
}

static void resample_lines(const Sizes *s, const Buffers *b, int64_t job, int thread) {
    const int64_t first = job * s->lines_a_job, stop = smaller(first + s->lines_a_job, s->outer * s->outputs);
    int64_t outer = first / s->outputs, output = first % s->outputs;
    for (int64_t line = first; line < stop; line++) {
        const int64_t *indices = b->indices + output * s->taps;
        const float *weights = b->weights + output * s->taps, *from = b->source + outer * s->inputs * s->inner;
        float *to = b->result + line * s->inner;
        if (s->taps == 2) blend(2, s->inner, indices, weights, from, to);
        else blend(s->taps, s->inner, indices, weights, from, to);
        if (++output == s->outputs) output = 0, outer++;
    }
}

KERNEL resample_axis(const Sizes *s, const Buffers *b, int threads) {
    const int64_t jobs = divided_up(s->outer * s->outputs, s->lines_a_job);
    if (jobs == 1) resample_lines(s, b, 0, 0);
    else RUN_JOBS(jobs, threads, resample_lines, s, b);
    return 0;
}
