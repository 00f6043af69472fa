/* The activations that our kernels carry. Each has the name of an algorithm in the eltwise table, and is within
 * a few millionths of max(1, |result|). */

#include "curves.h"
#include "epilogue.h"

typedef vec Function(vec x, float alpha, float beta);

INLINE vec activated(Function function, const Epilogue *e, vec x, int is_bare) {
    x = function(x, e->alpha, e->beta);
    return is_bare ? x : clamped(x, splat(e->bounds.low), splat(e->bounds.high)) * e->gain + e->offset;
}

/* `at` is the element's offset in an addend, and `count` how many channels remain from `channel` on. */
INLINE vec activated_at(Function function, const Epilogue *e, vec x, int64_t channel, int64_t at, int64_t count) {
    if (e->slopes) x = at_least(splat(0), x) + load(e->slopes + channel) * at_most(splat(0), x);
    x = activated(function, e, x, 0);
    if (!e->addend_after) return x;
    return e->multiplies ? x * load_some(e->addend_after + at, count) : x + load_some(e->addend_after + at, count);
}

/* The usual case, in which a value's place does not matter. */
INLINE void apply_anywhere(Function function, const Epilogue *e, Block block, int is_bare) {
    /* Short rows would each wait for the store of the one before. */
    if (block.pitch == block.count) block.count *= block.pixels, block.pixels = 1;
    for (int64_t pixel = 0; pixel < block.pixels; pixel++) {
        float *to = block.values + pixel * block.pitch;
        int64_t left = block.count;
        _Pragma("GCC unroll 2") for (; left >= LANES; to += LANES, left -= LANES) store(to, activated(function, e, load(to), is_bare));
        if (left) store_first(to, activated(function, e, load_first(to, left), is_bare), left);
    }
}

/* It takes copies, which no store can change. */
INLINE void apply(Function function, const Epilogue e, Block block) {
    if (!e.slopes && !e.addend_after) {
        const int is_bare = e.bounds.low == UNBOUNDED.low && e.bounds.high == UNBOUNDED.high && e.gain == 1 && !e.offset;
        return is_bare ? apply_anywhere(function, &e, block, 1) : apply_anywhere(function, &e, block, 0);
    }
    for (int64_t pixel = 0; pixel < block.pixels; pixel++) {
        float *to = block.values + pixel * block.pitch;
        const int64_t start = (block.pixel + pixel) * block.channels;
        int64_t channel = block.channel, left = block.count;
        for (; left >= LANES; to += LANES, channel += LANES, left -= LANES) {
            store(to, activated_at(function, &e, load(to), channel, start + channel, LANES));
        }
        if (left) store_some(to, activated_at(function, &e, load_some(to, left), channel, start + channel, left), left);
    }
}

/* Starts the definition of a `Function`, and enters it in the table of microkernels. */
#define ACTIVATION(name)                                                                                        \
    INLINE vec name##_of(vec x, float alpha, float beta);                                                       \
    static void apply_##name(const Epilogue *epilogue, const Block *block) { apply(name##_of, *epilogue, *block); } \
    ENTER(activation_##name, .function = apply_##name);                                                         \
    INLINE vec name##_of(vec x, float alpha, float beta)

ACTIVATION(identity) { return x; }

ACTIVATION(logistic) { return logistic(x); }

ACTIVATION(swish) { return x / one_plus_power(x * (-alpha * LOG2_E)); }

ACTIVATION(hardsigmoid) { return hard_sigmoid(x, alpha, beta); }

ACTIVATION(tanh) { return hyperbolic_tangent(x); }

ACTIVATION(hardswish) { return x * hard_sigmoid(x, alpha, beta); }

ACTIVATION(gelu_tanh) { return x / one_plus_power(x * (-1.5957691216f * LOG2_E - 0.0713548163f * LOG2_E * x * x)); }

/* The normal distribution is a minimax fit, good to 2e-7, and is taken to be 0 and 1 beyond 5.4. */
ACTIVATION(gelu_erf) {
    x = at_least(splat(-5.4f), x);
    const vec z = at_most(splat(5.4f), x), s = z * z;
    vec above = 0.398942245f + s * (0.0333721209f + s * (4.65084332e-3f + s * (1.64320441e-4f + s * (6.35999736e-6f + s * 2.33867331e-8f))));
    vec below = 1 + s * (0.250317591f + s * (0.0283786226f + s * (1.85897443e-3f + s * (7.23997101e-5f + s * 1.21658928e-6f))));
    return x * (0.5f + z * above / below);
}
