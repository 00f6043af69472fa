/* Layer norm and RMS norm, of a sum of a few terms. A term may be picked from a table, as embeddings are. */

#include "indices.h"
#include "jobs.h"
#include "line.h"
#include "storage.h"

/* Its lines are dense, and start again after `period` of them. Without indices, they are taken in order. */
STRUCT(Term, const char *data; int64_t period; Indices indices; Storage storage;);

STRUCT(NormArguments,
    int64_t lines, length, centres, count, threads;
    Term terms[4];
    char *result;
    Storage target;
    float *sum; /* Where the sum goes too, unless it is null. */
    float *scratch;
    const float *gamma, *beta; /* Either may be null. */
    float epsilon;
);

INLINE const char *line_of(const Term *term, int64_t line, int64_t length) {
    if (line >= term->period) line %= term->period;
    return term->data + (term->indices.data ? position(&term->indices, line) : line) * length * term->storage.size;
}

INLINE const float *summed(const NormArguments *a, int64_t line, float *sum) {
    const int64_t length = a->length;
    const float *before = NULL;
    for (const Term *term = a->terms; term < a->terms + a->count; term++) {
        const char *from = line_of(term, line, length);
        const Storage how = term->storage;
        if (!before && is_float32(how)) {
            before = (const float *)from;
            continue;
        }
        EACH_VECTOR(length) {
            const vec x = load_stored(how, from + at * how.size, left);
            store_some(sum + at, before ? load_some(before + at, left) + x : x, left);
        }
        before = sum;
    }
    return before;
}

static void run_job(const NormArguments *a, int64_t lines, int64_t job, int thread) {
    const int64_t length = a->length;
    const float *gamma = a->gamma, *beta = a->beta;
    const Storage target = a->target;
    for (int64_t line = job * lines; line < smaller((job + 1) * lines, a->lines); line++) {
        const float *x = summed(a, line, a->sum ? a->sum + line * length : a->scratch + thread * (length + LANES));
        const float mean = a->centres ? sum_of_line(x, length, 0, 0) / length : 0;
        const float scale = 1 / __builtin_sqrtf(sum_of_line(x, length, mean, 1) / length + a->epsilon);
        char *y = a->result + line * length * target.size;
        EACH_VECTOR(length) {
            vec normal = (load_some(x + at, left) - mean) * scale;
            if (gamma) normal *= load_some(gamma + at, left);
            store_stored(target, y + at * target.size, beta ? normal + load_some(beta + at, left) : normal, left);
        }
    }
}

static int norm(const NormArguments *a) {
    for (int term = 0; term < a->count; term++) {
        if (!are_inside(&a->terms[term].indices)) return OUTSIDE;
    }
    const int64_t lines = divided_up(VALUES_A_JOB, a->length);
    RUN_JOBS(divided_up(a->lines, lines), (1 + a->count) * a->lines * work_to_move(a->length + 2 * LANES), a->threads, run_job, a, lines);
    return 0;
}

MICROKERNEL(norm, NormArguments, .taps = 4, .channels = LANES);
