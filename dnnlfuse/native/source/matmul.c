/* Batches of products of two computed matrices, scaled, plus an addend. The right one is packed on the way. */

#include "jobs.h"
#include "panel.h"

/* How an operand's elements lie, along the two batch axes, its rows and its columns. */
typedef struct {
    int64_t outer, inner, row, column;
} Strides;

typedef struct {
    int64_t outer, inner, rows, depth, columns, row_blocks, scratch_rows;
    Strides result, left, right, addend; /* The columns of the result and of the addend are dense. */
} Sizes;

typedef struct {
    float *result, *scratch;
    const float *left, *right, *scale, *addend;
} Buffers;

/* Copies a `rows` by `columns` block, scaled, to rows that are `pitch` floats apart. */
static void arrange(float *to, int64_t pitch, const float *from, Strides at, int64_t rows, int64_t columns, float scale) {
    for (int64_t row = 0; row < rows; row++, to += pitch, from += at.row) {
        if (at.column == 1) {
            for (int64_t column = 0; column < columns; column += LANES) store(to + column, load_some(from + column, columns - column) * scale);
        } else {
            for (int64_t column = 0; column < columns; column++) to[column] = from[column * at.column] * scale;
        }
    }
}

static void run_job(const Sizes *s, const Buffers *b, int64_t job, int thread) {
    float *inputs = b->scratch + thread * s->scratch_rows * ROW;
    const int64_t block = job % s->row_blocks, inner = job / s->row_blocks % s->inner, outer = job / s->row_blocks / s->inner;
    const int64_t row = share(s->rows, s->row_blocks, block), rows = share(s->rows, s->row_blocks, block + 1) - row;
    const float *left = b->left + outer * s->left.outer + inner * s->left.inner + row * s->left.row;
    const float *right = b->right + outer * s->right.outer + inner * s->right.inner;
    const int64_t addend = outer * s->addend.outer + inner * s->addend.inner + row * s->addend.row;
    float *result = b->result + outer * s->result.outer + inner * s->result.inner + row * s->result.row;
    const int in_place = s->left.column == 1 && s->left.row <= MOST_DEPTH;
    float weights[MOST_DEPTH * PANEL] __attribute__((aligned(64)));
    for (int64_t start = 0, step = part_depth(s->depth); start < s->depth; start += step) {
        const int64_t depth = smaller(step, s->depth - start);
        if (!in_place) arrange(inputs, ROW, left + start * s->left.column, s->left, rows, depth, 1);
        for (int64_t column = 0; column < s->columns; column += PANEL) {
            Part part = {
                .inputs = in_place ? left + start : inputs, .input_pitch = in_place ? s->left.row : ROW,
                .weights = weights, .bias = NO_BIAS, .result = result + column, .pitch = s->result.row,
                .rows = rows, .depth = depth, .filters = smaller(s->columns - column, PANEL), .bounds = &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (b->addend) part.earlier = b->addend + addend + column, part.earlier_pitch = s->addend.row;
            if (part.filters < PANEL) memset(weights, 0, sizeof(float) * depth * PANEL); /* Stray denormals are slow. */
            arrange(weights, PANEL, right + start * s->right.row + column * s->right.column, s->right, depth, part.filters, *b->scale);
            multiply_part(&part, NULL);
        }
    }
}

KERNEL matmul(const Sizes *s, const Buffers *b, int threads) {
    RUN_JOBS(s->outer * s->inner * s->row_blocks, threads, run_job, s, b);
    return 0;
}
