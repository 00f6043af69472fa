/* The table of this build's microkernels. */

#include <stddef.h>

#include "export.h"

extern const Microkernel *__start_microkernels[], *__stop_microkernels[];

/* Null after the last. */
EXPORT const Microkernel *microkernel_at(int index) {
    return index < __stop_microkernels - __start_microkernels ? __start_microkernels[index] : NULL;
}
