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

/* Each list runs on a thread of its own. */
KERNEL run_side_by_side(const Call *const *lists, int count) {
    int status = 0;
#pragma omp parallel for num_threads(count) reduction(max : status)
    for (int index = 0; index < count; index++) status = larger(status, run_calls(lists[index]));
    return status;
}
