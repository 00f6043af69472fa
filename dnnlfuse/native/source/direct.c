/* A convolution or fully connected layer as a matrix product. A job gathers its rows part by part. */

#include "jobs.h"
#include "panel.h"
#include "rows.h"

typedef struct {
    Window w; /* Its channels and filters are one group's. */
    Jobs jobs;
    int64_t groups;
} Sizes;

typedef struct {
    float *result, *scratch;
    const float *x, *weights;
    Finish finish;
} Buffers;

/* So many weights stay in the second-level cache, and need no fetching. */
#define CACHED_WEIGHTS (32 << 10)

static void run_job(const Sizes *s, const Buffers *b, int64_t index, int thread) {
    const Window *w = &s->w;
    const int64_t group = index % s->groups;
    const Job job = job_at(w, &s->jobs, divided_up(w->filters, PANEL), index / s->groups);
    float *inputs = b->scratch + thread * s->jobs.scratch_rows * ROW;
    const Finish *finish = &b->finish;
    const int64_t depth = depth_of(w), all_filters = s->groups * w->filters;
    const float *x = b->x + group * w->channels, *weights = b->weights + group * w->filters * depth;
    const int streams = job.rows <= 2 && is_pointwise(w); /* Each weight is read once, from first to last. */
    const int fetches = !streams && (depth * all_filters > CACHED_WEIGHTS || job.rows < 4 * MOST_ROWS);
    const int in_place = is_pointwise(w) && !fetches;
    const int64_t step = streams ? depth : part_depth(depth);
    for (int64_t start = 0; start < depth; start += step) {
        const int64_t stop = smaller(start + step, depth);
        if (!in_place) gather(sizeof(float), w, (const char *)x, splat(0), job, start, stop, (char *)inputs, ROW * sizeof(float));
        for (int64_t panel = job.first_panel; panel <= job.last_panel; panel++) {
            const int64_t filter = group * w->filters + panel * PANEL;
            Part part = {
                .inputs = in_place ? x + job.pixel * w->pitch + start : inputs, .input_pitch = in_place ? w->pitch : ROW,
                .weights = weights + (panel * depth + start) * PANEL,
                .bias = start ? NO_BIAS : finish->bias + filter,
                .result = b->result + job.pixel * w->out_pitch + filter,
                .rows = job.rows, .depth = stop - start, .pitch = w->out_pitch, .filters = smaller(w->filters - panel * PANEL, PANEL),
                .bounds = stop == depth && only_clamps(finish) ? finish->activation : &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (finish->addend_before) part.earlier = finish->addend_before + job.pixel * all_filters + filter, part.earlier_pitch = all_filters;
            const int64_t next = panel < job.last_panel ? (panel + 1) * depth + start : job.first_panel * depth + stop % depth;
            multiply_part(&part, fetches ? weights + next * PANEL : NULL);
            if (stop == depth && !only_clamps(finish)) {
                activate(finish, b->result, w->out_pitch, job.pixel, job.rows, all_filters, filter, part.filters);
            }
        }
    }
}

KERNEL direct(const Sizes *s, const Buffers *b, int threads) {
    RUN_JOBS(s->jobs.row_blocks * s->jobs.panel_ranges * s->groups, threads, run_job, s, b);
    return 0;
}
