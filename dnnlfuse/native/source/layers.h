/* The float kernels that bands.c can run on a few lines at a time. */
#pragma once

#include "coded.h"
#include "rows.h"
#include "storage.h"

STRUCT(DirectArguments,
    Window window; /* Its channels and filters are one group's. */
    Jobs jobs;
    int64_t groups, threads;
    int64_t channel_step; /* It is 1, unless the layer is pointwise. */
    float *result, *scratch;
    const float *x, *weights;
    const float *gates; /* [image][channel]. Unless it is null, they multiply a pointwise layer's input. */
    Coding coding;
    int64_t may_skip_zeros; /* Only if all weights are finite. */
    Epilogue epilogue;
);

STRUCT(PlanarArguments,
    Window window;
    int64_t threads;
    int64_t reach; /* How many inputs of a line a whole span reads. */
    float *result, *scratch;
    const float *x, *weights;
    Epilogue epilogue;
);

STRUCT(DepthwiseArguments,
    Window window; /* Each channel may have several filters. */
    int64_t threads;
    float *result;
    const float *x, *weights; /* Weights are [vector of filters][tap][lane]. */
    Epilogue epilogue;
);

STRUCT(PoolingArguments,
    Window window;
    int64_t takes_largest, divides, threads;
    int64_t keeps_codes; /* Only the largest of unsigned ones, where each window is dense and meets the data. */
    /* How much of the padding counts towards the divisor. */
    int64_t counted_top, counted_left, counted_bottom, counted_right;
    char *result;
    const char *x;
    Storage source, target;
    float gain, offset;           /* From the result to what is stored. */
    const float *gains, *offsets; /* Null, or for a mean: what each channel has in their place. */
);

/* Each computes lines of the result, which are counted through the whole batch, on the calling thread. */
void direct_lines(const DirectArguments *a, int64_t first, int64_t stop, int thread);
void planar_lines(const PlanarArguments *a, int64_t first, int64_t stop, int thread);
void depthwise_lines(const DepthwiseArguments *a, int64_t first, int64_t stop);
void pooling_lines(const PoolingArguments *a, int64_t first, int64_t stop);
