/* Sharing jobs among threads. Each starts on its own part, which keeps its data in its own cache, and then
 * helps the others: on a shared machine, cores seldom run equally fast. */
#pragma once

#include "vector.h"

typedef struct {
    int64_t next, stop;
} __attribute__((aligned(128))) Queue;

/* Calls `function(..., job, thread)` for each job. */
#define RUN_JOBS(count, team, function, ...)                                                              \
    do {                                                                                                  \
        const int threads = (count) > 1 ? (team) : 1;                                                     \
        if (threads == 1) {                                                                               \
            for (int64_t job = 0, stop = (count); job < stop; job++) function(__VA_ARGS__, job, 0);       \
            break;                                                                                        \
        }                                                                                                 \
        Queue queues[threads];                                                                            \
        for (int owner = 0; owner < threads; owner++) {                                                   \
            queues[owner] = (Queue){share(count, threads, owner), share(count, threads, owner + 1)};      \
        }                                                                                                 \
        _Pragma("omp parallel num_threads(threads)")                                                      \
        for (int thread = omp_get_thread_num(), turn = 0; turn < threads; turn++) {                       \
            Queue *queue = queues + (thread + turn) % threads;                                            \
            for (int64_t job; (job = take(queue)) < queue->stop;) function(__VA_ARGS__, job, thread);     \
        }                                                                                                 \
    } while (0)

INLINE int64_t take(Queue *queue) {
    const int64_t next = __atomic_load_n(&queue->next, __ATOMIC_RELAXED);
    return next < queue->stop ? __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED) : next;
}
