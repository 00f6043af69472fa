/* Batches of products of two computed matrices, scaled, plus an addend. The right one is packed on the way. */

#include "blocks.h"
#include "jobs.h"
#include "panel.h"

/* How an operand's elements lie, along the two batch axes, its rows and its columns. */
STRUCT(Strides, int64_t outer, inner, row, column;);

STRUCT(MatmulArguments,
    int64_t outer, inner, rows, depth, columns, row_blocks, scratch_rows, threads;
    Strides in_result, in_left, in_right, in_addend; /* The columns of the result and of the addend are dense. */
    float *result, *scratch;
    const float *left, *right, *addend;
    float scale;
);

/* Copies a `rows` by `columns` block to rows that are `pitch` floats apart. */
INLINE void arrange(float *to, int64_t pitch, const float *from, Strides at, int64_t rows, int64_t columns) {
    copy_block((Place){(char *)to, pitch, 1, FLOATS}, (Place){(char *)from, at.row, at.column, FLOATS}, rows, columns);
}

static void run_job(const MatmulArguments *a, int64_t job, int thread) {
    float *inputs = a->scratch + thread * a->scratch_rows * ROW;
    const int64_t block = job % a->row_blocks, inner = job / a->row_blocks % a->inner, outer = job / a->row_blocks / a->inner;
    const int64_t row = share(a->rows, a->row_blocks, block), rows = share(a->rows, a->row_blocks, block + 1) - row;
    const float *left = a->left + outer * a->in_left.outer + inner * a->in_left.inner + row * a->in_left.row;
    const float *right = a->right + outer * a->in_right.outer + inner * a->in_right.inner;
    const int64_t addend = outer * a->in_addend.outer + inner * a->in_addend.inner + row * a->in_addend.row;
    float *result = a->result + outer * a->in_result.outer + inner * a->in_result.inner + row * a->in_result.row;
    const int in_place = a->in_left.column == 1 && a->in_left.row <= MOST_DEPTH && a->scale == 1;
    float weights[MOST_DEPTH * PANEL] __attribute__((aligned(64)));
    for (int64_t start = 0, step = part_depth(a->depth); start < a->depth; start += step) {
        const int64_t depth = smaller(step, a->depth - start);
        if (!in_place) arrange(inputs, ROW, left + start * a->in_left.column, a->in_left, rows, depth);
        for (int64_t line = 0; a->scale != 1 && line < rows; line++) {
            for (int64_t at = line * ROW; at < line * ROW + depth; at += LANES) store(inputs + at, load_some(inputs + at, line * ROW + depth - at) * a->scale);
        }
        for (int64_t column = 0; column < a->columns; column += PANEL) {
            Part part = {
                .inputs = in_place ? left + start : inputs, .input_pitch = in_place ? a->in_left.row : ROW,
                .weights = weights, .bias = NO_BIAS, .result = result + column, .pitch = a->in_result.row,
                .rows = rows, .depth = depth, .filters = smaller(a->columns - column, PANEL), .bounds = &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (a->addend) part.earlier = a->addend + addend + column, part.earlier_pitch = a->in_addend.row;
            if (part.filters < PANEL) memset(weights, 0, sizeof(float) * depth * PANEL); /* Stray denormals are slow. */
            arrange(weights, PANEL, right + start * a->in_right.row + column * a->in_right.column, a->in_right, depth, part.filters);
            multiply_part(&part, NULL);
        }
    }
}

static int matmul(const MatmulArguments *a) {
    const int64_t work = a->outer * a->inner * (a->rows + WORK_TO_MOVE) * a->depth * divided_up(a->columns, LANES);
    RUN_JOBS(a->outer * a->inner * a->row_blocks, work, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(matmul, MatmulArguments, .rows = MOST_ROWS, .panel = PANEL, .row_bytes = ROW * sizeof(float));
