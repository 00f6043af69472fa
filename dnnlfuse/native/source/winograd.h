/* A 3 x 3 convolution by Winograd's method, with the channels last. kernels/native/winograd.py has the algebra.
 *
 * A job is a block of tiles and a range of panels. It transforms its own inputs, so jobs share nothing
 * that is written, and no thread waits for another.
 *
 * Whoever includes this chooses the arithmetic. It defines the vectors `Inputs` and `Products`, `Arguments`,
 * the largest tile's points A and B and its LAST_GAIN, and the four functions
 * that are declared below.
 * Memory is counted in floats, each of which may stand for any 32 bits.
 */

#include "jobs.h"
#include "product.h"

#define CHANNELS ((int)(sizeof(Inputs) / sizeof((Inputs){0}[0])))

#define WINOGRAD_TILE .rows = MOST_ROWS, .panel = PANEL, .span = MOST_PANELS_AT_ONCE * PANEL, .channels = CHANNELS, .near_point = A, .far_point = B

typedef struct {
    int64_t image, y, x;
} Corner;

INLINE Inputs load_inputs(const Arguments *a, int64_t at, int64_t count);
INLINE int is_fused(const Arguments *a); /* Whether one instruction multiplies and adds. */
INLINE void add_products(int rows, int panels, int fuses, Sums sums, const float *inputs, const float *weights, int64_t second);
INLINE void store_tile(int tile, const Arguments *a, Corner at, int64_t filter, const float *products);

INLINE void transform_line(int tile, Inputs *d) {
    Inputs d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
    if (tile == 2) {
        d[0] = d2 - d0, d[1] = d2 + d1, d[2] = d2 - d1, d[3] = d3 - d1;
        return;
    }
    Inputs d4 = d[4];
    if (tile == 3) {
        d[3] = d3 - d1, d[0] = d[3] - 2 * (d2 - d0), d[4] = d4 - d2 - 2 * d[3];
        d[1] = d3 - d2 - 2 * d1, d[2] = d3 - 3 * d2 + 2 * d1;
        return;
    }
    Inputs d5 = d[5];
    Inputs even_a = d4 - B * B * d2, odd_a = d3 - B * B * d1;
    Inputs even_b = d4 - A * A * d2, odd_b = d3 - A * A * d1;
    d[0] = even_a - A * A * (d2 - B * B * d0);
    d[1] = even_a + A * odd_a, d[2] = even_a - A * odd_a;
    d[3] = even_b + B * odd_b, d[4] = even_b - B * odd_b;
    d[5] = d5 - B * B * d3 - A * A * odd_a;
}

INLINE void restore_line(int tile, Products *m) {
    Products sum_a = m[1] + m[2], difference_a = m[1] - m[2];
    if (tile == 2) {
        m[0] += sum_a, m[1] = difference_a + m[3];
        return;
    }
    if (tile == 3) {
        m[0] += sum_a + m[3], m[1] = difference_a + 2 * m[3], m[2] = sum_a + 4 * m[3] + m[4];
        return;
    }
    Products sum_b = m[3] + m[4], difference_b = m[3] - m[4];
    m[0] += sum_a + sum_b;
    m[1] = A * difference_a + B * difference_b;
    m[2] = A * A * sum_a + B * B * sum_b;
    m[3] = LAST_GAIN * m[5] + A * A * A * difference_a + B * B * B * difference_b;
}

INLINE Corner corner_of(int tile, const Arguments *a, int64_t index) {
    int64_t across = divided_up(a->window.out_width, tile), down = divided_up(a->window.out_height, tile);
    return (Corner){index / across / down, index / across % down * tile, index % across * tile};
}

/* Writes [point][vector of channels][tile][lane], for one of the block's `tiles`. */
INLINE void transform_tile(int tile, const Arguments *a, Corner at, int64_t tiles, float *to) {
    const int side = tile + 2;
    const int64_t top = at.y - a->window.top, left = at.x - a->window.left, channels = a->window.channels, pitch = a->window.pitch, plane = a->tiling.input_plane;
    const int64_t height = a->window.height, width = a->window.width;
    const int is_inside = top >= 0 && left >= 0 && top + side <= height && left + side <= width;
    const int64_t patch = ((at.image * height + top) * width + left) * pitch;
    for (int64_t channel = 0; channel < channels; channel += CHANNELS, to += tiles * LANES) {
        Inputs d[36];
        for (int i = 0; i < side; i++) {
            const int64_t line = patch + i * width * pitch + channel;
            if (is_inside && channel + CHANNELS <= channels) {
                UNROLLED for (int j = 0; j < side; j++) d[i * side + j] = load_inputs(a, line + j * pitch, CHANNELS);
            } else {
                UNROLLED for (int j = 0; j < side; j++) {
                    int is_data = top + i >= 0 && top + i < height && left + j >= 0 && left + j < width;
                    d[i * side + j] = is_data ? load_inputs(a, line + j * pitch, channels - channel) : (Inputs){0};
                }
            }
            transform_line(tile, d + i * side);
        }
        for (int j = 0; j < side; j++) {
            Inputs column[6];
            UNROLLED for (int i = 0; i < side; i++) column[i] = d[i * side + j];
            transform_line(tile, column);
            UNROLLED for (int i = 0; i < side; i++) store(to + (i * side + j) * plane, (vec)column[i]);
        }
    }
}

/* One point's factors. A second panel's weights lie `second` floats after the first's, and its products after all tiles'. */
typedef struct {
    const float *inputs, *weights;
    float *products;
    int64_t tiles, vectors, second;
} Point;

