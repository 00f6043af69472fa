/* How Winograd's method divides its work. */
#pragma once

#include "export.h"

STRUCT(Tiling,
    int64_t tile; /* The side of a tile of results: 2, 3 or 4. */
    int64_t tile_blocks, panel_ranges;
    int64_t input_plane, product_plane; /* Floats from one point of a transformed tile to the next. */
);
