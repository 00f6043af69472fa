/* The activations that our kernels carry. Each has the name of an algorithm in the eltwise table, and is within
 * a few millionths of max(1, |result|). */

#include "epilogue.h"
#include "exponential.h"

typedef vec Function(vec x, float alpha, float beta);

/* `at` is the element's offset in an addend, and `count` how many channels remain from `channel` on. */
INLINE vec activated(Function function, const Epilogue *e, vec x, int64_t channel, int64_t at, int64_t count) {
    if (e->slopes) x = at_least(splat(0), x) + load(e->slopes + channel) * at_most(splat(0), x);
    x = clamped(function(x, e->alpha, e->beta), splat(e->bounds.low), splat(e->bounds.high)) * e->gain + e->offset;
    return e->addend_after ? x + load_some(e->addend_after + at, count) : x;
}

/* It takes copies, which no store can change. */
INLINE void apply(Function function, const Epilogue e, Block block) {
    /* Short rows would each wait for the store of the one before. */
    if (block.pitch == block.count && !e.slopes && !e.addend_after) block.count *= block.pixels, block.pixels = 1;
    for (int64_t pixel = 0; pixel < block.pixels; pixel++) {
        float *to = block.values + pixel * block.pitch;
        const int64_t start = (block.pixel + pixel) * block.channels;
        int64_t channel = block.channel, left = block.count;
        for (; left >= LANES; to += LANES, channel += LANES, left -= LANES) {
            store(to, activated(function, &e, load(to), channel, start + channel, LANES));
        }
        if (left) store_some(to, activated(function, &e, load_some(to, left), channel, start + channel, left), left);
    }
}

/* Starts the definition of a `Function`, and enters it in the table of microkernels. */
#define ACTIVATION(name)                                                                                        \
    INLINE vec name##_of(vec x, float alpha, float beta);                                                       \
    static void apply_##name(const Epilogue *epilogue, const Block *block) { apply(name##_of, *epilogue, *block); } \
    ENTER(activation_##name, .function = apply_##name);                                                         \
    INLINE vec name##_of(vec x, float alpha, float beta)

ACTIVATION(identity) { return x; }

ACTIVATION(logistic) { return 1 / (1 + exponential(-x)); }

ACTIVATION(swish) { return x / (1 + exponential(-alpha * x)); }

ACTIVATION(hardsigmoid) { return at_most(splat(1), at_least(splat(0), alpha * x + beta)); }

/* Near 0 the exponential would cancel, so there it is Taylor's series. */
ACTIVATION(tanh) {
    const vec s = x * x, series = x + x * s * (-1 / 3.f + s * (2 / 15.f + s * (-17 / 315.f + s * (62 / 2835.f))));
    return chosen(s < 0.09f, series, 1 - 2 / (1 + exponential(2 * x)));
}

ACTIVATION(hardswish) { return x * at_most(splat(1), at_least(splat(0), alpha * x + beta)); }

ACTIVATION(gelu_tanh) { return x / (1 + exponential(x * (-1.5957691216f - 0.0713548163f * x * x))); }

/* The normal distribution is a minimax fit, good to 2e-7, and is taken to be 0 and 1 beyond 5.4. */
ACTIVATION(gelu_erf) {
    x = at_least(splat(-5.4f), x);
    const vec z = at_most(splat(5.4f), x), s = z * z;
    vec above = 0.398942245f + s * (0.0333721209f + s * (4.65084332e-3f + s * (1.64320441e-4f + s * (6.35999736e-6f + s * 2.33867331e-8f))));
    vec below = 1 + s * (0.250317591f + s * (0.0283786226f + s * (1.85897443e-3f + s * (7.23997101e-5f + s * 1.21658928e-6f))));
    return x * (0.5f + z * above / below);
}