/* Meanwhile it fetches `ahead` on, so that the next weights arrive from memory at an even pace. */
INLINE void multiply_rows(int rows, int panels, int fuses, Point p, int64_t first, const char *ahead, int64_t pace) {
    if (rows * panels > MOST_ROWS) return;
    const float *inputs = p.inputs + first * LANES, *weights = p.weights;
    Sums sums;
    clear(MOST_ROWS, sums);
    for (int64_t vector = 0; vector < p.vectors; vector++, inputs += p.tiles * LANES) {
        _Pragma("GCC unroll 2") for (int lane = 0; lane < LANES; lane++, weights += PANEL, ahead += pace) {
            UNROLLED for (int panel = 0; panel < panels; panel++) fetch_weights(ahead + panel * p.second * sizeof(float));
            add_products(rows, panels, fuses, sums, inputs + lane, weights, p.second);
        }
    }
    UNROLLED for (int panel = 0; panel < panels; panel++) {
        float *to = p.products + (panel * p.tiles + first) * PANEL;
        UNROLLED for (int row = 0; row < rows; row++) {
            store(to + row * PANEL, sums[panel * WIDE_ROWS + row][0]);
            store(to + row * PANEL + LANES, sums[panel * WIDE_ROWS + row][1]);
        }
    }
}

INLINE void multiply_panels(int panels, int fuses, Point p, const float *next_weights) {
    const int64_t passes = divided_up(p.tiles, MOST_ROWS / panels), pace = divided_up(sizeof(float) * PANEL, passes);
    const char *ahead = (const char *)next_weights;
    for (int64_t pass = 0, first = 0; pass < passes; pass++, ahead += pace * p.vectors * LANES) {
        int rows = (int)(p.tiles - first) / (int)(passes - pass);
        WITH_ROWS(rows, multiply_rows, panels, fuses, p, first, ahead, pace)
        first += rows;
    }
}

static void multiply(const Arguments *a, int panels, Point p, const float *next_weights) {
    if (panels > 1) multiply_panels(MOST_PANELS_AT_ONCE, 1, p, next_weights);
    else if (is_fused(a)) multiply_panels(1, 1, p, next_weights);
    else multiply_panels(1, 0, p, next_weights);
}

/* From one vector at each point to the tile's results, line by line. */
INLINE void restore_tile(int tile, const Arguments *a, const float *products, Products results[4][6]) {
    const int side = tile + 2;
    const int64_t plane = a->tiling.product_plane;
    for (int j = 0; j < side; j++) {
        Products column[6];
        UNROLLED for (int i = 0; i < side; i++) column[i] = (Products)load(products + (i * side + j) * plane);
        restore_line(tile, column);
        UNROLLED for (int i = 0; i < tile; i++) results[i][j] = column[i];
    }
    UNROLLED for (int i = 0; i < tile; i++) restore_line(tile, results[i]);
}

INLINE void run_job(int tile, const Arguments *a, int64_t job, int thread) {
    const int points = (tile + 2) * (tile + 2);
    const int64_t all_tiles = a->window.batch * divided_up(a->window.out_height, tile) * divided_up(a->window.out_width, tile);
    const int64_t block = job / a->tiling.panel_ranges, range = job % a->tiling.panel_ranges;
    const int64_t first = share(all_tiles, a->tiling.tile_blocks, block);
    const int64_t tiles = share(all_tiles, a->tiling.tile_blocks, block + 1) - first;
    const int64_t panels = divided_up(a->window.filters, PANEL), vectors = divided_up(a->window.channels, CHANNELS);
    float *inputs = (float *)a->scratch + thread * points * (a->tiling.input_plane + a->tiling.product_plane);
    float *products = inputs + points * a->tiling.input_plane;

    Corner corners[tiles];
    for (int64_t t = 0; t < tiles; t++) {
        corners[t] = corner_of(tile, a, first + t);
        transform_tile(tile, a, corners[t], tiles, inputs + t * LANES);
    }
    const int64_t stop = share(panels, a->tiling.panel_ranges, range + 1), point_floats = vectors * LANES * PANEL, panel_floats = points * point_floats;
    for (int64_t panel = share(panels, a->tiling.panel_ranges, range), count; panel < stop; panel += count) {
        count = is_fused(a) ? panels_at_once(tiles, (stop - panel) * PANEL) : 1;
        const float *weights = (const float *)a->weights + panel * panel_floats;
        for (int point = 0; point < points; point++) {
            const Point factors = {
                inputs + point * a->tiling.input_plane, weights + point * point_floats, products + point * a->tiling.product_plane,
                tiles, vectors, panel_floats,
            };
            multiply(a, count, factors, point + 1 < points ? factors.weights + point_floats : weights + count * panel_floats);
        }
        for (int64_t t = 0; t < tiles; t++) {
            for (int64_t own = 0; own < count; own++) store_tile(tile, a, corners[t], (panel + own) * PANEL, products + (own * tiles + t) * PANEL);
        }
    }
}

static int convolve(const Arguments *a) {
    const int64_t jobs = a->tiling.tile_blocks * a->tiling.panel_ranges, work = work_of(&a->window, a->window.channels) / 2;
    if (a->tiling.tile == 4) RUN_JOBS(jobs, work, a->threads, run_job, 4, a);
    else if (a->tiling.tile == 3) RUN_JOBS(jobs, work, a->threads, run_job, 3, a);
    else RUN_JOBS(jobs, work, a->threads, run_job, 2, a);
    return 0;
}
