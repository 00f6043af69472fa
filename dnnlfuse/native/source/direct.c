/* A convolution or fully connected layer as a matrix product. A job gathers its rows part by part. */

#include "panel.h"
#include "rows.h"

typedef struct {
    Window w;
    Jobs jobs;
} Sizes;

typedef struct {
    float *result, *scratch;
    const float *x, *weights;
    Finish finish;
} Buffers;

static void run_job(const Window *w, const Buffers *b, Job job, float *inputs) {
    const Finish *finish = &b->finish;
    const int64_t depth = depth_of(w), step = part_depth(depth);
    for (int64_t start = 0; start < depth; start += step) {
        const int64_t stop = smaller(start + step, depth);
        gather(sizeof(float), w, (const char *)b->x, splat(0), job, start, stop, (char *)inputs, ROW * sizeof(float));
        for (int64_t panel = job.first_panel; panel <= job.last_panel; panel++) {
            const int64_t filter = panel * PANEL;
            Part part = {
                .weights = b->weights + (panel * depth + start) * PANEL,
                .bias = start ? NO_BIAS : finish->bias + filter,
                .result = b->result + job.pixel * w->out_pitch + filter,
                .depth = stop - start, .pitch = w->out_pitch, .filters = smaller(w->filters - filter, PANEL),
                .bounds = stop == depth && only_clamps(finish) ? finish->activation : &UNBOUNDED,
            };
            if (start) part.earlier = part.result, part.earlier_pitch = part.pitch;
            else if (finish->addend_before) part.earlier = finish->addend_before + job.pixel * w->filters + filter, part.earlier_pitch = w->filters;
            const int64_t next = panel < job.last_panel ? (panel + 1) * depth + start : job.first_panel * depth + stop % depth;
            multiply_part(&part, inputs, job.rows, b->weights + next * PANEL);
            if (stop == depth && !only_clamps(finish)) {
                activate(finish, b->result, w->out_pitch, job.pixel, job.rows, w->filters, filter, part.filters);
            }
        }
    }
}

KERNEL direct(const Sizes *s, const Buffers *b, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t index = 0; index < s->jobs.row_blocks * s->jobs.panel_ranges; index++) {
        const Job job = job_at(&s->w, &s->jobs, divided_up(s->w.filters, PANEL), index);
        run_job(&s->w, b, job, b->scratch + omp_get_thread_num() * s->jobs.scratch_rows * ROW);
    }
    return 0;
}
