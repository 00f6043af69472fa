/* A program over whole tensors, in one pass over memory. Without instructions, it copies its operand. */

#include "jobs.h"
#include "program.h"

#define TILES_A_JOB 16

STRUCT(ElementwiseArguments,
    int64_t matrices, rows, columns, widest_tile, threads;
    char *result;
    Operand target; /* Its data is `result`. */
    Program program;
);

typedef struct {
    int64_t rows, columns; /* Of a whole tile. */
    int64_t down, across, total, jobs;
} Grid;

static void run_tile(const ElementwiseArguments *a, Machine *machine, const Region *region) {
    const Operand *first = a->program.operands;
    const Place target = place_in(&a->target, a->result, region);
    if (!a->program.count) return copy_block(target, place_in(first, first->data, region), region->rows, region->columns);
    char *found = run_program(&a->program, machine, region, NULL, lies_as_tile(target, region) ? target.data : NULL);
    if (found != target.data) copy_block(target, (Place){found, region->pitch, 1, tile_storage(target.storage)}, region->rows, region->columns);
}

static void run_job(const ElementwiseArguments *a, const Grid *grid, int64_t job, int thread) {
    Machine machine;
    reset(&machine);
    const int64_t first = share(grid->total, grid->jobs, job);
    Region r = {0};
    if (first) r = (Region){first / grid->across / grid->down, first / grid->across % grid->down * grid->rows, first % grid->across * grid->columns};
    for (int64_t left = share(grid->total, grid->jobs, job + 1) - first; left; left--) {
        r.rows = smaller(grid->rows, a->rows - r.row), r.pitch = r.columns = smaller(grid->columns, a->columns - r.column);
        run_tile(a, &machine, &r);
        if ((r.column += r.columns) == a->columns) r.column = 0, r.row += r.rows;
        if (r.row == a->rows) r.row = 0, r.matrix++;
    }
}

static int elementwise(const ElementwiseArguments *a) {
    Grid grid = {.columns = smaller(a->columns, a->widest_tile)};
    grid.rows = TILE / grid.columns, grid.down = divided_up(a->rows, grid.rows), grid.across = divided_up(a->columns, grid.columns);
    grid.total = a->matrices * grid.down * grid.across;
    const int64_t work = a->matrices * a->rows * a->columns / LANES * (WORK_TO_MOVE + 2 * a->program.count);
    grid.jobs = even_jobs(grid.total, TILES_A_JOB, larger(smaller(a->threads, work / WORK_A_THREAD), 1));
    RUN_JOBS(grid.jobs, work, a->threads, run_job, a, &grid);
    return 0;
}

MICROKERNEL(elementwise, ElementwiseArguments, .rows = OUTER_AXES, .taps = MOST_INSTRUCTIONS, .channels = MOST_OPERANDS, .panel = REGISTERS, .span = TILE);
