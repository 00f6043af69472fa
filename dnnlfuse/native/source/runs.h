/* How the weights of an int8 product are packed.
 *
 * Without VNNI, a multiplication gives sums of two products in 16 bits, and widening them costs a second one. So
 * we widen only after a *run* of steps. Counted from the middle code, inputs are at most 128 in size, so a run
 * cannot overflow, whatever the input, while the sizes of its weights add up to 255 at most.
 *
 * Where runs would be too short to repay their cost, a panel has none, and widens at each step. With VNNI, no panel
 * has any.
 */
#pragma once

#include "codes.h"
#include "product.h"

#define STEP 4 /* How many inputs one step takes. */
#define MIDDLE 128

/* Packed weights start with one of these for each panel. kernels/native/direct_int8.py bounds their size. */
typedef struct {
    Pair totals;     /* Of each filter's weights. */
    int64_t lengths; /* Where a byte for each run gives its steps, until a 0. */
    int64_t weights; /* Where each step's weights are. A run has what its sums start from before them. */
} Panel;

/* A panel that is half empty has no runs, and only one vector for each step. */
INLINE int vectors_in(int64_t panel, int64_t filters) { return filters - panel * PANEL > LANES ? 2 : 1; }
