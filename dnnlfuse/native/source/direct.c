/* A convolution or fully connected layer as a matrix product, with the channels last.
 *
 * A row is one output pixel's window. A job gathers a block of rows, part of their depth at a time, so that
 * the block stays in the second-level cache and a panel of weights in the first.
 */

#include "finish.h"
#include "product.h"
#include "window.h"

/* kernels/direct.py has the same. */
#define MOST_DEPTH 256
#define ROW (MOST_DEPTH + 16)

typedef struct {
    Window w;
    int64_t row_blocks, panel_ranges, scratch_rows;
} Sizes;

typedef struct {
    float *result, *scratch;
    const float *x, *weights;
    Finish finish;
} Buffers;

/* These two may write up to a vector too many. */
INLINE void copy(float *to, const float *from, int64_t count) {
    int64_t done = 0;
    for (; done + LANES <= count; done += LANES) store(to + done, load(from + done));
    if (done < count) store(to + done, load_some(from + done, count - done));
}

INLINE void zero(float *to, int64_t count) {
    for (int64_t done = 0; done < count; done += LANES) store(to + done, splat(0));
}

/* Depth runs over the kernel's rows, its columns and the channels. A run is what lies unbroken in the image. */
static void gather(const Window *window, const float *x, int64_t pixel, int64_t rows, int64_t start, int64_t stop, float *to) {
    const Window w = *window;
    const int64_t taps = w.dilation_x == 1 && w.pitch == w.channels ? w.kernel_width : 1, length = taps * w.channels;
    for (int64_t run = start / length; run * length < stop; run++) {
        const int64_t first = larger(start - run * length, 0), last = smaller(stop - run * length, length);
        const int64_t down = run * taps / w.kernel_width * w.dilation_y - w.top;
        const int64_t across = run * taps % w.kernel_width * w.dilation_x - w.left;
        int64_t column = pixel % w.out_width, line = pixel / w.out_width % w.out_height;
        int64_t image = pixel / w.out_width / w.out_height;
        float *row = to + run * length - start;
        for (int64_t left = rows; left; left--, row += ROW) {
            const int64_t y = line * w.stride_y + down, x0 = column * w.stride_x + across;
            const int64_t at = ((image * w.height + y) * w.width + x0) * w.pitch;
            if (y < 0 || y >= w.height) {
                zero(row + first, last - first);
            } else if (x0 >= 0 && x0 + taps <= w.width) {
                copy(row + first, x + at + first, last - first);
            } else {
                const int64_t from = smaller(larger(first, -x0 * w.channels), last);
                const int64_t until = larger(smaller(last, (w.width - x0) * w.channels), from);
                zero(row + first, from - first);
                copy(row + from, x + at + from, until - from);
                zero(row + until, last - until);
            }
            if (++column == w.out_width) {
                column = 0;
                if (++line == w.out_height) line = 0, image++;
            }
        }
    }
}

/* One panel of results over one part of the depth. */
typedef struct {
    const float *weights, *bias;
    const float *earlier; /* What the sums start from besides the bias, if anything. */
    float *result;
    int64_t depth, earlier_pitch, pitch, filters;
    const Activation *bounds;
} Part;

