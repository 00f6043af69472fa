/* Attention, a block of scores at a time, so that none is ever stored.
 *
 * Everything is transposed: a panel holds a few queries, and each row is a key. So the softmax runs down the rows
 * with no sum across a vector, and keys and values need no packing. Each query keeps its largest score so far, and
 * what it has summed is scaled down whenever that grows.
 *
 * Between int8 layers, both products may be of 16-bit words. Keys and values then have a step for each column, and
 * queries and each block's weights one for each query.
 */

#include "exponential.h"
#include "jobs.h"
#include "product.h"
#include "program.h"
#include "words.h"

#define MOST_VECTORS (2 * MOST_PANELS_AT_ONCE)
#define QUERIES (MOST_VECTORS * LANES) /* Of a panel. */
#define BLOCK (192 / MOST_VECTORS)     /* Keys. Their scores stay in the nearest cache. */
#define BLOCK_OF_WORDS 48              /* Rounding then moves less than a thousandth of the weights' sum. */
#define MOST_PANELS (8 / MOST_VECTORS) /* That share one pass over the keys. */

enum { KEEPS_NAN, ZEROES_EMPTY_ROWS, ZEROES_NAN };

STRUCT(AttentionArguments,
    int64_t matrices, queries, keys, depth, width; /* `width` is that of the values. */
    int64_t guard, threads, scratch_floats;
    int64_t in_words; /* Only with VNNI, an even depth and no weighting. */
    float scale;
    char *result;
    float *scratch;
    Operand query, key, value, target; /* The queries and the target are transposed. */
    Program scoring, weighting;        /* Before and after the softmax. The latter is linear. */
);

/* Of floats, or of pairs of words. */
typedef struct {
    const float *data;
    int64_t row, column;
    const float *steps; /* Of the words, for each column. */
} Matrix;

/* A panel's queries, and what they have gathered so far. */
typedef struct {
    int64_t first, count;
    float *queries, *sums; /* [depth][pitch] and [width][pitch] */
    vec largest[MOST_VECTORS], total[MOST_VECTORS];
    vec steps[MOST_VECTORS]; /* Of queries that are words. */
} Panel;

INLINE int most_rows(int vectors) { return smaller(2 * MOST_ROWS / vectors, MOST_ROWS); }

/* What becomes of a product: result = result * kept + product * steps. Either factor may be null. */
typedef struct {
    float *result;
    const vec *kept, *steps; /* With steps, the operands are words. */
} Sink;

/* `right` and the result have `vectors` in each row. */
INLINE void multiply_rows(int rows, int vectors, int is_dense, int in_words, Matrix left, const float *right, int64_t depth, Sink to) {
    if (rows > most_rows(vectors)) return;
    vec sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] = to.kept && !in_words ? to.kept[v] * load(to.result + (row * vectors + v) * LANES) : splat(0);
    }
    /* An address can add a stride once or twice, so three rows share a pointer. */
    const float *thirds[MOST_ROWS / 3];
    UNROLLED for (int row = 0; row < rows; row += 3) thirds[row / 3] = left.data + row * left.row;
    _Pragma("GCC unroll 2") for (const float *end = right + depth * vectors * LANES; right < end; right += vectors * LANES) {
        vec factors[MOST_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) factors[v] = load(right + v * LANES);
        UNROLLED for (int row = 0; row < rows; row++) {
            const float *from = is_dense ? thirds[0] + row : thirds[row / 3] + row % 3 * left.row;
            const vec x = in_words ? (vec)spread(from) : splat(*from);
            UNROLLED for (int v = 0; v < vectors; v++) {
                if (in_words) ACCUMULATE("vpdpwssd", sums[row][v], x, factors[v]);
                else sums[row][v] += x * factors[v];
            }
        }
        UNROLLED for (int row = 0; row < rows; row += 3) {
            if (is_dense && row) break;
            thirds[row / 3] += left.column;
            OPAQUE(thirds[row / 3]);
        }
    }
    if (in_words) UNROLLED for (int v = 0; v < vectors; v++) {
        UNROLLED for (int row = 0; row < rows; row++) sums[row][v] = sums_as_floats((Integers)sums[row][v]) * to.steps[v];
        if (to.kept) UNROLLED for (int row = 0; row < rows; row++) sums[row][v] += to.kept[v] * load(to.result + (row * vectors + v) * LANES);
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) store(to.result + (row * vectors + v) * LANES, sums[row][v]);
    }
}

INLINE void multiply_as(int vectors, int is_dense, int in_words, int64_t rows, Matrix left, const float *right, int64_t depth, Sink to) {
    for (int most = most_rows(vectors), count; rows; rows -= count, left.data += count * left.row, to.result += count * vectors * LANES) {
        count = rows >= 2 * most ? most : rows > most ? rows / 2 : rows;
        WITH_ROWS(count, multiply_rows, vectors, is_dense, in_words, left, right, depth, to)
    }
}

