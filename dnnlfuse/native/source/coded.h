/* Products with weights that stay in 4 or 8 bits, and are multiplied in float.
 *
 * A panel is a row of blocks. A block holds a scale for each of the panel's filters, then a zero point in a byte
 * for each, and then words of 32 bits: one for each filter, with the codes of its next few inputs from the lowest
 * bits on.
 */
#pragma once

#include "panel.h"

/* Without `bits`, the weights are panels of floats. */
STRUCT(Coding, int64_t bits, block_length, block_bytes, panel_bytes;);

/* With more rows, it pays to expand the weights first. */
#define MOST_STREAMED_ROWS 2
#define STREAMED_DEPTH 2048

/* Writes a panel's weights as floats, from depth `start` up to `stop`, which is rounded up to a whole word. */
void expand_panel(const Coding *coding, const char *panel, int64_t start, int64_t stop, float *to);

/* A part of one row, ready for `multiply_coded`. */
typedef struct {
    int64_t start, stop;
    float inputs[STREAMED_DEPTH + LANES];
    float sums[STREAMED_DEPTH / 4 + 1]; /* Of the inputs of each block. */
} Streamed;

/* `x` holds the part alone, which starts at a whole word. */
void stream_row(const Coding *coding, const float *x, int64_t start, int64_t stop, Streamed *to);

/* Adds that part's products with a panel to `sums`. */
void multiply_coded(const Coding *coding, const Streamed *row, const char *panel, vec sums[2]);
