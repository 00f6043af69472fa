/* Weights from [filter][channel][tap] to [panel][point][channel][filter], padded with zeros. */

#include <float.h>

#include "jobs.h"
#include "product.h"

typedef struct {
    int64_t filters, channels, padded_channels, taps, points;
} Sizes;

typedef struct {
    float *packed;
    const float *weights;
    const float *evaluation; /* [point][tap]. If it is null, the points are the taps. */
} Buffers;

INLINE float normal(float x) { return __builtin_fabsf(x) < FLT_MIN ? 0 : x; }

/* `to` gets one tap of one channel, from each of the panel's filters. */
INLINE void take_tap(const Sizes *s, const float *weights, int64_t panel, int64_t channel, int64_t tap, float *to) {
    const int64_t depth = s->channels * s->taps, count = channel < s->channels ? s->filters - panel * PANEL : 0;
    const float *from = weights + panel * PANEL * depth + channel * s->taps + tap;
    UNROLLED for (int filter = 0; filter < PANEL; filter++) to[filter] = filter < count ? normal(from[filter * depth]) : 0;
}

static void pack_panel(const Sizes *s, const Buffers *b, int64_t panel, int thread) {
    const int64_t plane = s->padded_channels * PANEL;
    float taps[b->evaluation ? s->taps : 1][PANEL];
    for (int64_t channel = 0; channel < s->padded_channels; channel++) {
        float *to = b->packed + panel * s->points * plane + channel * PANEL;
        for (int64_t tap = 0; tap < s->taps; tap++) take_tap(s, b->weights, panel, channel, tap, b->evaluation ? taps[tap] : to + tap * plane);
        for (int64_t point = 0; b->evaluation && point < s->points; point++) {
            Sums sums;
            clear(1, sums);
            for (int64_t tap = 0; tap < s->taps; tap++) accumulate(1, sums, b->evaluation + point * s->taps + tap, 0, taps[tap]);
            store(to + point * plane, sums[0][0]), store(to + point * plane + LANES, sums[0][1]);
        }
    }
}

KERNEL pack_panels(const Sizes *s, const Buffers *b, int threads) {
    RUN_JOBS(divided_up(s->filters, PANEL), threads, pack_panel, s, b);
    return 0;
}
