/* The curves that both activations and recurrent cells take. */
#pragma once

#include "exponential.h"

/* 1 + 2^t, with no denormal on the way. */
INLINE vec one_plus_power(vec t) { return 1 + power_of_two(at_least(splat(-64), t)); }

INLINE vec logistic(vec x) { return 1 / one_plus_power(x * -LOG2_E); }

/* Near 0 the exponential would cancel, so there it is Taylor's series. */
INLINE vec hyperbolic_tangent(vec x) {
    const vec s = x * x, series = x + x * s * (-1 / 3.f + s * (2 / 15.f + s * (-17 / 315.f + s * (62 / 2835.f))));
    return chosen(s < 0.09f, series, 1 - 2 / one_plus_power(x * (2 * LOG2_E)));
}
