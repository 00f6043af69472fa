/* A convolution or fully connected layer on 8-bit codes. runs.h explains its weights. */

#include "jobs.h"
#include "layers_int8.h"
#include "runs.h"

#define SPAN (16 * MOST_ROWS) /* Of a line, in a job on planes. */

/* The work of one panel, or two, on one job. */
typedef struct {
    const char *inputs;
    int64_t stride, steps, pixel;
    const uint8_t *lengths;
    const Integers *weights;
    int64_t second;    /* How many vectors the second panel's weights lie after the first's. */
    const char *ahead; /* Fetched meanwhile, */
    int64_t pace;      /* so many bytes further at each step. */
    Integers start[4]; /* Of each row's totals. */
    Outlet outlet;
} Part;

/* Volatile, so that it holds no register where it is not needed. */
static const volatile union {
    int16_t each[2 * LANES];
    Integers all;
} ONES = {{[0 ... 2 * LANES - 1] = 1}};

/* An address can add a stride once or twice, so three rows share a pointer. */
typedef const char *Rows[MOST_ROWS / 3];

INLINE void find_rows(int rows, const Part *part, int64_t first, Rows at) {
    UNROLLED for (int row = 0; row < rows; row += 3) at[row / 3] = part->inputs + (first + row) * part->stride;
}

INLINE Integers inputs_of(int row, Rows at, int64_t stride) { return spread(at[row / 3] + row % 3 * stride); }

INLINE void advance(int rows, Rows at) {
    UNROLLED for (int row = 0; row < rows; row += 3) {
        at[row / 3] += STEP;
        OPAQUE(at[row / 3]);
    }
}

INLINE int most_rows(int vectors) { return vectors > 2 ? WIDE_ROWS : MOST_ROWS; }

/* Only a full pass has code of its own for this. */
INLINE void finish(int rows, int vectors, vec *y, const Part *part, int64_t first) {
    if (rows == most_rows(vectors)) requantize(rows, vectors, y, &part->outlet, part->pixel + first, rows);
    else requantize_stored(vectors, y, &part->outlet, part->pixel + first, rows);
}

INLINE void multiply_in_runs(int rows, Part *part, int64_t first) {
    const int64_t stride = part->stride;
    const char *ahead = part->ahead;
    const uint8_t *lengths = part->lengths;
    const Integers *weights = part->weights, *before = part->start;
    Integers totals[MOST_SUMS];
    Rows at;
    find_rows(rows, part, first, at);
    for (int64_t length, spacing = 0; (length = *lengths++); before = totals, spacing = 2, ahead += sizeof(Pair)) {
        Pair sums[MOST_ROWS];
        UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = weights[0], sums[row][1] = weights[1];
        fetch_weights(ahead);
        for (weights += 2; length; length--, weights += 2, advance(rows, at)) {
            const Pair step = {weights[0], weights[1]};
            UNROLLED for (int row = 0; row < rows; row++) {
                const Integers x = inputs_of(row, at, stride);
                UNROLLED for (int half = 0; half < 2; half++) ADD_PRODUCTS(MULTIPLY_BYTES, "vpaddw", sums[row][half], x, step[half]);
            }
        }
        const Integers ones = ONES.all;
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int half = 0; half < 2; half++) {
                totals[2 * row + half] = INTRINSIC(add_epi32)(before[row * spacing + half], INTRINSIC(madd_epi16)(sums[row][half], ones));
            }
        }
    }
    part->ahead = ahead;
    vec y[MOST_SUMS];
    UNROLLED for (int at = 0; at < 2 * rows; at++) y[at] = sums_as_floats(totals[at]);
    finish(rows, 2, y, part, first);
}

INLINE void multiply_in_steps(int rows, int vectors, int has_vnni, Part *part, int64_t first) {
    if (rows > most_rows(vectors)) return;
    const int64_t stride = part->stride, second = part->second, pace = part->pace;
    const char *ahead = part->ahead;
    const Integers *weights = part->weights, ones = ONES.all;
    Rows at;
    find_rows(rows, part, first, at);
    Integers sums[MOST_SUMS];
    UNROLLED for (int sum = 0; sum < rows * vectors; sum++) sums[sum] = part->start[sum % vectors];
    for (int64_t left = part->steps; left; left--, weights += smaller(vectors, 2), ahead += pace, advance(rows, at)) {
        Integers step[4];
        EACH_COLUMN(vectors) step[column] = weights[column / 2 * second + column % 2];
        __builtin_prefetch(ahead, 0, 2);
        EACH_ROW(rows) {
            const Integers x = inputs_of(row, at, stride);
            EACH_COLUMN(vectors) {
                Integers *sum = sums + row * vectors + column;
                if (has_vnni) ACCUMULATE("vpdpbusd", *sum, x, step[column]);
                else ADD_PRODUCTS(MULTIPLY_BYTES "; vpmaddwd %[ones], %[products], %[products]", "vpaddd", *sum, x, step[column], [ones] SPARE_OPERAND(ones));
            }
        }
    }
    part->ahead = ahead;
    vec y[MOST_SUMS];
    UNROLLED for (int sum = 0; sum < rows * vectors; sum++) y[sum] = sums_as_floats(sums[sum]);
    finish(rows, vectors, y, part, first);
}

