/* Operators that take each dense line of a matrix on its own. */
#include "exponential.h"
#include "jobs.h"

#define VALUES_A_JOB 4096

STRUCT(LineArguments,
    int64_t lines, length, threads;
    float *result;
    const float *x, *gamma, *beta; /* Either of the last two may be null. */
    float epsilon;
);

#define EACH_VECTOR(a) for (int64_t at = 0, left = (a)->length; left > 0; at += LANES, left -= LANES)

/* The first `count` lanes of `x`, and `other` in the rest. */
INLINE vec first_of(vec x, int64_t count, float other) {
    return count >= LANES ? x : chosen(lane_numbers() < (int32_t)count, x, splat(other));
}

INLINE float sum_of_lanes(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
        UNROLLED for (int lane = 0; lane < half; lane++) x[lane] += x[lane + half];
    }
    return x[0];
}

INLINE float largest_lane(vec x) {
    float largest = x[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++) largest = x[lane] > largest ? x[lane] : largest;
    return largest;
}

/* Of x - centre, or of its square. Summing in stretches bounds the rounding error of a long line. */
INLINE float sum_of_line(const LineArguments *a, const float *x, float centre, int squares) {
    vec total = splat(0), stretch = splat(0);
    EACH_VECTOR(a) {
        const vec term = first_of(load_some(x + at, left) - centre, left, 0);
        stretch += squares ? term * term : term;
        if (at % (64 * LANES) == 63 * LANES) total += stretch, stretch = splat(0);
    }
    return sum_of_lanes(total + stretch);
}

/* It writes exp(x - largest), and gives their sum. */
INLINE float exponentials(const LineArguments *a, const float *x, float *y, float *largest) {
    vec most = splat(-__builtin_inff()), total = splat(0);
    EACH_VECTOR(a) most = at_least(most, first_of(load_some(x + at, left), left, -__builtin_inff()));
    *largest = largest_lane(most);
    EACH_VECTOR(a) {
        const vec power = first_of(exponential(load_some(x + at, left) - *largest), left, 0);
        store_some(y + at, power, left);
        total += power;
    }
    return sum_of_lanes(total);
}

INLINE void softmax_line(const LineArguments *a, const float *x, int64_t line) {
    float largest, *y = a->result + line * a->length;
    const float scale = 1 / exponentials(a, x, y, &largest);
    EACH_VECTOR(a) store_some(y + at, load_some(y + at, left) * scale, left);
}

INLINE void log_softmax_line(const LineArguments *a, const float *x, int64_t line) {
    float largest, *y = a->result + line * a->length;
    const float logarithm = __builtin_logf(exponentials(a, x, y, &largest));
    EACH_VECTOR(a) store_some(y + at, load_some(x + at, left) - largest - logarithm, left);
}

INLINE void layer_norm_line(const LineArguments *a, const float *x, int64_t line) {
    const float mean = sum_of_line(a, x, 0, 0) / a->length;
    const float scale = 1 / __builtin_sqrtf(sum_of_line(a, x, mean, 1) / a->length + a->epsilon);
    const float *gamma = a->gamma, *beta = a->beta;
    float *y = a->result + line * a->length;
    EACH_VECTOR(a) {
        vec normal = (load_some(x + at, left) - mean) * scale;
        if (gamma) normal *= load_some(gamma + at, left);
        store_some(y + at, beta ? normal + load_some(beta + at, left) : normal, left);
    }
}

INLINE void sum_line(const LineArguments *a, const float *x, int64_t line) { a->result[line] = sum_of_line(a, x, 0, 0); }

INLINE void mean_line(const LineArguments *a, const float *x, int64_t line) { a->result[line] = sum_of_line(a, x, 0, 0) / a->length; }

#define BY_LINES(name)                                                                                         \
    static void name##_job(const LineArguments *a, int64_t lines, int64_t job, int thread) {                   \
        for (int64_t line = job * lines; line < smaller((job + 1) * lines, a->lines); line++) {                \
            name##_line(a, a->x + line * a->length, line);                                                     \
        }                                                                                                      \
    }                                                                                                          \
    static int name(const LineArguments *a) {                                                                  \
        const int64_t lines = divided_up(VALUES_A_JOB, a->length);                                             \
        RUN_JOBS(divided_up(a->lines, lines), a->threads, name##_job, a, lines);                               \
        return 0;                                                                                              \
    }                                                                                                          \
    MICROKERNEL(name, LineArguments)

BY_LINES(softmax);
BY_LINES(log_softmax);
BY_LINES(layer_norm);
BY_LINES(sum);
BY_LINES(mean);
