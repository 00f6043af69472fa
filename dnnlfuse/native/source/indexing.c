/* Picking and placing lines of bytes by index, and making indices. */

#include "indices.h"
#include "jobs.h"

#define AXES 6
#define BYTES_A_JOB 16384

STRUCT(Outside, int64_t index, limit; const char *reader;);

static __thread Outside outside;

INLINE int all_inside(const Indices *indices) {
    for (int64_t at = 0; indices->mode == RAISES && at < indices->count; at++) {
        if (indices->data[at] >= -indices->limit && indices->data[at] < indices->limit) continue;
        outside = (Outside){indices->data[at], indices->limit, indices->reader};
        return 0;
    }
    return 1;
}

int are_inside(const Indices *indices) { return all_inside(indices); }

static int last_outside(Outside *found) {
    *found = outside;
    return 0;
}

/* From [outer][position][line]. */
STRUCT(GatherArguments,
    int64_t outer, line_bytes, threads;
    Indices indices;
    char *result;
    const char *x;
);

INLINE void copy_line(char *to, const char *from, int64_t bytes) {
    if (bytes == 1) *to = *from;
    else if (bytes == 4) memcpy(to, from, 4);
    else if (bytes == 8) memcpy(to, from, 8);
    else memcpy(to, from, bytes);
}

static void gather_job(const GatherArguments *given, int64_t lines, int64_t job, int thread) {
    const GatherArguments a = *given;
    const int64_t first = job * lines, stop = smaller(first + lines, a.outer * a.indices.count);
    for (int64_t line = first, outer = first / a.indices.count, at = first % a.indices.count; line < stop; line++) {
        copy_line(a.result + line * a.line_bytes, a.x + (outer * a.indices.limit + position(&a.indices, at)) * a.line_bytes, a.line_bytes);
        if (++at == a.indices.count) at = 0, outer++;
    }
}

static int gather(const GatherArguments *a) {
    if (!are_inside(&a->indices)) return OUTSIDE;
    const int64_t all = a->outer * a->indices.count, lines = divided_up(BYTES_A_JOB, a->line_bytes);
    RUN_JOBS(divided_up(all, lines), all * (2 + work_to_move(a->line_bytes / sizeof(float))), a->threads, gather_job, a, lines);
    return 0;
}

enum { REPLACES, ADDS, MULTIPLIES, KEEPS_LARGER, KEEPS_SMALLER };

/* Lines that lie in a grid. Each stands for the line of `x` that its own place and its coordinates give. */
STRUCT(LocatedArguments,
    int64_t sizes[6], strides[6];
    int64_t count, limits[6], steps[6]; /* Of the coordinates. */
    int64_t lines, line_bytes, all_bytes, combination, threads;
    Indices indices; /* [line][coordinate]. Their limit is each coordinate's own. */
    char *result;
    const char *x, *updates;
);

INLINE void combine(int64_t how, float *to, const float *from, int64_t count) {
    for (; count > 0; count -= LANES, to += LANES, from += LANES) {
        const vec x = load_some(to, count), y = load_some(from, count);
        store_some(to, how == ADDS ? x + y : how == MULTIPLIES ? x * y : how == KEEPS_LARGER ? greater_of(x, y) : -greater_of(-x, -y), count);
    }
}

/* It gathers, or with updates it scatters; then the result may be `x`. One thread keeps updates in their order. */
static int located(const LocatedArguments *given) {
    const LocatedArguments a = *given;
    if (a.updates && a.result != a.x) memcpy(a.result, a.x, a.all_bytes);
    Indices next = a.indices;
    next.count = 1;
    for (int64_t line = 0, corner = 0, place[AXES] = {0}; line < a.lines; line++) {
        int64_t at = corner;
        for (int coordinate = 0; coordinate < a.count; coordinate++, next.data++) {
            next.limit = a.limits[coordinate];
            if (!all_inside(&next)) return OUTSIDE;
            at += position(&next, 0) * a.steps[coordinate];
        }
        if (!a.updates) copy_line(a.result + line * a.line_bytes, a.x + at * a.line_bytes, a.line_bytes);
        else if (a.combination == REPLACES) copy_line(a.result + at * a.line_bytes, a.updates + line * a.line_bytes, a.line_bytes);
        else combine(a.combination, (float *)(a.result + at * a.line_bytes), (const float *)(a.updates + line * a.line_bytes), a.line_bytes / sizeof(float));
        for (int axis = AXES - 1; axis >= 0; axis--) {
            corner += a.strides[axis];
            if (++place[axis] < a.sizes[axis]) break;
            corner -= a.sizes[axis] * a.strides[axis], place[axis] = 0;
        }
    }
    return 0;
}

STRUCT(CountingArguments, int64_t count, start, step, threads, listed[8]; int64_t *result;);

static int arange(const CountingArguments *a) {
    for (int64_t at = 0; at < a->count; at++) a->result[at] = (uint64_t)a->start + (uint64_t)at * a->step;
    return 0;
}

static int sizes(const CountingArguments *a) {
    memcpy(a->result, a->listed, a->count * sizeof(int64_t));
    return 0;
}

MICROKERNEL(last_outside, Outside);
MICROKERNEL(gather, GatherArguments);
MICROKERNEL(located, LocatedArguments, .rows = AXES);
MICROKERNEL(arange, CountingArguments);
MICROKERNEL(sizes, CountingArguments, .span = 8);
