/* Weights from [filter][channel][tap] to [panel][point][channel][filter], padded with zeros. */

#include <float.h>

#include "jobs.h"
#include "product.h"

STRUCT(PackArguments,
    int64_t filters, channels, padded_channels, taps, points, threads;
    int64_t strides[3]; /* Of the weights, along the filters, the channels and the taps. */
    float *packed;
    const float *weights;
    const float *evaluation; /* [point][tap]. If it is null, the points are the taps. */
);

INLINE float normal(float x) { return __builtin_fabsf(x) < FLT_MIN ? 0 : x; }

/* `to` gets one tap of one channel, from each of the panel's filters. */
INLINE void take_tap(const PackArguments *a, const float *weights, int64_t panel, int64_t channel, int64_t tap, float *to) {
    const int64_t stride = a->strides[0], count = channel < a->channels ? a->filters - panel * PANEL : 0;
    const float *from = weights + panel * PANEL * stride + channel * a->strides[1] + tap * a->strides[2];
    UNROLLED for (int filter = 0; filter < PANEL; filter++) to[filter] = filter < count ? normal(from[filter * stride]) : 0;
}

static void pack_panel(const PackArguments *a, int64_t panel, int thread) {
    const int64_t plane = a->padded_channels * PANEL;
    float taps[a->evaluation ? a->taps : 1][PANEL];
    for (int64_t channel = 0; channel < a->padded_channels; channel++) {
        float *to = a->packed + panel * a->points * plane + channel * PANEL;
        for (int64_t tap = 0; tap < a->taps; tap++) take_tap(a, a->weights, panel, channel, tap, a->evaluation ? taps[tap] : to + tap * plane);
        for (int64_t point = 0; a->evaluation && point < a->points; point++) {
            Sums sums;
            clear(1, sums);
            for (int64_t tap = 0; tap < a->taps; tap++) accumulate(1, sums, a->evaluation + point * a->taps + tap, 0, taps[tap]);
            store(to + point * plane, sums[0][0]), store(to + point * plane + LANES, sums[0][1]);
        }
    }
}

static int pack_panels(const PackArguments *a) {
    RUN_JOBS(divided_up(a->filters, PANEL), a->filters * a->channels * a->points, a->threads, pack_panel, a);
    return 0;
}

MICROKERNEL(pack_panels, PackArguments, .panel = PANEL);
