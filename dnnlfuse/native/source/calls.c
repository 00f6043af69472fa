/* Making a plan's calls one after another, without going back to Python between them. */

#include "export.h"

/* dnnl_primitive_execute has this form. A microkernel takes the first argument alone. */
typedef int Function(void *, void *, int, void *);

STRUCT(Call,
    Function *function;
    void *first, *second;
    int64_t count;
    void *last;
);

/* The list ends with a null function. */
static int run_calls(const Call *call) {
    int status = 0;
    for (; call->function && !status; call++) status = call->function(call->first, call->second, call->count, call->last);
    return status;
}

MICROKERNEL(run_calls, Call);
