/* Sharing jobs among threads. Each starts on its own part, which keeps its data in its own cache, and then
 * helps the others: on a shared machine, cores seldom run equally fast. */
#pragma once

#include "vector.h"

/* Work is counted in vector operations. Less than this does not pay for waking a thread and moving its data. */
#define WORK_A_THREAD 8192
#define WORK_TO_MOVE 16 /* A vector, from one tensor to another. */

typedef struct {
    int64_t next, stop;
} __attribute__((aligned(128))) Queue;

/* Calls `function(..., job, thread)` for each job, on as many of the team as `work` pays for. The others come and
 * leave at once, since libgomp would end the threads that a smaller team left out. */
#define RUN_JOBS(count, work, team, function, ...)                                                        \
    do {                                                                                                  \
        const int everyone = (team), threads = smaller(smaller(count, everyone), (work) / WORK_A_THREAD); \
        if (threads <= 1) {                                                                               \
            for (int64_t job = 0, stop = (count); job < stop; job++) function(__VA_ARGS__, job, 0);       \
            break;                                                                                        \
        }                                                                                                 \
        Queue queues[threads];                                                                            \
        for (int owner = 0; owner < threads; owner++) {                                                   \
            queues[owner] = (Queue){share(count, threads, owner), share(count, threads, owner + 1)};      \
        }                                                                                                 \
        _Pragma("omp parallel num_threads(everyone)")                                                     \
        for (int thread = omp_get_thread_num(), turn = 0; thread < threads && turn < threads; turn++) {   \
            Queue *queue = queues + (thread + turn) % threads;                                            \
            for (int64_t job; (job = take(queue)) < queue->stop;) function(__VA_ARGS__, job, thread);     \
        }                                                                                                 \
    } while (0)

/* A multiple of the threads where the items allow it. Then each thread gets the part that it had in the step before. */
INLINE int64_t even_jobs(int64_t items, int64_t most_a_job, int64_t threads) {
    return smaller(divided_up(items, most_a_job * threads) * threads, items);
}

INLINE int64_t take(Queue *queue) {
    const int64_t next = __atomic_load_n(&queue->next, __ATOMIC_RELAXED);
    return next < queue->stop ? __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED) : next;
}

INLINE int64_t work_to_move(int64_t values) { return values / LANES * WORK_TO_MOVE; }
