/* Attention, a block of scores at a time, so that none is ever stored.
 *
 * Everything is transposed: a panel holds a few queries, and each row is a key. So the softmax runs down the rows
 * with no sum across a vector, and keys and values need no packing. Each query keeps its largest score so far, and
 * what it has summed is scaled down whenever that grows.
 */

#include "exponential.h"
#include "jobs.h"
#include "product.h"
#include "program.h"

#define MOST_VECTORS (2 * MOST_PANELS_AT_ONCE)
#define QUERIES (MOST_VECTORS * LANES) /* Of a panel. */
#define BLOCK (192 / MOST_VECTORS)     /* Keys. Their scores stay in the nearest cache. */
#define MOST_PANELS (8 / MOST_VECTORS) /* That share one pass over the keys. */

enum { KEEPS_NAN, ZEROES_EMPTY_ROWS, ZEROES_NAN };

STRUCT(AttentionArguments,
    int64_t matrices, queries, keys, depth, width; /* `width` is that of the values. */
    int64_t guard, threads, scratch_floats;
    float scale;
    char *result;
    float *scratch;
    Operand query, key, value, target; /* The queries and the target are transposed. */
    Program scoring, weighting;        /* Before and after the softmax. The latter is linear. */
);

/* Of floats. */
typedef struct {
    const float *data;
    int64_t row, column;
} Matrix;

/* A panel's queries, and what they have gathered so far. */
typedef struct {
    int64_t first, count;
    float *queries, *sums; /* [depth][pitch] and [width][pitch] */
    vec largest[MOST_VECTORS], total[MOST_VECTORS];
} Panel;

INLINE int most_rows(int vectors) { return smaller(2 * MOST_ROWS / vectors, MOST_ROWS); }

/* result = result * kept + left . right, where the last two have `vectors` in each row. */
INLINE void multiply_rows(int rows, int vectors, int is_dense, Matrix left, const float *right, int64_t depth, const vec *kept, float *result) {
    if (rows > most_rows(vectors)) return;
    vec sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = kept ? kept[v] * load(result + (row * vectors + v) * LANES) : splat(0);
    }
    /* An address can add a stride once or twice, so three rows share a pointer. */
    const float *thirds[MOST_ROWS / 3];
    UNROLLED for (int row = 0; row < rows; row += 3) thirds[row / 3] = left.data + row * left.row;
    _Pragma("GCC unroll 2") for (const float *end = right + depth * vectors * LANES; right < end; right += vectors * LANES) {
        vec factors[MOST_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) factors[v] = load(right + v * LANES);
        UNROLLED for (int row = 0; row < rows; row++) {
            const vec x = splat(is_dense ? thirds[0][row] : thirds[row / 3][row % 3 * left.row]);
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] += x * factors[v];
        }
        UNROLLED for (int row = 0; row < rows; row += 3) {
            if (is_dense && row) break;
            thirds[row / 3] += left.column;
            OPAQUE(thirds[row / 3]);
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) store(result + (row * vectors + v) * LANES, sums[row][v]);
    }
}

INLINE void multiply_as(int vectors, int is_dense, int64_t rows, Matrix left, const float *right, int64_t depth, const vec *kept, float *result) {
    for (int most = most_rows(vectors), count; rows; rows -= count, left.data += count * left.row, result += count * vectors * LANES) {
        count = rows >= 2 * most ? most : rows > most ? rows / 2 : rows;
        WITH_ROWS(count, multiply_rows, vectors, is_dense, left, right, depth, kept, result)
    }
}

__attribute__((noinline)) static void multiply(int vectors, int64_t rows, Matrix left, const float *right, int64_t depth, const vec *kept, float *result) {
    if (vectors == 1) multiply_as(1, 0, rows, left, right, depth, kept, result);
    else if (vectors == MOST_VECTORS && left.row == 1) multiply_as(MOST_VECTORS, 1, rows, left, right, depth, kept, result);
    else if (vectors == MOST_VECTORS) multiply_as(MOST_VECTORS, 0, rows, left, right, depth, kept, result);
    else if (vectors == 2) multiply_as(2, 0, rows, left, right, depth, kept, result);
    else multiply_as(MOST_VECTORS - 1, 0, rows, left, right, depth, kept, result);
}

static void apply(const Program *program, Machine *machine, Region block, float *scores) {
    for (int64_t done = 0, rows = block.rows; program->count && done < rows; done += block.rows, block.row += block.rows) {
        block.rows = smaller(TILE / block.pitch, rows - done);
        run_program(program, machine, &block, scores + done * block.pitch, scores + done * block.pitch);
    }
}

/* Scores become exp(score - largest). Gives the factor by which the earlier ones shrink. */
INLINE vec exponentials(float *scores, int64_t rows, int64_t pitch, vec *largest, vec *total) {
    vec most[2] = {*largest, *largest}, sum = splat(0);
    for (int64_t row = 0; row < rows; row += 2) {
        most[0] = at_least(load(scores + row * pitch), most[0]);
        most[1] = at_least(load(scores + smaller(row + 1, rows - 1) * pitch), most[1]);
    }
    const vec peak = at_least(most[0], most[1]), kept = fading(*largest - peak);
    for (int64_t row = 0; row < rows; row++) {
        const vec power = fading(load(scores + row * pitch) - peak);
        store(scores + row * pitch, power);
        sum += power;
    }
    *largest = peak, *total = *total * kept + sum;
    return kept;
}

INLINE int vectors_of(const Panel *panel) { return divided_up(panel->count, LANES); }

