/* Indices that a call brings, and which may lie outside their table. */
#pragma once

#include "vector.h"

#define OUTSIDE 1000 /* The status of a kernel that has met one. No status of oneDNN's is so large. */

enum { RAISES, CLIPS, WRAPS };

STRUCT(Indices,
    const int64_t *data;
    int64_t count, limit, mode;
    const char *reader; /* The node, as an error names it. */
);

/* Otherwise the calling thread keeps the first that is not, for `last_outside`. */
int are_inside(const Indices *indices);

INLINE int64_t position(const Indices *indices, int64_t at) {
    int64_t index = indices->data[at];
    if ((uint64_t)index < (uint64_t)indices->limit) return index;
    if (indices->mode == CLIPS) return index < 0 ? 0 : indices->limit - 1;
    index %= indices->limit;
    return index < 0 ? index + indices->limit : index;
}
