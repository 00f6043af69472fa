#include "finish.h"

INLINE void activate_with(
    int curve, Finish how, float *result, int64_t pitch, int64_t pixel, int64_t pixels, int64_t channels, int64_t first, int64_t count
) {
    const Activation activation = *how.activation; /* A copy, which no store can change. */
    how.activation = &activation;
    for (int64_t stop = pixel + pixels; pixel < stop; pixel++) {
        float *at = result + pixel * pitch;
        int64_t channel = first, left = count;
        for (; left >= LANES; channel += LANES, left -= LANES) {
            store(at + channel, activated(curve, &how, load(at + channel), channel, pixel * channels + channel, LANES));
        }
        if (left) {
            store_some(at + channel, activated(curve, &how, load_some(at + channel, left), channel, pixel * channels + channel, left), left);
        }
    }
}

void activate(
    const Finish *how, float *result, int64_t pitch, int64_t pixel, int64_t pixels, int64_t channels, int64_t first, int64_t count
) {
    switch ((int)how->activation->curve) {
#define CASE(curve) case curve: return activate_with(curve, *how, result, pitch, pixel, pixels, channels, first, count)
        CASE(NO_CURVE); CASE(LOGISTIC); CASE(SWISH); CASE(HARD_SWISH); CASE(GELU_ERF); CASE(GELU_TANH);
    }
}
