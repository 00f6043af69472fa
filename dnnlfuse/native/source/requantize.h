/* What our int8 layers share: the way from their sums to their results. */
#pragma once

#include "codes.h"
#include "epilogue.h"
#include "window.h"

#define MOST_SUMS (2 * MOST_ROWS)

/* A result is epilogue(sum * scale + addend * addend_scale) * gain + offset. Each factor is a channel's own. */
STRUCT(Requantization,
    int64_t zero_point; /* Of the input. */
    int64_t writes_codes;
    int64_t is_hard_swish; /* If that is all that the activation does, it needs no call. */
    const float *scales, *addend_scales;
    const float *lows, *highs;    /* Either may be null. Without an activation, they are all that is left of the epilogue, */
    const float *gains, *offsets; /* and these are folded into the rest. */
    const uint8_t *addend_codes;  /* In place of the first addend. */
    float input_scale;            /* 1, unless it is measured during the call. */
    Epilogue epilogue;
);

/* Where the sums of some neighbouring pixels and filters belong. */
typedef struct {
    const Requantization *how;
    char *result;
    int64_t filters, pitch; /* Of the whole result. */
    int64_t filter, count;  /* The first filter, and how many exist from there on. */
} Outlet;

INLINE Outlet outlet_of(const Window *w, const Requantization *how, char *result, int64_t filter) {
    return (Outlet){how, result, w->filters, w->out_pitch, filter, w->filters - filter};
}

/* Below, `y` has `vectors` (1, 2 or 4) for each of `rows` pixels, and stays in registers. Only `pixels` rows exist. */
#define EACH_COLUMN(vectors) UNROLLED for (int column = 0, lane = 0; column < vectors; column++, lane += LANES)
#define EACH_ROW(rows) UNROLLED for (int row = 0; row < rows; row++)
#define Y y[row * vectors + column]

INLINE void add_addend(int rows, int vectors, vec *y, const Outlet *o, int64_t pixel, int64_t pixels, int64_t count) {
    const Requantization *how = o->how;
    const int64_t filters = o->filters, start = pixel * filters + o->filter;
    EACH_COLUMN(vectors) {
        const vec scale = load(how->addend_scales + o->filter + lane);
        const int64_t left = smaller(larger(count - lane, 0), LANES);
        if (how->addend_codes) {
            const uint8_t *from = how->addend_codes + start + lane;
            EACH_ROW(rows) if (row < pixels) Y += as_floats(load_codes(from + row * filters, left), 0) * scale;
        } else {
            const float *from = how->epilogue.addend_before + start + lane;
            EACH_ROW(rows) if (row < pixels) Y += load_some(from + row * filters, left) * scale;
        }
    }
}

INLINE void activate(int rows, int vectors, vec *y, const Outlet *o, int64_t pixel, int64_t pixels, int64_t count) {
    const Epilogue *e = &o->how->epilogue;
    const int64_t pitch = vectors * LANES;
    vec stored[MOST_SUMS];
    UNROLLED for (int at = 0; at < rows * vectors; at++) stored[at] = y[at];
    /* Where a value's place does not matter, one long row spares the loop over pixels. */
    if (e->slopes || e->addend_after) e->activation(e, &(Block){(float *)stored, pitch, pixel, pixels, o->filter, count, o->filters});
    else e->activation(e, &(Block){(float *)stored, .pixels = 1, .count = pixels * pitch});
    UNROLLED for (int at = 0; at < rows * vectors; at++) y[at] = stored[at];
}

INLINE void store_as_codes(int rows, int vectors, const vec *y, uint8_t *to, int64_t pitch, int64_t pixels, int64_t count) {
    const int together = 4 / vectors, whole = count == vectors * LANES ? rows - rows % together : 0;
    if (whole) UNROLLED for (int row = 0; row + together <= rows; row += together) {
        const Integers codes = four_as_codes(y + row * vectors);
        UNROLLED for (int own = 0; own < together; own++) if (row + own < pixels) store_part(to + (row + own) * pitch, codes, vectors, own);
    }
    EACH_ROW(rows) if (row >= whole && row < pixels) {
        UNROLLED for (int column = 0; column < vectors; column += 2) {
            store_codes(to + row * pitch + column * LANES, as_codes(Y, (&Y)[vectors > 1]), count - column * LANES);
        }
    }
}

INLINE void requantize_as(int rows, int vectors, vec *y, const Outlet *o, int64_t pixel, int64_t pixels, int64_t count) {
    const Requantization *how = o->how;
    const int64_t filter = o->filter, pitch = o->pitch;
    EACH_COLUMN(vectors) {
        const vec scale = load(how->scales + filter + lane) * how->input_scale, bias = load(how->epilogue.bias + filter + lane);
        EACH_ROW(rows) Y = Y * scale + bias;
    }
    if (how->addend_scales) add_addend(rows, vectors, y, o, pixel, pixels, count);
    if (how->epilogue.activation) {
        if (!how->is_hard_swish) activate(rows, vectors, y, o, pixel, pixels, count);
        else EACH_ROW(rows) EACH_COLUMN(vectors) Y *= hard_sigmoid(Y, how->epilogue.alpha, how->epilogue.beta);
        EACH_COLUMN(vectors) {
            const vec gain = load(how->gains + filter + lane), offset = load(how->offsets + filter + lane);
            EACH_ROW(rows) Y = Y * gain + offset;
        }
    }
    if (how->lows) EACH_COLUMN(vectors) {
        const vec low = load(how->lows + filter + lane);
        EACH_ROW(rows) Y = at_least(low, Y);
    }
    if (how->highs) EACH_COLUMN(vectors) {
        const vec high = load(how->highs + filter + lane);
        EACH_ROW(rows) Y = at_most(high, Y);
    }
    if (how->writes_codes) return store_as_codes(rows, vectors, y, (uint8_t *)o->result + pixel * pitch + filter, pitch, pixels, count);
    float *to = (float *)o->result + pixel * pitch + filter;
    EACH_ROW(rows) if (row < pixels) EACH_COLUMN(vectors) store_some(to + row * pitch + lane, Y, larger(count - lane, 0));
}

/* For sums that are in memory. It may read MOST_SUMS vectors, however few the pixels. Four vectors must all exist. */
void requantize_stored(int vectors, const vec *sums, const Outlet *o, int64_t pixel, int64_t pixels);

INLINE void requantize(int rows, int vectors, vec *y, const Outlet *o, int64_t pixel, int64_t pixels) {
    if (o->count >= vectors * LANES) return requantize_as(rows, vectors, y, o, pixel, pixels, vectors * LANES);
    vec stored[MOST_SUMS];
    UNROLLED for (int at = 0; at < rows * vectors; at++) stored[at] = y[at];
    requantize_stored(vectors, stored, o, pixel, pixels);
}

#undef Y
