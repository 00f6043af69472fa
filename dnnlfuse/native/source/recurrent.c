/* An LSTM or a GRU. A job takes one direction of a few sequences through all steps, so no step waits for a thread. */

#include "coded.h"
#include "curves.h"
#include "jobs.h"
#include "line.h"

#define STEPS_TOGETHER 48 /* Rows whose inputs are multiplied in one product. */

STRUCT(RecurrentArguments,
    int64_t steps, batch, features, units, gates, directions, reverses, threads;
    int64_t padded;         /* The units of one gate, in whole vectors. */
    int64_t scratch_floats; /* For each thread. */
    float *result, *last_hidden, *last_memory, *scratch;
    const float *x, *hidden, *memory; /* States may be null. */
    /* Panels, for one direction after the other. */
    const float *input_weights, *hidden_weights, *input_bias, *hidden_bias;
    Coding input_coding, hidden_coding;
);

/* One direction's. */
typedef struct {
    const char *panels;
    const float *bias;
    const Coding *coding;
    int64_t depth, width, panel_bytes;
} Weights;

INLINE Weights weights_of(int64_t side, const float *panels, const float *bias, const Coding *coding, int64_t depth, int64_t width) {
    const int64_t bytes = coding->bits ? coding->panel_bytes : (int64_t)(depth * PANEL * sizeof(float));
    return (Weights){(const char *)panels + side * width / PANEL * bytes, bias + side * width, coding, depth, width, bytes};
}

static void stream_product(const float *inputs, const Weights *w, float *result) {
    Streamed row;
    for (int64_t start = 0; start < w->depth; start += STREAMED_DEPTH) {
        stream_row(w->coding, inputs + start, start, smaller(start + STREAMED_DEPTH, w->depth), &row);
        for (int64_t filter = 0; filter < w->width; filter += PANEL) {
            const float *earlier = (start ? result : w->bias) + filter;
            vec sums[2] = {load(earlier), load(earlier + LANES)};
            multiply_coded(w->coding, &row, w->panels + filter / PANEL * w->panel_bytes, sums);
            store(result + filter, sums[0]), store(result + filter + LANES, sums[1]);
        }
    }
}

/* result = inputs . weights + bias, for whole panels. */
static void product(const float *inputs, int64_t pitch, int64_t rows, const Weights *w, float *result) {
    if (w->coding->bits && rows <= MOST_STREAMED_ROWS) {
        for (int64_t row = 0; row < rows; row++) stream_product(inputs + row * pitch, w, result + row * w->width);
        return;
    }
    float expanded[MOST_DEPTH * PANEL] __attribute__((aligned(64)));
    for (int64_t filter = 0, step = w->coding->bits ? MOST_DEPTH : w->depth; filter < w->width; filter += PANEL) {
        const char *panel = w->panels + filter / PANEL * w->panel_bytes;
        for (int64_t start = 0; start < w->depth; start += step) {
            const Part part = {
                .inputs = inputs + start, .input_pitch = pitch, .weights = w->coding->bits ? expanded : (const float *)panel,
                .bias = start ? NO_BIAS : w->bias + filter, .earlier = start ? result + filter : NULL, .earlier_pitch = w->width,
                .result = result + filter, .pitch = w->width, .rows = rows, .depth = smaller(step, w->depth - start), .filters = PANEL, .bounds = &UNBOUNDED,
            };
            if (w->coding->bits) expand_panel(w->coding, panel, start, start + part.depth, expanded);
            multiply_part(&part, NULL);
        }
    }
}

/* `given` comes from the input, and `own` from the state. Gates lie as in graph/operators/recurrent.py. */
INLINE void step(int64_t gates, int64_t padded, const float *given, const float *own, float *hidden, float *memory) {
    for (int64_t at = 0; at < padded; at += LANES) {
        const vec first = logistic(load(given + at) + load(own + at)), second = logistic(load(given + padded + at) + load(own + padded + at));
        const vec third = load(given + 2 * padded + at), own_third = load(own + 2 * padded + at);
        if (gates == 3) {
            store(hidden + at, (1 - first) * hyperbolic_tangent(third + second * own_third) + first * load(hidden + at));
        } else {
            const vec kept = second * load(memory + at) + first * hyperbolic_tangent(third + own_third);
            store(memory + at, kept);
            store(hidden + at, logistic(load(given + 3 * padded + at) + load(own + 3 * padded + at)) * hyperbolic_tangent(kept));
        }
    }
}

INLINE void copy_rows(float *to, int64_t to_pitch, const float *from, int64_t from_pitch, int64_t rows, int64_t length) {
    for (int64_t row = 0; row < rows; row++) EACH_VECTOR(length) store_some(to + row * to_pitch + at, load_some(from + row * from_pitch + at, left), left);
}

static void run_job(const RecurrentArguments *a, int64_t parts, int64_t job, int thread) {
    const int64_t side = job % a->directions, first = share(a->batch, parts, job / a->directions), rows = share(a->batch, parts, job / a->directions + 1) - first;
    const int64_t units = a->units, padded = a->padded, width = divided_up(a->gates * padded, PANEL) * PANEL, state = (side * a->batch + first) * units;
    float *hidden = a->scratch + thread * a->scratch_floats, *memory = hidden + rows * padded, *own = memory + rows * padded, *given = own + rows * width;
    memset(hidden, 0, 2 * rows * padded * sizeof(float));
    if (a->hidden) copy_rows(hidden, padded, a->hidden + state, units, rows, units);
    if (a->memory) copy_rows(memory, padded, a->memory + state, units, rows, units);
    const Weights of_input = weights_of(side, a->input_weights, a->input_bias, &a->input_coding, a->features, width);
    const Weights of_hidden = weights_of(side, a->hidden_weights, a->hidden_bias, &a->hidden_coding, units, width);
    const int is_reversed = side || a->reverses;
    const int64_t together = rows == a->batch ? STEPS_TOGETHER / rows : 1;
    for (int64_t done = 0, count; done < a->steps; done += count) {
        count = smaller(together, a->steps - done);
        const int64_t earliest = is_reversed ? a->steps - done - count : done;
        product(a->x + (earliest * a->batch + first) * a->features, a->features, count * rows, &of_input, given);
        for (int64_t turn = 0; turn < count; turn++) {
            const int64_t at = is_reversed ? count - 1 - turn : turn;
            product(hidden, padded, rows, &of_hidden, own);
            for (int64_t row = 0; row < rows; row++) {
                step(a->gates, padded, given + (at * rows + row) * width, own + row * width, hidden + row * padded, memory + row * padded);
            }
            copy_rows(a->result + (((earliest + at) * a->batch + first) * a->directions + side) * units, a->directions * units, hidden, padded, rows, units);
        }
    }
    if (a->last_hidden) copy_rows(a->last_hidden + state, units, hidden, padded, rows, units);
    if (a->last_memory) copy_rows(a->last_memory + state, units, memory, padded, rows, units);
}

static int recurrent(const RecurrentArguments *a) {
    const int64_t work = a->directions * a->steps * a->batch * a->gates * a->padded / LANES * (a->features + a->units + 16);
    const int64_t parts = larger(divided_up(a->batch, STEPS_TOGETHER), smaller(a->threads / a->directions, a->batch / MOST_ROWS));
    RUN_JOBS(parts * a->directions, work, a->threads, run_job, a, parts);
    return 0;
}

MICROKERNEL(recurrent, RecurrentArguments, .rows = STEPS_TOGETHER, .panel = PANEL, .channels = LANES);
