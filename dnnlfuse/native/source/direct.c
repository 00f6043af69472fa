/* A convolution or fully connected layer as a matrix product. A job gathers its rows part by part. */

#include "jobs.h"
#include "panel.h"
#include "rows.h"

STRUCT(DirectArguments,
    Window window; /* Its channels and filters are one group's. */
    Jobs jobs;
    int64_t groups, threads;
    float *result, *scratch;
    const float *x, *weights;
    Epilogue epilogue;
);

/* So many weights stay in the second-level cache, and need no fetching. */
#define CACHED_WEIGHTS (32 << 10)

static void run_job(const DirectArguments *a, int64_t index, int thread) {
    const Window *w = &a->window;
    const int64_t group = index % a->groups;
    const Job job = job_at(w, &a->jobs, divided_up(w->filters, PANEL), index / a->groups);
    float *inputs = a->scratch + thread * a->jobs.scratch_rows * ROW;
    const Epilogue *epilogue = &a->epilogue;
    const int64_t depth = depth_of(w), all_filters = a->groups * w->filters;
    const float *x = a->x + group * w->channels, *weights = a->weights + group * w->filters * depth;
    const int streams = job.rows <= 2 && is_pointwise(w); /* Each weight is read once, from first to last. */
    const int has_few_rows = job.rows < 4 * MOST_ROWS && depth * all_filters > CACHED_WEIGHTS / 4;
    const int fetches = !streams && (depth * all_filters > CACHED_WEIGHTS || has_few_rows);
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
                .bias = start ? NO_BIAS : epilogue->bias + filter,
                .result = a->result + job.pixel * w->out_pitch + filter,
                .rows = job.rows, .depth = stop - start, .pitch = w->out_pitch, .filters = smaller(w->filters - panel * PANEL, PANEL),
                .bounds = stop == depth ? own_bounds(epilogue) : &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (epilogue->addend_before) part.earlier = epilogue->addend_before + job.pixel * all_filters + filter, part.earlier_pitch = all_filters;
            const int64_t next = panel < job.last_panel ? (panel + 1) * depth + start : job.first_panel * depth + stop % depth;
            multiply_part(&part, fetches ? weights + next * PANEL : NULL);
            if (stop == depth && epilogue->activation) {
                epilogue->activation(epilogue, &(Block){part.result, part.pitch, job.pixel, job.rows, filter, part.filters, all_filters});
            }
        }
    }
}

static int direct(const DirectArguments *a) {
    RUN_JOBS(a->jobs.row_blocks * a->jobs.panel_ranges * a->groups, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(direct, DirectArguments, .rows = MOST_ROWS, .panel = PANEL, .row_bytes = ROW * sizeof(float));
