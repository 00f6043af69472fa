/* The sums or the means down the columns of [matrix][row][column], as global pooling takes them.
 *
 * Threads share the rows, as they did when they wrote them, and their parts are added at the end.
 */

#include "jobs.h"
#include "line.h"

#define TOGETHER 8 /* Rows that are added before their sum joins the total. */

STRUCT(ColumnArguments,
    int64_t matrices, rows, columns, pitch, parts, divides, threads;
    float *result, *scratch; /* [matrix][part][column] */
    const float *x;
);

static void sum_part(const ColumnArguments *a, int64_t job, int thread) {
    const int64_t part = job % a->parts, first = share(a->rows, a->parts, part), pitch = a->pitch, columns = a->columns;
    const float *x = a->x + (job / a->parts * a->rows + first) * pitch;
    float *total = a->scratch + job * columns;
    memset(total, 0, columns * sizeof(float));
    for (int64_t rows = share(a->rows, a->parts, part + 1) - first; rows > 0; rows -= TOGETHER, x += TOGETHER * pitch) {
        EACH_VECTOR(columns) {
            vec sum = splat(0);
            if (rows >= TOGETHER) UNROLLED for (int row = 0; row < TOGETHER; row++) sum += load_some(x + row * pitch + at, left);
            else for (int row = 0; row < rows; row++) sum += load_some(x + row * pitch + at, left);
            store_some(total + at, load_some(total + at, left) + sum, left);
        }
    }
}

static int column_sums(const ColumnArguments *a) {
    RUN_JOBS(a->matrices * a->parts, a->matrices * a->rows * work_to_move(a->columns + LANES) / 2, a->threads, sum_part, a);
    for (int64_t matrix = 0; matrix < a->matrices; matrix++) {
        EACH_VECTOR(a->columns) {
            vec sum = splat(0);
            for (int64_t part = 0; part < a->parts; part++) sum += load_some(a->scratch + (matrix * a->parts + part) * a->columns + at, left);
            store_some(a->result + matrix * a->columns + at, a->divides ? sum / (float)a->rows : sum, left);
        }
    }
    return 0;
}

MICROKERNEL(column_sums, ColumnArguments);