/* All passes but the last two are full, and those two share what is left. */
#define IN_PASSES(name, vectors, ...)                                          \
    __attribute__((noinline)) static void name(Part *part, int rows) {         \
        const int most = most_rows(vectors);                                   \
        for (int first = 0, left, count; (left = rows - first); first += count) { \
            count = left >= 2 * most ? most : left > most ? left / 2 : left;   \
            WITH_ROWS(count, __VA_ARGS__, part, first)                         \
        }                                                                      \
    }

IN_PASSES(multiply_runs, 2, multiply_in_runs)
IN_PASSES(multiply_half, 1, multiply_in_steps, 1, 0)
IN_PASSES(multiply_one, 2, multiply_in_steps, 2, 0)
IN_PASSES(multiply_half_with_vnni, 1, multiply_in_steps, 1, 1)
IN_PASSES(multiply_one_with_vnni, 2, multiply_in_steps, 2, 1)
IN_PASSES(multiply_two_with_vnni, 2 * MOST_PANELS_AT_ONCE, multiply_in_steps, 2 * MOST_PANELS_AT_ONCE, 1)

static void multiply_panels(const DirectInt8Arguments *a, int64_t group, Job job, const char *inputs, int64_t stride, int64_t steps) {
    const char *weights = a->weights + group * a->group_bytes;
    const int64_t filters = a->window.filters, end = smaller(filters, (job.last_panel + 1) * PANEL);
    for (int64_t index = job.first_panel, count; index <= job.last_panel; index += count) {
        count = a->has_vnni && end - index * PANEL >= 2 * PANEL ? MOST_PANELS_AT_ONCE : 1;
        const Panel *panel = (const Panel *)weights + index, *last = panel + count - 1;
        const Panel *next = index + count <= job.last_panel ? panel + count : panel - index + job.first_panel;
        const int vectors = count * vectors_in(index, filters);
        Part part = {
            inputs, stride, steps, job.pixel, (const uint8_t *)weights + panel->lengths, (const Integers *)(weights + panel->weights),
            (last->weights - panel->weights) / VECTOR_BYTES, weights + next->lengths, smaller(divided_up(vectors * VECTOR_BYTES * most_rows(vectors), job.rows), 64),
            .outlet = {&a->requantization, a->result, a->groups * filters, a->window.out_pitch, group * filters + index * PANEL, filters - index * PANEL},
        };
        const Integers shift = INTRINSIC(set1_epi32)((*part.lengths ? MIDDLE : 0) - a->requantization.zero_point); /* Runs count from the middle. */
        UNROLLED for (int at = 0; at < 4; at++) part.start[at] = INTRINSIC(mullo_epi32)((at < 2 ? panel : last)->totals[at % 2], shift);
        if (count > 1) multiply_two_with_vnni(&part, job.rows);
        else if (a->has_vnni) (vectors == 2 ? multiply_one_with_vnni : multiply_half_with_vnni)(&part, job.rows);
        else (*part.lengths ? multiply_runs : vectors == 2 ? multiply_one : multiply_half)(&part, job.rows);
    }
}

static void multiply_job(const DirectInt8Arguments *a, int64_t group, Job job, int thread) {
    const Window *w = &a->window;
    const char *x = a->x + group * w->channels;
    char *scratch = a->scratch + thread * a->jobs.scratch_rows * a->row_bytes;
    if (a->row_bytes) gather(1, w, x, (vec)INTRINSIC(set1_epi8)(a->requantization.zero_point), job, 0, depth_of(w), scratch, a->row_bytes);
    multiply_panels(a, group, job, a->row_bytes ? scratch : x + job.pixel * w->pitch, a->row_bytes ?: w->pitch, divided_up(depth_of(w), STEP));
}

