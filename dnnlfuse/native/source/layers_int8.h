/* The kernels for codes that bands.c can run on a few lines at a time. */
#pragma once

#include "requantize.h"
#include "rows.h"

/* code = x * gate * gain + offset */
STRUCT(EncodeArguments,
    Window window;
    int64_t threads;
    int64_t channel_step; /* It is 1 or 2, or 0 if both tensors have a plane for each channel. */
    uint8_t *result;
    const float *x, *gains, *offsets;
    const float *gates; /* [image][channel], or null. */
);

STRUCT(DirectInt8Arguments,
    Window window; /* Its channels and filters are one group's. */
    Jobs jobs;
    int64_t groups, threads, has_vnni;
    int64_t row_bytes;   /* In the scratch memory; 0 if the image's own pixels are the rows. */
    int64_t group_bytes; /* Of one group's weights. */
    int64_t in_planes;   /* Then the image has a plane for each of its few channels, and a job is part of a line. */
    char *result, *scratch;
    const char *x, *weights;
    Requantization requantization;
    const float *measured_scale; /* If it is not null, it and the zero point are the input's. */
    const int32_t *measured_zero_point;
);

STRUCT(DepthwiseInt8Arguments,
    Window window;
    int64_t threads, has_vnni;
    char *result;
    float *scratch; /* A ring for each thread. */
    const uint8_t *x;
    const float *weights; /* [vector of channels][tap][lane]. With VNNI, a lane holds four codes. */
    Requantization requantization;
);

/* As in layers.h. */
void encode_lines(const EncodeArguments *a, int64_t first, int64_t stop);
void direct_int8_lines(const DirectInt8Arguments *a, int64_t first, int64_t stop, int thread);
void depthwise_int8_lines(const DepthwiseInt8Arguments *a, int64_t first, int64_t stop, int thread);