static void start(const AttentionArguments *a, int64_t matrix, Panel *p) {
    const int64_t pitch = vectors_of(p) * LANES;
    if (p->count < pitch) memset(p->queries, 0, a->depth * pitch * sizeof(float));
    copy_in_tiles((Place){(char *)p->queries, pitch, 1, FLOATS}, place_of(&a->query, a->query.data, matrix, 0, p->first), a->depth, p->count);
    for (float *at = p->queries; at < p->queries + a->depth * pitch; at += LANES) store(at, load(at) * a->scale);
    /* Finite, so that a score of minus infinity gives 0 and no NaN. */
    for (int v = 0; v < MOST_VECTORS; v++) p->largest[v] = splat(-__FLT_MAX__), p->total[v] = splat(0);
}

static void attend(const AttentionArguments *a, Machine *machines, int64_t matrix, Matrix keys, Matrix values, int64_t first, int64_t count, Panel *p) {
    float scores[BLOCK * QUERIES] __attribute__((aligned(64)));
    const int vectors = vectors_of(p);
    const Region block = {matrix, first, p->first, count, p->count, vectors * LANES};
    multiply(vectors, count, (Matrix){keys.data + first * keys.row, keys.row, keys.column}, p->queries, a->depth, NULL, scores);
    apply(&a->scoring, machines, block, scores);
    vec kept[MOST_VECTORS];
    for (int v = 0; v < vectors; v++) kept[v] = exponentials(scores + v * LANES, count, block.pitch, p->largest + v, p->total + v);
    apply(&a->weighting, machines + 1, block, scores);
    multiply(vectors, a->width, (Matrix){values.data + first * values.row, values.column, values.row}, scores, count, first ? kept : NULL, p->sums);
}

static void finish(const AttentionArguments *a, int64_t matrix, Panel *p) {
    const int64_t pitch = vectors_of(p) * LANES;
    for (int v = 0; v < vectors_of(p); v++) {
        const vec total = p->total[v], inverse = 1 / total;
        const integers is_zero = a->guard == ZEROES_NAN ? ~(total > 0) : a->guard == ZEROES_EMPTY_ROWS ? total == 0 : (integers){0};
        for (float *at = p->sums + v * LANES; at < p->sums + a->width * pitch; at += pitch) store(at, chosen(is_zero, splat(0), load(at) * inverse));
    }
    copy_in_tiles(place_of(&a->target, a->result, matrix, 0, p->first), (Place){(char *)p->sums, pitch, 1, FLOATS}, a->width, p->count);
}

/* Rows that lie far apart fall into few sets of the cache, so what is read often is copied. A thread keeps its copy
 * for its next job: `held` is where that came from. */
static Matrix readable(const AttentionArguments *a, const Operand *operand, int64_t matrix, int64_t columns, float *copy, const char **held) {
    const Place place = place_of(operand, operand->data, matrix, 0, 0);
    const int is_compact = place.row == columns && place.column == 1;
    if (is_float32(place.storage) && (is_compact || a->queries <= QUERIES)) return (Matrix){(const float *)place.data, place.row, place.column};
    if (*held != place.data) copy_in_tiles((Place){(char *)copy, columns, 1, FLOATS}, place, a->keys, columns);
    *held = place.data;
    return (Matrix){copy, columns, 1};
}

typedef struct {
    const char *keys, *values;
} __attribute__((aligned(64))) Copies;

static void run_job(const AttentionArguments *a, int64_t parts, Copies *copies, int64_t job, int thread) {
    const int64_t matrix = job / parts, all = divided_up(a->queries, QUERIES), first = share(all, parts, job % parts);
    const int64_t count = share(all, parts, job % parts + 1) - first, both = a->depth + a->width;
    float *scratch = a->scratch + thread * a->scratch_floats, *copy = scratch + MOST_PANELS * QUERIES * both;
    const Matrix keys = readable(a, &a->key, matrix, a->depth, copy, &copies[thread].keys);
    const Matrix values = readable(a, &a->value, matrix, a->width, copy + a->keys * a->depth, &copies[thread].values);
    Machine machines[2];
    reset(machines), reset(machines + 1);
    Panel panels[MOST_PANELS];
    for (int at = 0; at < count; at++, scratch += QUERIES * both) {
        const int64_t query = (first + at) * QUERIES;
        panels[at] = (Panel){query, smaller(QUERIES, a->queries - query), scratch, scratch + QUERIES * a->depth};
        start(a, matrix, panels + at);
    }
    for (int64_t key = 0, block; key < a->keys; key += block) {
        block = a->keys - key >= 2 * BLOCK ? BLOCK : divided_up(a->keys - key, divided_up(a->keys - key, BLOCK));
        for (int at = 0; at < count; at++) attend(a, machines, matrix, keys, values, key, block, panels + at);
    }
    for (int at = 0; at < count; at++) finish(a, matrix, panels + at);
}

static int attention(const AttentionArguments *a) {
    const int64_t panels = divided_up(a->queries, QUERIES);
    const int64_t parts = larger(divided_up(panels, MOST_PANELS), smaller(divided_up(2 * a->threads, a->matrices), panels));
    Copies copies[a->threads];
    memset(copies, 0, sizeof(copies));
    const int64_t work = a->matrices * divided_up(a->queries, LANES) * a->keys * (a->depth + a->width + 16);
    RUN_JOBS(a->matrices * parts, work, a->threads, run_job, a, parts, copies);
    return 0;
}

MICROKERNEL(attention, AttentionArguments, .span = MOST_PANELS * QUERIES);
