/* Making a plan's calls one after another, without going back to Python between them. */

#include "vector.h"

/* Our kernels and dnnl_primitive_execute both have this form, and return 0 for success. */
typedef struct {
    int (*function)(void *, void *, int, void *);
    void *first, *second;
    intptr_t count;
    void *last;
} Call;

/* The list ends with a null function. */
KERNEL run_calls(const Call *call) {
    int status = 0;
    for (; call->function && !status; call++) status = call->function(call->first, call->second, call->count, call->last);
    return status;
}