INLINE void multiply_in(int in_words, int vectors, int64_t rows, Matrix left, const float *right, int64_t depth, Sink to) {
    if (vectors == 1) multiply_as(1, 0, in_words, rows, left, right, depth, to);
    else if (vectors == MOST_VECTORS && left.row == 1) multiply_as(MOST_VECTORS, 1, in_words, rows, left, right, depth, to);
    else if (vectors == MOST_VECTORS) multiply_as(MOST_VECTORS, 0, in_words, rows, left, right, depth, to);
    else if (vectors == 2) multiply_as(2, 0, in_words, rows, left, right, depth, to);
    else multiply_as(MOST_VECTORS - 1, 0, in_words, rows, left, right, depth, to);
}

__attribute__((noinline)) static void multiply(int vectors, int64_t rows, Matrix left, const float *right, int64_t depth, Sink to) {
    if (to.steps) multiply_in(1, vectors, rows, left, right, divided_up(depth, 2), to);
    else multiply_in(0, vectors, rows, left, right, depth, to);
}

static void apply(const Program *program, Machine *machine, Region block, float *scores) {
    for (int64_t done = 0, rows = block.rows; program->count && done < rows; done += block.rows, block.row += block.rows) {
        block.rows = smaller(TILE / block.pitch, rows - done);
        run_program(program, machine, &block, scores + done * block.pitch, scores + done * block.pitch);
    }
}

/* Scores become exp(score - largest). Gives their sum, and the factor by which the earlier ones shrink. */
INLINE vec exponentials(float *scores, int64_t rows, int64_t pitch, vec *largest, vec *kept) {
    vec most[2] = {*largest, *largest}, sum = splat(0);
    for (int64_t row = 0; row < rows; row += 2) {
        most[0] = at_least(load(scores + row * pitch), most[0]);
        most[1] = at_least(load(scores + smaller(row + 1, rows - 1) * pitch), most[1]);
    }
    const vec peak = at_least(most[0], most[1]);
    for (int64_t row = 0; row < rows; row++) {
        const vec power = fading(load(scores + row * pitch) - peak);
        store(scores + row * pitch, power);
        sum += power;
    }
    *kept = fading(*largest - peak), *largest = peak;
    return sum;
}

INLINE int vectors_of(const Panel *panel) { return divided_up(panel->count, LANES); }

/* The queries take over the keys' steps. */
static void queries_as_words(const AttentionArguments *a, const float *key_steps, Panel *p) {
    const int64_t pitch = vectors_of(p) * LANES;
    vec gains[MOST_VECTORS];
    for (int v = 0; v < vectors_of(p); v++) {
        vec sum = splat(0), most = splat(0);
        for (int64_t row = 0; row < a->depth; row++) {
            float *at = p->queries + row * pitch + v * LANES;
            store(at, load(at) * key_steps[row]);
            sum += size_of(load(at)), most = at_least(most, size_of(load(at)));
        }
        p->steps[v] = step_for(a->depth, sum, most), gains[v] = 1 / p->steps[v];
    }
    pair_rows(p->queries, a->depth, pitch, (const float *)gains);
}

static void start(const AttentionArguments *a, int64_t matrix, Matrix keys, Panel *p) {
    const int64_t pitch = vectors_of(p) * LANES;
    if (p->count < pitch) memset(p->queries, 0, a->depth * pitch * sizeof(float));
    copy_in_tiles((Place){(char *)p->queries, pitch, 1, FLOATS}, place_of(&a->query, a->query.data, matrix, 0, p->first), a->depth, p->count);
    for (float *at = p->queries; at < p->queries + a->depth * pitch; at += LANES) store(at, load(at) * a->scale);
    if (a->in_words) queries_as_words(a, keys.steps, p);
    /* Finite, so that a score of minus infinity gives 0 and no NaN. */
    for (int v = 0; v < MOST_VECTORS; v++) p->largest[v] = splat(-__FLT_MAX__), p->total[v] = splat(0);
}

