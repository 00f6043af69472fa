/* What a program's instructions compute. Those on whole numbers have `whole_` before their names. */

#include "exponential.h"
#include "program.h"

/* x, y and z are the operands. The result may take the place of one. */
#define COMBINATION(name, expression)                                                                                           \
    INLINE vec name##_vector(vec x, vec y, vec z, float alpha, float beta) { return expression; }                                   \
    static void name##_tiles(void *result, const void *xs, const void *ys, const void *zs, int64_t count, float alpha, float beta) { \
        const float *x = xs, *y = ys, *z = zs;                                                                                  \
        int64_t at = 0, left = count;                                                                                           \
        for (; left >= LANES; at += LANES, left -= LANES) store((float *)result + at, name##_vector(load(x + at), load(y + at), load(z + at), alpha, beta)); \
        if (left) store_first((float *)result + at, name##_vector(load_first(x + at, left), load_first(y + at, left), load_first(z + at, left), alpha, beta), left); \
    }                                                                                                                           \
    ENTER(combination_##name, .function = name##_tiles)

/* For operands of these types. The result takes the place of none. */
#define WHOLE(name, Result, X, Y, expression)                                                                                   \
    static void whole_##name(void *restrict result, const void *xs, const void *ys, const void *zs, int64_t count, float alpha, float beta) { \
        for (int64_t at = 0; at < count; at++) {                                                                                \
            __attribute__((unused)) const X x = ((const X *)xs)[at];                                                            \
            __attribute__((unused)) const Y y = ((const Y *)ys)[at], z = ((const Y *)zs)[at];                                   \
            ((Result *)result)[at] = expression;                                                                                \
        }                                                                                                                       \
    }                                                                                                                           \
    ENTER(combination_whole_##name, .function = whole_##name)

/* The normal distribution, to a few millionths of itself far into its tail, where the activation's is not. The fit
 * is Chebyshev's, of log(erfc(z) / t) + z^2. */
INLINE vec normal_distribution(vec x) {
    const vec z = (vec)((integers)x & INT32_MAX) * 0.70710678f, t = 1 / (1 + 0.5f * z);
    const vec high = 0.27886807f + t * (-1.13520398f + t * (1.48851587f + t * (-0.82215223f + t * 0.17087277f)));
    const vec fit = -1.26551223f + t * (1.00002368f + t * (0.37409196f + t * (0.09678418f + t * (-0.18628806f + t * high))));
    const vec tail = 0.5f * t * exponential(fit - z * z);
    return chosen(x < 0, tail, 1 - tail);
}

/* x is 2^n m, with m between the roots of 1/2 and of 2. Then log m is 2 artanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x) {
    const integers is_tiny = x < __FLT_MIN__, bits = (integers)chosen(is_tiny, x * 0x1p32f, x), n = (bits - 0x3F3504F3) >> 23;
    const vec m = (vec)(bits - (n << 23)), t = (m - 1) / (m + 1), s = t * t;
    const vec usual = __builtin_convertvector(n - (is_tiny & 32), vec) * 0.693147181f + t * (2 + s * (2 / 3.f + s * (2 / 5.f + s * (2 / 7.f + s * (2 / 9.f)))));
    return chosen((x > 0) & (x <= __FLT_MAX__), usual, chosen(x == 0, splat(-__builtin_inff()), chosen(x < 0, splat(__builtin_nanf("")), x)));
}

/* Over all of float32's range, of which `exponential` lacks both ends. */
INLINE vec whole_range_exponential(vec x) {
    const integers is_far = (x > 80) | (x < -80);
    const vec power = exponential(chosen(is_far, 0.5f * x, x));
    return chosen(is_far, power * power, power);
}

/* sin(x + quarters * pi / 2). Far from 0, three floats no longer hold enough of pi. */
INLINE vec sine(vec x, int quarters) {
    const vec turns = ROUNDED(x * 0.636619772f, _MM_FROUND_TO_NEAREST_INT);
    const vec r = x - turns * 1.57079637f - turns * -4.37113883e-8f - turns * -1.71512451e-15f, s = r * r;
    const vec odd = r + r * s * (-1 / 6.f + s * (1 / 120.f + s * (-1 / 5040.f + s * (1 / 362880.f))));
    const vec even = 1 + s * (-1 / 2.f + s * (1 / 24.f + s * (-1 / 720.f + s * (1 / 40320.f + s * (-1 / 3628800.f)))));
    const integers quadrant = (integers)INTRINSIC(cvtps_epi32)(turns) + quarters, is_far = (x > 1e5f) | (x < -1e5f);
    vec y = (vec)((integers)chosen((quadrant & 1) != 0, even, odd) ^ (((quadrant & 2) != 0) & INT32_MIN));
    for (int lane = 0; any_of(is_far) && lane < LANES; lane++) y[lane] = quarters ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    return y;
}

INLINE vec truth(integers mask) { return (vec)(mask & (integers)splat(1)); }
INLINE vec magnitude(vec x) { return (vec)((integers)x & INT32_MAX); }

COMBINATION(add, x + y);
COMBINATION(sub, x - y);
COMBINATION(mul, x * y);
COMBINATION(div, x / y);
COMBINATION(maximum, greater_of(x, y));
COMBINATION(minimum, -greater_of(-x, -y));
COMBINATION(prelu, chosen(x > 0, x, x * y));
COMBINATION(linear, beta ? x * alpha + beta : x * alpha);
COMBINATION(clip, clamped(x, splat(alpha), splat(beta)));
COMBINATION(relu, alpha ? chosen(x > 0, x, x * alpha) : at_least(splat(0), x));
COMBINATION(abs, magnitude(x));
COMBINATION(square, x * x);
COMBINATION(cube, x * x * x);
COMBINATION(sqrt, INTRINSIC(sqrt_ps)(x));
COMBINATION(reciprocal, alpha / x);
COMBINATION(exp, whole_range_exponential(x));
COMBINATION(log, logarithm(x));
COMBINATION(sin, sine(x, 0));
COMBINATION(cos, sine(x, 1));
COMBINATION(gelu_erf, x * normal_distribution(x));
COMBINATION(floor, ROUNDED(x, _MM_FROUND_TO_NEG_INF));
COMBINATION(ceil, ROUNDED(x, _MM_FROUND_TO_POS_INF));
COMBINATION(trunc, ROUNDED(x, _MM_FROUND_TO_ZERO));
COMBINATION(round_half_even, ROUNDED(x, _MM_FROUND_TO_NEAREST_INT));
COMBINATION(sign, chosen(x == x, truth(x > 0) - truth(x < 0), x));
COMBINATION(where, chosen(x != 0, y, z));

COMBINATION(equal, truth(x == y));
COMBINATION(not_equal, truth(x != y));
COMBINATION(less, truth(x < y));
COMBINATION(less_equal, truth(x <= y));
COMBINATION(greater, truth(x > y));
COMBINATION(greater_equal, truth(x >= y));
COMBINATION(logical_and, truth((x != 0) & (y != 0)));
COMBINATION(logical_or, truth((x != 0) | (y != 0)));
COMBINATION(logical_xor, truth((x != 0) ^ (y != 0)));
COMBINATION(logical_not, truth(x == 0));
COMBINATION(nonzero, truth(x != 0));
COMBINATION(isnan, truth(x != x));
COMBINATION(isinf, truth(magnitude(x) > __FLT_MAX__));
COMBINATION(isfinite, truth(magnitude(x) <= __FLT_MAX__));

/* Unsigned, so that they wrap. */
WHOLE(add, uint64_t, uint64_t, uint64_t, x + y);
WHOLE(sub, uint64_t, uint64_t, uint64_t, x - y);
WHOLE(mul, uint64_t, uint64_t, uint64_t, x * y);
WHOLE(negative, uint64_t, uint64_t, uint64_t, -x);
WHOLE(abs, uint64_t, uint64_t, uint64_t, (int64_t)x < 0 ? -x : x);
WHOLE(maximum, int64_t, int64_t, int64_t, x > y ? x : y);
WHOLE(minimum, int64_t, int64_t, int64_t, x < y ? x : y);
WHOLE(where, int64_t, float, int64_t, x != 0 ? y : z);
WHOLE(equal, float, int64_t, int64_t, x == y);
WHOLE(not_equal, float, int64_t, int64_t, x != y);
WHOLE(less, float, int64_t, int64_t, x < y);
WHOLE(less_equal, float, int64_t, int64_t, x <= y);
WHOLE(greater, float, int64_t, int64_t, x > y);
WHOLE(greater_equal, float, int64_t, int64_t, x >= y);
WHOLE(added, float, float, int64_t, x + y);
WHOLE(to_float, float, int64_t, int64_t, x);
WHOLE(from_float, int64_t, float, float, _mm_cvttss_si64(_mm_set_ss(x)));
WHOLE(to_int32, int64_t, int64_t, int64_t, (int32_t)x);
