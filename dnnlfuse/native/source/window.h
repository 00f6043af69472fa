/* A window that slides over images whose channels lie last. */
#pragma once

#include "vector.h"

STRUCT(Window,
    int64_t batch, height, width, channels;
    int64_t pitch; /* From one pixel to the next. It exceeds the channels inside a concatenation. */
    int64_t out_height, out_width, filters, out_pitch;
    int64_t kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
);
