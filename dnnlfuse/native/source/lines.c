/* Operators that take each dense line of a matrix on its own. */

#include "exponential.h"
#include "jobs.h"
#include "line.h"

STRUCT(LineArguments,
    int64_t lines, length, threads;
    void *result;
    const float *x;
);

/* It writes exp(x - largest), and gives their sum. */
INLINE float exponentials(const float *x, int64_t length, float *y, float largest) {
    vec total = splat(0);
    EACH_VECTOR(length) {
        const vec power = first_of(exponential(load_some(x + at, left) - largest), left, 0);
        store_some(y + at, power, left);
        total += power;
    }
    return sum_of_lanes(total);
}

INLINE void softmax_line(const float *x, int64_t length, float *result, int64_t line) {
    float *y = result + line * length;
    const float scale = 1 / exponentials(x, length, y, largest_of_line(x, length, 1));
    EACH_VECTOR(length) store_some(y + at, load_some(y + at, left) * scale, left);
}

INLINE void log_softmax_line(const float *x, int64_t length, float *result, int64_t line) {
    float *y = result + line * length;
    const float largest = largest_of_line(x, length, 1), logarithm = __builtin_logf(exponentials(x, length, y, largest));
    EACH_VECTOR(length) store_some(y + at, load_some(x + at, left) - largest - logarithm, left);
}

INLINE void sum_line(const float *x, int64_t length, float *result, int64_t line) { result[line] = sum_of_line(x, length, 0, 0); }
INLINE void mean_line(const float *x, int64_t length, float *result, int64_t line) { result[line] = sum_of_line(x, length, 0, 0) / length; }
INLINE void max_line(const float *x, int64_t length, float *result, int64_t line) { result[line] = largest_of_line(x, length, 1); }
INLINE void min_line(const float *x, int64_t length, float *result, int64_t line) { result[line] = -largest_of_line(x, length, -1); }

/* The first that has this value. One has. */
INLINE int64_t position_of(const float *x, float value) {
    int64_t at = 0;
    if (value == value) while (x[at] != value) at++;
    else while (x[at] == x[at]) at++;
    return at;
}

INLINE void arg_max_line(const float *x, int64_t length, int64_t *result, int64_t line) { result[line] = position_of(x, largest_of_line(x, length, 1)); }
INLINE void arg_min_line(const float *x, int64_t length, int64_t *result, int64_t line) { result[line] = position_of(x, -largest_of_line(x, length, -1)); }

#define BY_LINES(name, passes)                                                                                 \
    static void name##_job(const LineArguments *a, int64_t lines, int64_t job, int thread) {                   \
        for (int64_t line = job * lines; line < smaller((job + 1) * lines, a->lines); line++) {                \
            name##_line(a->x + line * a->length, a->length, a->result, line);                                  \
        }                                                                                                      \
    }                                                                                                          \
    static int name(const LineArguments *a) {                                                                  \
        const int64_t lines = divided_up(VALUES_A_JOB, a->length);                                             \
        const int64_t work = passes * a->lines * work_to_move(a->length + 2 * LANES);                          \
        RUN_JOBS(divided_up(a->lines, lines), work, a->threads, name##_job, a, lines);                         \
        return 0;                                                                                              \
    }                                                                                                          \
    MICROKERNEL(name, LineArguments)

BY_LINES(softmax, 3);
BY_LINES(log_softmax, 3);
BY_LINES(sum, 1);
BY_LINES(mean, 1);
BY_LINES(max, 1);
BY_LINES(min, 1);
BY_LINES(arg_max, 1);
BY_LINES(arg_min, 1);

/* A softmax of a few classes. A vector takes one class of many lines, so that none of its lanes is idle. */
static void short_softmax_job(const LineArguments *a, int64_t job, int thread) {
    const int64_t first = job * VALUES_A_JOB / LANES, lines = smaller(VALUES_A_JOB / LANES, a->lines - first), length = a->length;
    EACH_VECTOR(lines) {
        const int64_t count = smaller(left, LANES), start = (first + at) * length;
        vec classes[LANES / 2] = {0}, most = splat(-__builtin_inff()), total = splat(0);
        for (int class = 0; class < length; class++) {
            for (int lane = 0; lane < count; lane++) classes[class][lane] = a->x[start + lane * length + class];
        }
        for (int class = 0; class < length; class++) most = at_least(classes[class], most);
        for (int class = 0; class < length; class++) total += classes[class] = exponential(classes[class] - most);
        for (int class = 0; class < length; class++) {
            classes[class] /= total;
            for (int lane = 0; lane < count; lane++) ((float *)a->result)[start + lane * length + class] = classes[class][lane];
        }
    }
}

static int short_softmax(const LineArguments *a) {
    RUN_JOBS(divided_up(a->lines, VALUES_A_JOB / LANES), 6 * a->lines * a->length, a->threads, short_softmax_job, a);
    return 0;
}

MICROKERNEL(short_softmax, LineArguments, .span = LANES / 2);

STRUCT(RangeArguments,
    int64_t count, threads;
    const float *x;
    float *result; /* The scale. */
    int32_t *zero_point;
);

static void range_job(const RangeArguments *a, int64_t parts, float (*ranges)[2], int64_t part, int thread) {
    for (int64_t at = share(a->count, parts, part), stop = share(a->count, parts, part + 1); at < stop; at += VALUES_A_JOB) {
        for (int end = 0; end < 2; end++) {
            const float found = largest_of_line(a->x + at, smaller(VALUES_A_JOB, stop - at), end ? 1 : -1);
            if (found > ranges[part][end] || found != found) ranges[part][end] = found;
        }
    }
}

/* For unsigned codes, as `measure_range` in graph/operators/quantized.py has it. */
static int measure_range(const RangeArguments *a) {
    float ranges[a->threads][2];
    memset(ranges, 0, sizeof(ranges));
    RUN_JOBS(a->threads, work_to_move(a->count), a->threads, range_job, a, a->threads, ranges);
    double below = 0, above = 0;
    for (int part = 0; part < a->threads; part++) {
        if (!(below >= ranges[part][0]) && below == below) below = ranges[part][0];
        if (!(above >= ranges[part][1]) && above == above) above = ranges[part][1];
    }
    const float scale = (above + below) / 255;
    *a->result = above + below == 0 ? 1 : scale >= __FLT_MIN__ ? scale : 1 / 255.f;
    *a->zero_point = scale >= __FLT_MIN__ && scale <= __FLT_MAX__ ? __builtin_rint(below / scale) : 0;
    return 0;
}

MICROKERNEL(measure_range, RangeArguments);
