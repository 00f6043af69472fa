/* A convolution or fully connected layer as a matrix product. A job gathers its rows part by part. */

#include "blocks.h"
#include "jobs.h"
#include "layers.h"
#include "line.h"
#include "panel.h"

/* So many weights stay in the second-level cache, and need no fetching. */
#define CACHED_WEIGHTS (32 << 10)
/* Up to here, a job's results are activated at once, in one long row. */
#define NEAR_RESULTS (16 << 10)

#define SPARSE_DEPTH 4096 /* Of one part of a row whose zeros are skipped. */

/* One row waits for its weights, so those of its zeros are better not read. Gives how many places are left. */
static int64_t find_nonzero(const float *x, int64_t depth, int32_t *places) {
    int64_t count = 0;
    for (int32_t at = 0; at < depth; at++) places[count] = at, count += x[at] != 0;
    return count;
}

static void gather_gated(const DirectArguments *a, Job job, int64_t start, int64_t stop, float *to) {
    const Window *w = &a->window;
    const int64_t pixels = w->out_height * w->out_width;
    const float *x = a->x + job.pixel * w->pitch + start, *gates = a->gates + job.pixel / pixels * w->channels + start;
    for (int64_t row = 0, pixel = job.pixel % pixels; row < job.rows; row++, x += w->pitch, to += ROW) {
        EACH_VECTOR(stop - start) store(to + at, load_some(x + at, left) * load_some(gates + at, left));
        if (++pixel == pixels) pixel = 0, gates += w->channels;
    }
}

INLINE void gather_rows(const float *x, int64_t pitch, int64_t rows, int64_t depth, float *to) {
    for (; rows; rows--, x += pitch, to += ROW) {
        EACH_VECTOR(depth) {
            __builtin_prefetch(x + 4 * pitch + at, 0, 2);
            store(to + at, load_some(x + at, left));
        }
    }
}

static void gather_spaced(const DirectArguments *a, Job job, int64_t start, int64_t stop, float *to) {
    const Place from = {(char *)(a->x + job.pixel * a->window.pitch + start * a->channel_step), a->window.pitch, a->channel_step, FLOATS};
    copy_block((Place){(char *)to, ROW, 1, FLOATS}, from, job.rows, stop - start);
}

/* One row of a layer whose weights are coded. Each of them is read once, from first to last. */
static void stream_coded(const DirectArguments *a, Job job, int64_t pixel) {
    const Window *w = &a->window;
    const Epilogue *epilogue = &a->epilogue;
    const int64_t first = job.first_panel * PANEL, end = smaller(w->filters, (job.last_panel + 1) * PANEL);
    float *result = a->result + pixel * w->out_pitch;
    Streamed row;
    for (int64_t start = 0; start < w->channels; start += STREAMED_DEPTH) {
        stream_row(&a->coding, a->x + pixel * w->pitch + start, start, smaller(start + STREAMED_DEPTH, w->channels), &row);
        const Bounds bounds = row.stop == w->channels ? *own_bounds(epilogue) : UNBOUNDED;
        const float *earlier = start ? result : epilogue->addend_before ? epilogue->addend_before + pixel * w->filters : NULL;
        for (int64_t filter = first; filter < end; filter += PANEL) {
            vec sums[2];
            UNROLLED for (int half = 0, at = filter; half < 2; half++, at += LANES) {
                sums[half] = start ? splat(0) : load(epilogue->bias + at);
                if (earlier) sums[half] += load_some(earlier + at, larger(end - at, 0));
            }
            multiply_coded(&a->coding, &row, (const char *)a->weights + filter / PANEL * a->coding.panel_bytes, sums);
            UNROLLED for (int half = 0, at = filter; half < 2; half++, at += LANES) {
                store_some(result + at, clamped(sums[half], splat(bounds.low), splat(bounds.high)), larger(end - at, 0));
            }
        }
    }
    if (epilogue->activation) epilogue->activation(epilogue, &(Block){result + first, w->out_pitch, pixel, 1, first, end - first, w->filters});
}

/* Kept apart, so that only such a layer has the room for it on its stack. */
__attribute__((noinline)) static void multiply_expanded(const DirectArguments *a, Part *part, int64_t panel, int64_t start) {
    float weights[MOST_PANELS_AT_ONCE][MOST_DEPTH * PANEL] __attribute__((aligned(64)));
    for (int64_t at = 0; at * PANEL < part->filters; at++) {
        expand_panel(&a->coding, (const char *)a->weights + (panel + at) * a->coding.panel_bytes, start, start + part->depth, weights[at]);
    }
    part->weights = weights[0], part->second = MOST_DEPTH * PANEL;
    multiply_part(part, NULL);
}

