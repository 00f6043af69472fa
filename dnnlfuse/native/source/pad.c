/* Extending a tensor at the ends of its axes. Elements are runs of bytes, and only the input has gaps between lines. */

#include "jobs.h"

#define AXES 6
#define BYTES_A_JOB 32768

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP };

STRUCT(PadArguments,
    int64_t sizes[6], before[6], padded[6], strides[6]; /* The input's, in bytes. */
    int64_t mode, element_bytes, threads;
    int64_t filler; /* The value, repeated to fill 8 bytes. */
    char *result;
    const char *x;
);

/* Where the element at `at` comes from, or -1 for the filler. */
INLINE int64_t origin(int64_t mode, int64_t at, int64_t size) {
    if ((uint64_t)at < (uint64_t)size) return at;
    if (mode == CONSTANT) return -1;
    if (mode == EDGE || size == 1) return at < 0 ? 0 : size - 1;
    const int64_t period = mode == WRAP ? size : mode == REFLECT ? 2 * size - 2 : 2 * size;
    if (at < -period || at >= period) at %= period;
    if (at < 0) at += period;
    return at < size ? at : period - at - (mode == SYMMETRIC);
}

INLINE void fill(char *to, int64_t filler, int64_t bytes) {
    for (; bytes >= 8; to += 8, bytes -= 8) memcpy(to, &filler, 8);
    for (; bytes; bytes--, filler >>= 8) *to++ = filler;
}

INLINE void extend(const PadArguments *a, int64_t bytes, char *to, const char *line, int64_t first, int64_t stop) {
    if (a->mode == CONSTANT) return fill(to + first * bytes, a->filler, (stop - first) * bytes);
    const int64_t before = a->before[AXES - 1], size = a->sizes[AXES - 1];
    if (a->mode == REFLECT && bytes == sizeof(float) && stop - first < size) {
        const float *mirror = (const float *)line + (first ? 2 * size - 2 + before : before);
        for (int64_t at = first; at < stop; at++) ((float *)to)[at] = mirror[-at];
        return;
    }
    for (int64_t at = first; at < stop; at++) {
        const char *from = line + origin(a->mode, at - before, size) * bytes;
        if (bytes == 4) memcpy(to + at * 4, from, 4);
        else memcpy(to + at * bytes, from, bytes);
    }
}

static void run_job(const PadArguments *given, int64_t all, int64_t lines, int64_t job, int thread) {
    const PadArguments a = *given;
    const int64_t bytes = a.element_bytes, size = a.sizes[AXES - 1], before = a.before[AXES - 1], padded = a.padded[AXES - 1];
    int64_t index[AXES - 1] = {0};
    for (int64_t axis = AXES - 2, rest = job * lines; rest; rest /= a.padded[axis--]) index[axis] = rest % a.padded[axis];
    for (int64_t line = job * lines; line < smaller((job + 1) * lines, all); line++) {
        int64_t source = 0;
        for (int axis = 0; axis < AXES - 1 && source >= 0; axis++) {
            const int64_t at = origin(a.mode, index[axis] - a.before[axis], a.sizes[axis]);
            source = at < 0 ? -1 : source + at * a.strides[axis];
        }
        char *to = a.result + line * padded * bytes;
        if (source < 0) {
            fill(to, a.filler, padded * bytes);
        } else {
            const char *from = a.x + source;
            extend(&a, bytes, to, from, 0, before);
            memcpy(to + before * bytes, from, size * bytes);
            extend(&a, bytes, to, from, before + size, padded);
        }
        for (int axis = AXES - 2; axis >= 0 && ++index[axis] == a.padded[axis]; axis--) index[axis] = 0;
    }
}

static int pad(const PadArguments *a) {
    const int64_t line_bytes = a->padded[AXES - 1] * a->element_bytes, lines = divided_up(BYTES_A_JOB, line_bytes);
    int64_t all = 1;
    for (int axis = 0; axis < AXES - 1; axis++) all *= a->padded[axis];
    RUN_JOBS(divided_up(all, lines), work_to_move(all * line_bytes / sizeof(float)), a->threads, run_job, a, all, lines);
    return 0;
}

MICROKERNEL(pad, PadArguments, .rows = AXES);