INLINE void multiply_rows(int rows, const Part *p, int64_t first, const float *inputs, const char *ahead, int64_t pace) {
    const int64_t count = p->filters, pitch = p->pitch;
    const float *weights = p->weights, *earlier = p->earlier ? p->earlier + first * p->earlier_pitch : NULL;
    float *result = p->result + first * pitch;
    Sums sums;
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = load(p->bias), sums[row][1] = load(p->bias + LANES);
        UNROLLED for (int line = 0; line < LANES / 8; line++) {
            __builtin_prefetch(result + row * pitch + 16 * line);
            if (earlier) __builtin_prefetch(earlier + row * p->earlier_pitch + 16 * line);
        }
    }
    _Pragma("GCC unroll 4") for (const float *end = inputs + p->depth; inputs < end; inputs++, weights += PANEL, ahead += pace) {
        fetch_weights(ahead);
        accumulate(rows, sums, inputs, ROW, weights);
    }
    const vec low = splat(p->bounds->low), high = splat(p->bounds->high);
    if (count >= PANEL) {
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int half = 0; half < 2; half++) {
                if (earlier) sums[row][half] += load(earlier + row * p->earlier_pitch + half * LANES);
                store(result + row * pitch + half * LANES, clamped(sums[row][half], low, high));
            }
        }
        return;
    }
    Sums spilled;
    UNROLLED for (int row = 0; row < rows; row++) spilled[row][0] = sums[row][0], spilled[row][1] = sums[row][1];
    for (int row = 0; row < rows; row++) {
        for (int64_t lane = 0; lane < count; lane += LANES) {
            vec y = spilled[row][lane / LANES];
            if (earlier) y += load_some(earlier + row * p->earlier_pitch + lane, count - lane);
            store_some(result + row * pitch + lane, clamped(y, low, high), count - lane);
        }
    }
}

static void multiply(const Part *part, const float *inputs, int64_t rows, const float *next_weights) {
    const int passes = divided_up(rows, MOST_ROWS), pace = divided_up(sizeof(float) * PANEL, passes);
    const int fewest = (int)rows / passes, longer = (int)rows % passes;
    const char *ahead = (const char *)next_weights;
    for (int pass = 0, first = 0; pass < passes; pass++, ahead += pace * part->depth) {
        int count = fewest + (pass < longer);
        WITH_ROWS(count, multiply_rows, part, first, inputs + first * ROW, ahead, pace)
        first += count;
    }
}

static void run_job(const Sizes *s, const Buffers *b, int64_t job, float *inputs) {
    static const float NO_BIAS[PANEL];
    const Window *w = &s->w;
    const Finish *finish = &b->finish;
    const int64_t pixels = w->batch * w->out_height * w->out_width, depth = w->kernel_height * w->kernel_width * w->channels;
    const int64_t block = job % s->row_blocks, range = job / s->row_blocks, panels = divided_up(w->filters, PANEL);
    const int64_t pixel = share(pixels, s->row_blocks, block), rows = share(pixels, s->row_blocks, block + 1) - pixel;
    const int64_t first_panel = share(panels, s->panel_ranges, range), last_panel = share(panels, s->panel_ranges, range + 1) - 1;
    const int64_t step = divided_up(divided_up(depth, divided_up(depth, MOST_DEPTH)), LANES) * LANES;
    for (int64_t start = 0; start < depth; start += step) {
        const int64_t stop = smaller(start + step, depth);
        gather(w, b->x, pixel, rows, start, stop, inputs);
        for (int64_t panel = first_panel; panel <= last_panel; panel++) {
            const int64_t filter = panel * PANEL;
            Part part = {
                .weights = b->weights + (panel * depth + start) * PANEL,
                .bias = start ? NO_BIAS : finish->bias + filter,
                .result = b->result + pixel * w->out_pitch + filter,
                .depth = stop - start, .pitch = w->out_pitch, .filters = smaller(w->filters - filter, PANEL),
                .bounds = stop == depth && only_clamps(finish) ? finish->activation : &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (finish->addend_before) part.earlier = finish->addend_before + pixel * w->filters + filter, part.earlier_pitch = w->filters;
            const int64_t next = panel < last_panel ? (panel + 1) * depth + start : first_panel * depth + stop % depth;
            multiply(&part, inputs, rows, b->weights + next * PANEL);
            if (stop == depth && !only_clamps(finish)) {
                activate(finish, b->result, w->out_pitch, pixel, rows, w->filters, filter, part.filters);
            }
        }
    }
}

KERNEL direct(const Sizes *s, const Buffers *b, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t job = 0; job < s->row_blocks * s->panel_ranges; job++) {
        run_job(s, b, job, b->scratch + omp_get_thread_num() * s->scratch_rows * ROW);
    }
    return 0;
}
