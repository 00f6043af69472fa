/* A block of rows times one or two panels of weights, over one part of the depth. */
#pragma once

#include "epilogue.h"
#include "product.h"

/* A part's rows stay in the second-level cache, and its weights in the first. */
#define MOST_DEPTH (256 / MOST_PANELS_AT_ONCE)
#define ROW (MOST_DEPTH + 16)

typedef struct {
    const float *inputs, *weights, *bias;
    const float *earlier; /* What the sums start from besides the bias, if anything. */
    float *result;
    int64_t rows, depth, filters, input_pitch, earlier_pitch, pitch;
    int64_t second; /* How far the second panel's weights lie after the first's. */
    const int32_t *places; /* Unless it is null, there is one row, and only its `depth` inputs at these places count. */
    const Bounds *bounds;
} Part;

static const float NO_BIAS[2 * PANEL];

/* How much of the depth each part takes, so that all are about equal. */
INLINE int64_t part_depth(int64_t depth) { return divided_up(divided_up(depth, divided_up(depth, MOST_DEPTH)), LANES) * LANES; }

/* Meanwhile `next_weights` are fetched, unless that is null. If it is not, `input_pitch` must be ROW. */
void multiply_part(const Part *part, const float *next_weights);