/* Line `y` from column `left` on, with a pixel's channels in one step. Steps are `spacing` apart. */
static void join_planes(const DirectInt8Arguments *a, int64_t image, int64_t y, int64_t left, int64_t count, uint32_t *to, int64_t spacing) {
    const Window w = a->window;
    const int64_t first = smaller(larger(-left, 0), count), stop = y < 0 || y >= w.height ? first : larger(smaller(w.width - left, count), first);
    const uint32_t padding = 0x01010101u * a->requantization.zero_point;
    const uint8_t *from = (const uint8_t *)a->x + (image * w.channels * w.height + y) * w.width + left;
    for (int64_t at = 0; at < first; at++) to[at * spacing] = padding;
    for (int64_t at = stop; at < count; at++) to[at * spacing] = padding;
    for (int64_t next = first; next < stop; next += LANES) {
        const int64_t at = larger(smaller(next, stop - LANES), first); /* The last vector overlaps the one before. */
        integers steps = {0};
        for (int64_t channel = w.channels - 1; channel >= 0; channel--) {
            const uint8_t *plane = from + channel * w.height * w.width + at;
            steps = steps << 8 | (integers)INTRINSIC(cvtepu8_epi32)(half_of(stop - at >= LANES ? load_codes(plane, LANES) : load_codes(plane, stop - at), 0));
        }
        volatile integers stored = steps; /* Loading the lanes is quicker than extracting them. */
        if (stop - at >= LANES) UNROLLED for (int lane = 0; lane < LANES; lane++) to[(at + lane) * spacing] = ((volatile int32_t *)&stored)[lane];
        else for (int lane = 0; lane < stop - at; lane++) to[(at + lane) * spacing] = steps[lane];
    }
}

/* The lines that a span reads are laid out column by column, so that each pixel's window is one stretch. */
static void multiply_span(const DirectInt8Arguments *a, int64_t spans, int64_t job, int thread) {
    const Window *w = &a->window;
    const int64_t line = job / spans, column = share(w->out_width, spans, job % spans), pixels = share(w->out_width, spans, job % spans + 1) - column;
    uint32_t *columns = (uint32_t *)(a->scratch + thread * a->row_bytes);
    for (int64_t row = 0; row < w->kernel_height; row++) {
        const int64_t y = line % w->out_height * w->stride_y - w->top + row * w->dilation_y;
        join_planes(a, line / w->out_height, y, column * w->stride_x - w->left, (pixels - 1) * w->stride_x + w->kernel_width, columns + row, w->kernel_height);
    }
    const Job whole = {line * w->out_width + column, pixels, 0, divided_up(w->filters, PANEL) - 1};
    multiply_panels(a, 0, whole, (const char *)columns, w->stride_x * w->kernel_height * STEP, w->kernel_height * w->kernel_width);
}

INLINE int64_t spans_in(const Window *w) { return divided_up(w->out_width, SPAN); }

void direct_int8_lines(const DirectInt8Arguments *a, int64_t first, int64_t stop, int thread) {
    const Window *w = &a->window;
    if (a->in_planes) {
        for (int64_t job = first * spans_in(w); job < stop * spans_in(w); job++) multiply_span(a, spans_in(w), job, thread);
        return;
    }
    for (int64_t pixel = first * w->out_width, end = stop * w->out_width, rows; pixel < end; pixel += rows) {
        rows = divided_up(end - pixel, divided_up(end - pixel, a->jobs.scratch_rows));
        for (int64_t group = 0; group < a->groups; group++) multiply_job(a, group, (Job){pixel, rows, 0, divided_up(w->filters, PANEL) - 1}, thread);
    }
}

static void run_job(const DirectInt8Arguments *a, int64_t index, int thread) {
    multiply_job(a, index % a->groups, job_at(&a->window, &a->jobs, divided_up(a->window.filters, PANEL), index / a->groups), thread);
}

static int direct_int8(const DirectInt8Arguments *given) {
    DirectInt8Arguments a = *given;
    const Window *w = &a.window;
    const int64_t work = a.groups * work_of(w, w->channels);
    if (a.measured_scale) a.requantization.input_scale = *a.measured_scale, a.requantization.zero_point = *a.measured_zero_point;
    if (a.in_planes) RUN_JOBS(w->batch * w->out_height * spans_in(w), work, a.threads, multiply_span, &a, spans_in(w));
    else RUN_JOBS(a.jobs.row_blocks * a.jobs.panel_ranges * a.groups, work, a.threads, run_job, &a);
    return 0;
}

MICROKERNEL(direct_int8, DirectInt8Arguments, .rows = MOST_ROWS, .panel = PANEL, .channels = STEP, .span = SPAN, .vnni = HAS_VNNI);
