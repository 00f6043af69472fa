/* A convolution or fully connected layer on 8-bit codes, without VNNI. runs.h explains its weights. */

#include "jobs.h"
#include "requantize.h"
#include "rows.h"
#include "runs.h"

STRUCT(DirectInt8Arguments,
    Window window;
    Jobs jobs;
    int64_t threads;
    int64_t row_bytes; /* In the scratch memory; 0 if the image's own pixels are the rows. */
    char *result, *scratch;
    const char *x, *weights;
    Requantization requantization;
    const float *measured_scale; /* If it is not null, it and the zero point are the input's. */
    const int32_t *measured_zero_point;
);

/* One panel's work on one job. */
typedef struct {
    const char *inputs;
    int64_t stride, steps;
    const uint8_t *lengths;
    const Integers *weights;
    const char *ahead; /* Fetched meanwhile. */
    Pair start;        /* Of each row's totals. */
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

INLINE void multiply_in_runs(int rows, Part *part, int64_t first, Integers *totals) {
    const int64_t stride = part->stride;
    const char *ahead = part->ahead;
    const uint8_t *lengths = part->lengths;
    const Integers *weights = part->weights, *before = part->start;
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
}

INLINE void multiply_in_steps(int rows, int vectors, Part *part, int64_t first, Integers *totals) {
    const int64_t stride = part->stride;
    const char *ahead = part->ahead;
    const Integers *weights = part->weights, ones = ONES.all;
    Rows at;
    find_rows(rows, part, first, at);
    Pair sums[MOST_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = part->start[0], sums[row][1] = part->start[1];
    for (int64_t left = part->steps; left; left--, weights += vectors, ahead += sizeof(Pair) / 2, advance(rows, at)) {
        const Pair step = {weights[0], weights[vectors - 1]};
        __builtin_prefetch(ahead, 0, 2);
        UNROLLED for (int row = 0; row < rows; row++) {
            const Integers x = inputs_of(row, at, stride);
            UNROLLED for (int half = 0; half < vectors; half++) {
                ADD_PRODUCTS(MULTIPLY_BYTES "; vpmaddwd %[ones], %[products], %[products]", "vpaddd", sums[row][half], x, step[half], [ones] SPARE_OPERAND(ones));
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int half = 0; half < vectors; half++) totals[vectors * row + half] = sums[row][half];
    }
    part->ahead = ahead;
}

__attribute__((noinline)) static void multiply(Part *part, int rows, int vectors, Integers *totals) {
    const int passes = divided_up(rows, MOST_ROWS), fewest = rows / passes, longer = rows % passes;
    for (int pass = 0, first = 0, count; pass < passes; pass++, first += count) {
        count = fewest + (pass < longer);
        if (*part->lengths) WITH_ROWS(count, multiply_in_runs, part, first, totals + 2 * first)
        else if (vectors == 2) WITH_ROWS(count, multiply_in_steps, 2, part, first, totals + 2 * first)
        else WITH_ROWS(count, multiply_in_steps, 1, part, first, totals + first)
    }
}

static void run_job(const DirectInt8Arguments *a, int64_t job_index, int thread) {
    const Window *w = &a->window;
    const Requantization *how = &a->requantization;
    const Job job = job_at(w, &a->jobs, divided_up(w->filters, PANEL), job_index);
    char *scratch = a->scratch + thread * a->jobs.scratch_rows * a->row_bytes;
    const int64_t stride = a->row_bytes ?: w->pitch;
    const char *inputs = a->row_bytes ? scratch : a->x + job.pixel * stride;
    if (a->row_bytes) gather(1, w, a->x, (vec)INTRINSIC(set1_epi8)(how->zero_point), job, 0, depth_of(w), scratch, stride);
    Integers totals[2 * job.rows];
    for (int64_t index = job.first_panel; index <= job.last_panel; index++) {
        const Panel *panel = (const Panel *)a->weights + index, *next = index < job.last_panel ? panel + 1 : panel - index + job.first_panel;
        const uint8_t *lengths = (const uint8_t *)a->weights + panel->lengths;
        const Integers shift = INTRINSIC(set1_epi32)((*lengths ? MIDDLE : 0) - how->zero_point); /* Runs count from the middle. */
        Part part = {
            inputs, stride, divided_up(depth_of(w), STEP), lengths, (const Integers *)(a->weights + panel->weights), a->weights + next->lengths,
            {INTRINSIC(mullo_epi32)(panel->totals[0], shift), INTRINSIC(mullo_epi32)(panel->totals[1], shift)},
        };
        const int vectors = vectors_in(index, w->filters);
        multiply(&part, job.rows, vectors, totals);
        if (vectors == 2) requantize(w, how, a->result, (Totals){totals, .vectors = 2, job.pixel, job.rows, index * PANEL});
        else requantize(w, how, a->result, (Totals){totals, .vectors = 1, job.pixel, job.rows, index * PANEL});
    }
}

static int direct_int8(const DirectInt8Arguments *given) {
    DirectInt8Arguments a = *given;
    if (a.measured_scale) a.requantization.input_scale = *a.measured_scale, a.requantization.zero_point = *a.measured_zero_point;
    RUN_JOBS(a.jobs.row_blocks * a.jobs.panel_ranges, work_of(&a.window, a.window.channels), a.threads, run_job, &a);
    return 0;
}

MICROKERNEL(direct_int8, DirectInt8Arguments, .rows = MOST_ROWS, .panel = PANEL, .channels = STEP);