static void attend(const AttentionArguments *a, Machine *machines, int64_t matrix, Matrix keys, Matrix values, int64_t first, int64_t count, Panel *p) {
    float scores[BLOCK * QUERIES] __attribute__((aligned(64)));
    const int vectors = vectors_of(p);
    const Region block = {matrix, first, p->first, count, p->count, vectors * LANES};
    keys.data += first * keys.row;
    multiply(vectors, count, keys, p->queries, a->depth, (Sink){scores, NULL, a->in_words ? p->steps : NULL});
    apply(&a->scoring, machines, block, scores);
    vec kept[MOST_VECTORS], steps[MOST_VECTORS], gains[MOST_VECTORS];
    for (int v = 0; v < vectors; v++) {
        const vec sum = exponentials(scores + v * LANES, count, block.pitch, p->largest + v, kept + v);
        p->total[v] = p->total[v] * kept[v] + sum;
        if (a->in_words) steps[v] = step_for(count, sum, at_most(splat(1), sum)), gains[v] = 1 / steps[v];
    }
    if (a->in_words) pair_rows(scores, count, block.pitch, (const float *)gains);
    apply(&a->weighting, machines + 1, block, scores);
    const Matrix transposed = {values.data + (a->in_words ? first / 2 : first) * values.row, values.column, values.row};
    multiply(vectors, a->width, transposed, scores, count, (Sink){p->sums, first ? kept : NULL, a->in_words ? steps : NULL});
}

static void finish(const AttentionArguments *a, int64_t matrix, Matrix values, Panel *p) {
    const int64_t pitch = vectors_of(p) * LANES;
    for (int v = 0; v < vectors_of(p); v++) {
        const vec total = p->total[v], inverse = 1 / total;
        const integers is_zero = a->guard == ZEROES_NAN ? ~(total > 0) : a->guard == ZEROES_EMPTY_ROWS ? total == 0 : (integers){0};
        for (int64_t row = 0; row < a->width; row++) {
            float *at = p->sums + row * pitch + v * LANES;
            store(at, chosen(is_zero, splat(0), load(at) * inverse * (a->in_words ? values.steps[row] : 1)));
        }
    }
    copy_in_tiles(place_of(&a->target, a->result, matrix, 0, p->first), (Place){(char *)p->sums, pitch, 1, FLOATS}, a->width, p->count);
}

static void as_words(float *x, int64_t rows, int64_t columns, int are_keys, float *steps) {
    find_steps(x, rows, columns, steps);
    if (are_keys) return pair_columns(x, rows, columns, steps);
    float gains[columns];
    for (int64_t column = 0; column < columns; column++) gains[column] = 1 / steps[column];
    pair_rows(x, rows, columns, gains);
}

/* Rows that lie far apart fall into few sets of the cache, so what is read often is copied. A thread keeps its copy
 * for its next job: `held` is where that came from. The copy has one more row, for the steps. */
static Matrix readable(const AttentionArguments *a, const Operand *operand, int64_t matrix, int64_t columns, float *copy, const char **held) {
    const Place place = place_of(operand, operand->data, matrix, 0, 0);
    const int is_compact = place.row == columns && place.column == 1;
    if (!a->in_words && is_float32(place.storage) && (is_compact || a->queries <= QUERIES)) return (Matrix){(const float *)place.data, place.row, place.column};
    float *steps = copy + a->keys * columns;
    if (*held != place.data) {
        copy_in_tiles((Place){(char *)copy, columns, 1, FLOATS}, place, a->keys, columns);
        if (a->in_words) as_words(copy, a->keys, columns, operand == &a->key, steps);
    }
    *held = place.data;
    return (Matrix){copy, columns, 1, steps};
}

typedef struct {
    const char *keys, *values;
} __attribute__((aligned(64))) Copies;

static void run_job(const AttentionArguments *a, int64_t parts, Copies *copies, int64_t job, int thread) {
    const int64_t matrix = job / parts, all = divided_up(a->queries, QUERIES), first = share(all, parts, job % parts);
    const int64_t count = share(all, parts, job % parts + 1) - first, both = a->depth + a->width;
    float *scratch = a->scratch + thread * a->scratch_floats, *copy = scratch + MOST_PANELS * QUERIES * both;
    const Matrix keys = readable(a, &a->key, matrix, a->depth, copy, &copies[thread].keys);
    const Matrix values = readable(a, &a->value, matrix, a->width, copy + (a->keys + 1) * a->depth, &copies[thread].values);
    Machine machines[2];
    reset(machines), reset(machines + 1);
    Panel panels[MOST_PANELS];
    for (int at = 0; at < count; at++, scratch += QUERIES * both) {
        const int64_t query = (first + at) * QUERIES;
        panels[at] = (Panel){query, smaller(QUERIES, a->queries - query), scratch, scratch + QUERIES * a->depth};
        start(a, matrix, keys, panels + at);
    }
    for (int64_t key = 0, most = a->in_words ? BLOCK_OF_WORDS : BLOCK, block; key < a->keys; key += block) {
        block = a->keys - key >= 2 * most ? most : divided_up(a->keys - key, divided_up(a->keys - key, most));
        if (a->in_words) block = smaller(block + block % 2, a->keys - key); /* No pair is split. */
        for (int at = 0; at < count; at++) attend(a, machines, matrix, keys, values, key, block, panels + at);
    }
    for (int at = 0; at < count; at++) finish(a, matrix, values, panels + at);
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
