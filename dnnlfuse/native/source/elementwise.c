/* A few operations on operands with any strides, in one pass over memory. Each runs over a tile that stays in the
 * nearest cache. Without operations, it is a copy. */
#include "blocks.h"
#include "epilogue.h"
#include "exponential.h"
#include "jobs.h"

#define AXES 6
#define MOST_OPERATIONS 10
#define TILE 1024
#define TILES_A_JOB 8

STRUCT(Operand, char *data; int64_t strides[6]; Storage storage;);

typedef struct {
    float values[TILE], operand[TILE], condition[TILE];
} __attribute__((aligned(64))) Tiles;

/* `count` is a whole number of vectors. */
typedef void Combination(Tiles *, const float *operand, int64_t count, float alpha, float beta);

/* It has a combination or an activation. */
STRUCT(Operation,
    Combination *combination;
    Activation *activation;
    float alpha, beta;
    Operand operand; /* Its data may be null. */
);

STRUCT(ElementwiseArguments,
    int64_t sizes[6], widest_tile, count, threads;
    char *result;
    Operand target, source; /* The target's data is `result`. */
    Operation operations[10];
);

/* x is the value so far, and y the operand. */
#define COMBINATION(name, expression)                                                                  \
    static void name##_tiles(Tiles *tiles, const float *operand, int64_t count, float alpha, float beta) { \
        for (int64_t at = 0; at < count; at += LANES) {                                                \
            const vec x = load(tiles->values + at), y = load(operand + at);                            \
            (void)y;                                                                                   \
            store(tiles->values + at, expression);                                                     \
        }                                                                                              \
    }                                                                                                  \
    ENTER(combination_##name, .function = name##_tiles)

/* The normal distribution, to a few millionths of itself far into its tail, where the activation's is not. The fit
 * is Chebyshev's, of log(erfc(z) / t) + z^2. */
INLINE vec normal_distribution(vec x) {
    const vec z = (vec)((integers)x & INT32_MAX) * 0.70710678f, t = 1 / (1 + 0.5f * z);
    const vec high = 0.27886807f + t * (-1.13520398f + t * (1.48851587f + t * (-0.82215223f + t * 0.17087277f)));
    const vec fit = -1.26551223f + t * (1.00002368f + t * (0.37409196f + t * (0.09678418f + t * (-0.18628806f + t * high))));
    const vec tail = 0.5f * t * exponential(fit - z * z);
    return chosen(x < 0, tail, 1 - tail);
}

COMBINATION(add, x + y);
COMBINATION(sub, x - y);
COMBINATION(mul, x * y);
COMBINATION(div, x / y);
COMBINATION(maximum, greater_of(x, y));
COMBINATION(minimum, -greater_of(-x, -y));
COMBINATION(prelu, chosen(x > 0, x, x * y));
COMBINATION(linear, beta ? x * alpha + beta : x * alpha);
COMBINATION(clip, clamped(x, splat(alpha), splat(beta)));
COMBINATION(relu, alpha ? chosen(x > 0, x, x * alpha) : at_least(splat(0), x));
COMBINATION(abs, (vec)((integers)x & INT32_MAX));
COMBINATION(square, x * x);
COMBINATION(cube, x * x * x);
COMBINATION(sqrt, INTRINSIC(sqrt_ps)(x));
COMBINATION(reciprocal, alpha / x);
COMBINATION(gelu_erf, x * normal_distribution(x));
COMBINATION(round, INTRINSIC(cvtepi32_ps)(INTRINSIC(cvtps_epi32)(clamped(x, splat(-0x1p30f), splat(0x1p30f)))));
COMBINATION(isnan, chosen(x != x, splat(1), splat(0)));
COMBINATION(condition, (store(tiles->condition + at, y), x));
COMBINATION(otherwise, chosen(load(tiles->condition + at) != 0, x, y));

/* A tile is a block of the last two axes. */
typedef struct {
    int64_t rows, columns, counts[AXES], total;
} Grid;

INLINE Place place_of(const Operand *operand, char *data, const int64_t *corner) {
    int64_t offset = 0;
    UNROLLED for (int axis = 0; axis < AXES; axis++) offset += corner[axis] * operand->strides[axis];
    return (Place){data + offset * operand->storage.size, operand->strides[AXES - 2], operand->strides[AXES - 1], operand->storage};
}

INLINE Place tile_place(float *tile, int64_t columns) { return (Place){(char *)tile, columns, 1, FLOATS}; }

static void run_tile(const ElementwiseArguments *a, Tiles *tiles, const int64_t *corner, int64_t rows, int64_t columns) {
    const Place target = place_of(&a->target, a->result, corner), source = place_of(&a->source, a->source.data, corner);
    if (!a->count) return copy_block(target, source, rows, columns);
    const int64_t count = rows * columns, whole = divided_up(count, LANES) * LANES;
    store(tiles->values + whole - LANES, splat(0)), store(tiles->operand + whole - LANES, splat(0)); /* Stray denormals are slow. */
    copy_block(tile_place(tiles->values, columns), source, rows, columns);
    for (const Operation *each = a->operations; each < a->operations + a->count; each++) {
        const float *operand = tiles->operand;
        if (each->operand.data) {
            const Place place = place_of(&each->operand, each->operand.data, corner);
            const int lies_as_tile = !place.storage.is_integer && place.column == 1 && (rows == 1 || place.row == columns) && count == whole;
            if (lies_as_tile) operand = (const float *)place.data;
            else copy_block(tile_place(tiles->operand, columns), place, rows, columns);
        }
        if (each->combination) each->combination(tiles, operand, whole, each->alpha, each->beta);
        else each->activation(&(Epilogue){.alpha = each->alpha, .beta = each->beta, .bounds = UNBOUNDED, .gain = 1}, &(Block){tiles->values, .pixels = 1, .count = whole});
    }
    copy_block(target, tile_place(tiles->values, columns), rows, columns);
}

static void run_job(const ElementwiseArguments *a, const Grid *grid, int64_t job, int thread) {
    Tiles tiles;
    int64_t index[AXES], first = job * TILES_A_JOB;
    for (int64_t axis = AXES - 1, rest = first; axis >= 0; rest /= grid->counts[axis--]) index[axis] = rest % grid->counts[axis];
    for (int64_t left = smaller(TILES_A_JOB, grid->total - first); left; left--) {
        const int64_t row = index[AXES - 2] * grid->rows, column = index[AXES - 1] * grid->columns;
        const int64_t corner[AXES] = {index[0], index[1], index[2], index[3], row, column};
        run_tile(a, &tiles, corner, smaller(grid->rows, a->sizes[AXES - 2] - row), smaller(grid->columns, a->sizes[AXES - 1] - column));
        for (int axis = AXES - 1; axis >= 0 && ++index[axis] == grid->counts[axis]; axis--) index[axis] = 0;
    }
}

static int elementwise(const ElementwiseArguments *a) {
    Grid grid = {.columns = smaller(a->sizes[AXES - 1], smaller(a->widest_tile, TILE)), .total = 1};
    grid.rows = TILE / grid.columns;
    for (int axis = 0; axis < AXES; axis++) {
        grid.counts[axis] = divided_up(a->sizes[axis], axis == AXES - 1 ? grid.columns : axis == AXES - 2 ? grid.rows : 1);
        grid.total *= grid.counts[axis];
    }
    RUN_JOBS(divided_up(grid.total, TILES_A_JOB), a->threads, run_job, a, &grid);
    return 0;
}

MICROKERNEL(elementwise, ElementwiseArguments, .rows = AXES, .taps = MOST_OPERATIONS, .span = TILE);