static void multiply(const DirectArguments *a, int64_t group, Job job, int thread) {
    const Window *w = &a->window;
    float *inputs = a->scratch + thread * a->jobs.scratch_rows * ROW;
    const Epilogue *epilogue = &a->epilogue;
    const int64_t depth = depth_of(w), all_filters = a->groups * w->filters, panels = divided_up(w->filters, PANEL);
    const float *x = a->x + group * w->channels, *weights = a->weights + group * panels * PANEL * depth;
    const int lies_in_rows = is_pointwise(w) && !a->gates && a->channel_step == 1;
    if (a->coding.bits && job.rows <= MOST_STREAMED_ROWS && lies_in_rows) {
        for (int64_t row = 0; row < job.rows; row++) stream_coded(a, job, job.pixel + row);
        return;
    }
    const int streams = job.rows <= 2 && lies_in_rows; /* Each weight is read once, from first to last. */
    const int has_few_rows = job.rows < 4 * MOST_ROWS && depth * all_filters > CACHED_WEIGHTS / 4;
    const int fetches = !streams && (depth * all_filters > CACHED_WEIGHTS || has_few_rows);
    const int in_place = lies_in_rows && !fetches;
    const int is_whole = job.last_panel - job.first_panel + 1 == panels && a->groups == 1 && job.rows * w->filters <= NEAR_RESULTS;
    const int skips_zeros = streams && job.rows == 1 && a->may_skip_zeros;
    const int64_t step = skips_zeros ? SPARSE_DEPTH : streams ? depth : part_depth(depth);
    int32_t places[SPARSE_DEPTH];
    for (int64_t start = 0; start < depth; start += step) {
        const int64_t stop = smaller(start + step, depth);
        if (a->gates) gather_gated(a, job, start, stop, inputs);
        else if (a->channel_step > 1) gather_spaced(a, job, start, stop, inputs);
        else if (lies_in_rows && !in_place) gather_rows(x + job.pixel * w->pitch + start, w->pitch, job.rows, stop - start, inputs);
        else if (!in_place) gather(sizeof(float), w, (const char *)x, splat(0), job, start, stop, (char *)inputs, ROW * sizeof(float));
        const int64_t used = skips_zeros ? find_nonzero(x + job.pixel * w->pitch + start, stop - start, places) : stop - start;
        for (int64_t panel = job.first_panel, count; panel <= job.last_panel; panel += count) {
            const int64_t filters = smaller(w->filters, (job.last_panel + 1) * PANEL) - panel * PANEL;
            count = panels_at_once(job.rows, filters);
            const int64_t filter = group * w->filters + panel * PANEL;
            Part part = {
                .inputs = in_place ? x + job.pixel * w->pitch + start : inputs, .input_pitch = in_place ? w->pitch : ROW,
                .weights = weights + (panel * depth + start) * PANEL,
                .bias = start ? NO_BIAS : epilogue->bias + filter,
                .result = a->result + job.pixel * w->out_pitch + filter,
                .rows = job.rows, .depth = used, .places = used < stop - start ? places : NULL, .pitch = w->out_pitch, .filters = smaller(filters, count * PANEL), .second = depth * PANEL,
                .bounds = stop == depth ? own_bounds(epilogue) : &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (epilogue->addend_before) part.earlier = epilogue->addend_before + job.pixel * all_filters + filter, part.earlier_pitch = all_filters;
            const int64_t next = panel + count <= job.last_panel ? (panel + count) * depth + start : job.first_panel * depth + stop % depth;
            if (a->coding.bits) multiply_expanded(a, &part, panel, start);
            else multiply_part(&part, fetches ? weights + next * PANEL : NULL);
            if (stop == depth && epilogue->activation && !is_whole) {
                epilogue->activation(epilogue, &(Block){part.result, part.pitch, job.pixel, job.rows, filter, part.filters, all_filters});
            }
        }
    }
    if (epilogue->activation && is_whole) {
        epilogue->activation(epilogue, &(Block){a->result + job.pixel * w->out_pitch, w->out_pitch, job.pixel, job.rows, 0, w->filters, w->filters});
    }
}

static void run_job(const DirectArguments *a, int64_t index, int thread) {
    multiply(a, index % a->groups, job_at(&a->window, &a->jobs, divided_up(a->window.filters, PANEL), index / a->groups), thread);
}

void direct_lines(const DirectArguments *a, int64_t first, int64_t stop, int thread) {
    /* Shallow layers are bound by their results, which few rows keep in the nearest cache; deep ones by their weights. */
    const int64_t near = larger(NEAR_RESULTS / 4 / a->window.filters / MOST_ROWS, 2) * MOST_ROWS;
    const int64_t most = depth_of(&a->window) * a->window.filters > CACHED_WEIGHTS / 8 ? a->jobs.scratch_rows : near;
    for (int64_t pixel = first * a->window.out_width, end = stop * a->window.out_width, rows; pixel < end; pixel += rows) {
        rows = smaller(divided_up(divided_up(end - pixel, divided_up(end - pixel, most)), MOST_ROWS) * MOST_ROWS, smaller(end - pixel, a->jobs.scratch_rows));
        for (int64_t group = 0; group < a->groups; group++) multiply(a, group, (Job){pixel, rows, 0, divided_up(a->window.filters, PANEL) - 1}, thread);
    }
}

INLINE int64_t job_count(const DirectArguments *a) { return a->jobs.row_blocks * a->jobs.panel_ranges * a->groups; }

INLINE int64_t work_in(const DirectArguments *a) {
    const Window *w = &a->window;
    return a->groups * (work_of(w, w->channels) + work_to_move(w->filters * depth_of(w)) / 2);
}

static int direct(const DirectArguments *a) {
    RUN_JOBS(job_count(a), work_in(a), a->threads, run_job, a);
    return 0;
}

MICROKERNEL(direct, DirectArguments, .rows = MOST_ROWS, .panel = PANEL, .row_bytes = ROW * sizeof(float));

/* Two layers of one shape. The second is multiplied by the first, each part of which is then still in the cache. */
STRUCT(GatedArguments, int64_t threads; float *result; DirectArguments first, second;);

static void run_both(const DirectArguments *first, const DirectArguments *second, int64_t index, int thread) {
    run_job(first, index, thread);
    run_job(second, index, thread);
}

static int gated(const GatedArguments *a) {
    DirectArguments second = a->second;
    second.result = a->result;
    RUN_JOBS(job_count(&second), 2 * work_in(&second), a->threads, run_both, &a->first, &second);
    return 0;
}

MICROKERNEL(gated, GatedArguments);
