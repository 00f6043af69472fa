/* What our int8 layers share: the way from their sums to their results. */
#pragma once

#include "codes.h"
#include "epilogue.h"
#include "window.h"

/* A result is epilogue(sum * scale + addend * addend_scale) * gain + offset. Each factor is a channel's own. */
STRUCT(Requantization,
    int64_t zero_point; /* Of the input. */
    int64_t writes_codes;
    const float *scales, *addend_scales;
    const float *lows, *highs;    /* Without an activation, these are all that is left of the epilogue, */
    const float *gains, *offsets; /* and these are folded into the rest. */
    const uint8_t *addend_codes;  /* In place of the first addend. */
    float input_scale;            /* 1, unless it is measured during the call. */
    Epilogue epilogue;
);

/* The sums of some neighbouring pixels and filters, without gaps. */
typedef struct {
    void *sums;
    int are_floats; /* Or else integers of 32 bits. */
    int vectors;    /* For each pixel: 1 or 2. */
    int64_t pixel, pixels, filter;
    int64_t stop; /* The end of their group's filters, if the layer has groups. */
} Totals;

INLINE void store_results(int writes_codes, int vectors, char *result, int64_t at, const vec *y, int64_t count) {
    if (writes_codes) store_codes((uint8_t *)result + at, as_codes(y[0], y[vectors - 1]), count);
    else UNROLLED for (int half = 0; half < vectors; half++) store_some((float *)result + at + half * LANES, y[half], larger(count - half * LANES, 0));
}

/* Takes the sums up to the activation, and leaves them as floats where they were. Without one, it finishes. */
INLINE void scale_sums(
    int activates, int writes_codes, int adds, int64_t count, const Window *w, const Requantization *how, char *result, const Totals t
) {
    const int64_t filters = w->filters, pitch = w->out_pitch;
    const uint8_t *addend_codes = adds ? how->addend_codes : NULL;
    const float *addend = adds ? how->epilogue.addend_before : NULL;
    vec scales[2], bias[2], addend_scales[2], lows[2], highs[2];
    UNROLLED for (int half = 0, at = t.filter; half < t.vectors; half++, at += LANES) {
        scales[half] = load(how->scales + at) * how->input_scale, bias[half] = load(how->epilogue.bias + at);
        if (adds) addend_scales[half] = load(how->addend_scales + at);
        if (!activates) lows[half] = load(how->lows + at), highs[half] = load(how->highs + at);
    }
    float *values = t.sums;
    for (int64_t pixel = t.pixel; pixel < t.pixel + t.pixels; pixel++, values += t.vectors * LANES) {
        const int64_t at = pixel * filters + t.filter;
        vec y[2];
        UNROLLED for (int half = 0, lane = 0; half < t.vectors; half++, lane += LANES) {
            const vec sum = load(values + lane);
            y[half] = (t.are_floats ? sum : (vec)INTRINSIC(cvtepi32_ps)((Integers)sum)) * scales[half] + bias[half];
            if (addend_codes) y[half] += as_floats(load_codes(addend_codes + at, count), half) * addend_scales[half];
            if (addend) y[half] += load_some(addend + at + lane, larger(count - lane, 0)) * addend_scales[half];
            if (activates) store(values + lane, y[half]);
            else y[half] = clamped(y[half], lows[half], highs[half]);
        }
        if (!activates) store_results(writes_codes, t.vectors, result, pixel * pitch + t.filter, y, count);
    }
}

INLINE void activate(int64_t count, const Window *w, const Epilogue *e, const Totals t) {
    const int64_t pitch = t.vectors * LANES;
    /* Where a value's place does not matter, one long row spares the loop over pixels. */
    if (e->slopes || e->addend_after) e->activation(e, &(Block){t.sums, pitch, t.pixel, t.pixels, t.filter, count, w->filters});
    else e->activation(e, &(Block){t.sums, .pixels = 1, .count = t.pixels * pitch});
}

INLINE void store_activated(int writes_codes, int64_t count, const Window *w, const Requantization *how, char *result, const Totals t) {
    const int64_t pitch = w->out_pitch;
    vec gains[2], offsets[2];
    UNROLLED for (int half = 0, at = t.filter; half < t.vectors; half++, at += LANES) gains[half] = load(how->gains + at), offsets[half] = load(how->offsets + at);
    const float *values = t.sums;
    for (int64_t pixel = t.pixel; pixel < t.pixel + t.pixels; pixel++, values += t.vectors * LANES) {
        vec y[2];
        UNROLLED for (int half = 0; half < t.vectors; half++) {
            y[half] = load(values + half * LANES) * gains[half] + offsets[half];
            if (writes_codes) y[half] = at_most(splat(UINT8_MAX), y[half]);
        }
        store_results(writes_codes, t.vectors, result, pixel * pitch + t.filter, y, count);
    }
}

/* Each call has its own constants, so that the usual loops are compiled without branches. */
INLINE void requantize_as(int writes_codes, int64_t count, const Window *w, const Requantization *how, char *result, const Totals t) {
    const int adds = how->addend_codes || how->epilogue.addend_before;
    if (how->epilogue.activation) {
        if (adds) scale_sums(1, writes_codes, 1, count, w, how, result, t);
        else scale_sums(1, writes_codes, 0, count, w, how, result, t);
        activate(count, w, &how->epilogue, t);
        store_activated(writes_codes, count, w, how, result, t);
    } else if (adds) scale_sums(0, writes_codes, 1, count, w, how, result, t);
    else scale_sums(0, writes_codes, 0, count, w, how, result, t);
}

/* It may overwrite the sums. */
INLINE void requantize(const Window *w, const Requantization *how, char *result, const Totals t) {
    const int64_t left = (t.stop ?: w->filters) - t.filter, whole = t.vectors * LANES;
    if (left < whole) requantize_as(how->writes_codes, left, w, how, result, t);
    else if (how->writes_codes) requantize_as(1, whole, w, how, result, t);
    else requantize_as(0, whole, w, how, result, t);
}
