/* Nothing but multiplications, to measure how many one core can do. */

#include "product.h"

STRUCT(PeakArguments, int64_t steps;);

/* Each step multiplies one tile. */
static int multiply_in_registers(const PeakArguments *a) {
    const int64_t steps = a->steps;
    static const float ZEROS[PANEL];
    Sums sums;
    clear(MOST_ROWS, sums);
    for (int64_t step = 0; step < steps; step++) {
        const float *opaque = ZEROS;
        __asm__("" : "+r"(opaque) : "r"(step));
        accumulate(MOST_ROWS, sums, opaque, 1, opaque);
    }
    UNROLLED for (int row = 0; row < MOST_ROWS; row++) __asm__ volatile("" : : "v"(sums[row][0]), "v"(sums[row][1]));
    return 0;
}

MICROKERNEL(multiply_in_registers, PeakArguments, .rows = MOST_ROWS, .panel = PANEL);
