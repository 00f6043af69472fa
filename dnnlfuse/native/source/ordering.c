/* Taking the best of a line in order: the top k, and boxes that no better one suppresses. */

#include "jobs.h"

/* A value and its position as one number, which is the larger the earlier it comes. Ties keep their order, and a
 * NaN comes last. */
typedef uint64_t Rank;

INLINE Rank rank_of(float value, uint32_t position) {
    uint32_t bits;
    value += 0.f; /* Both zeros tie. */
    memcpy(&bits, &value, sizeof(bits));
    return (Rank)(value != value ? 0 : bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~position;
}

INLINE int64_t position_of(Rank rank) { return (uint32_t)~rank; }

/* A heap has its least rank first. */
INLINE void sift(Rank *heap, int64_t size, int64_t at, Rank rank) {
    for (int64_t child; (child = 2 * at + 1) < size; heap[at] = heap[child], at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (rank <= heap[child]) break;
    }
    heap[at] = rank;
}

static void make_heap(Rank *heap, int64_t size) {
    for (int64_t at = size / 2 - 1; at >= 0; at--) sift(heap, size, at, heap[at]);
}

INLINE Rank take_least(Rank *heap, int64_t size) {
    const Rank least = heap[0];
    sift(heap, size - 1, 0, heap[size - 1]);
    return least;
}

STRUCT(TopArguments,
    int64_t lines, length, count, threads;
    float sign;
    float *result;
    int64_t *indices;
    const float *x;
);

static void top_of_line(const TopArguments *a, int64_t line, int thread) {
    const int64_t count = a->count;
    const float *x = a->x + line * a->length, sign = a->sign;
    Rank *heap = (Rank *)a->indices + line * count;
    for (int64_t at = 0; at < count; at++) heap[at] = rank_of(sign * x[at], at);
    make_heap(heap, count);
    float least = sign * x[position_of(heap[0])];
    for (int64_t at = count, length = a->length; at < length; at++) {
        if (sign * x[at] <= least || x[at] != x[at]) continue;
        sift(heap, count, 0, rank_of(sign * x[at], at));
        least = sign * x[position_of(heap[0])];
    }
    for (int64_t size = count; size; size--) {
        const int64_t position = position_of(take_least(heap, size));
        heap[size - 1] = position, a->result[line * count + size - 1] = x[position];
    }
}

static int top_k(const TopArguments *a) {
    RUN_JOBS(a->lines, a->lines * (2 * a->length + 64 * a->count), a->threads, top_of_line, a);
    return 0;
}

MICROKERNEL(top_k, TopArguments);

STRUCT(SuppressionArguments,
    int64_t batch, classes, count, limit, centred, threads;
    float threshold;
    int64_t *result, *found; /* Rows of (image, class, box), and how many. */
    char *scratch;           /* A rank for each box, and the five planes of the kept ones. */
    const float *boxes, *scores, *score_above;
);

enum { LOW_Y, LOW_X, HIGH_Y, HIGH_X, AREA, PLANES };

INLINE void read_box(const SuppressionArguments *a, const float *given, float *box) {
    for (int axis = 0; axis < 2; axis++) {
        const float first = given[axis], second = given[2 + axis];
        box[LOW_Y + axis] = a->centred ? first - second / 2 : first < second || first != first ? first : second;
        box[HIGH_Y + axis] = a->centred ? first + second / 2 : first > second || first != first ? first : second;
    }
    const float height = box[HIGH_Y] - box[LOW_Y], width = box[HIGH_X] - box[LOW_X];
    box[AREA] = (height < 0 ? 0 : height) * (width < 0 ? 0 : width);
}

INLINE int is_suppressed(const SuppressionArguments *a, const float *box, const float *kept, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        vec sides[2];
        for (int axis = 0; axis < 2; axis++) {
            const vec low = at_least(splat(box[LOW_Y + axis]), load_some(kept + (LOW_Y + axis) * a->limit + at, count - at));
            sides[axis] = at_least(splat(0), at_most(splat(box[HIGH_Y + axis]), load_some(kept + (HIGH_Y + axis) * a->limit + at, count - at)) - low);
        }
        vec shared = sides[0] * sides[1];
        __asm__("" : "+v"(shared)); /* Fused with the sum, it would move an overlap that equals the threshold. */
        const vec covered = box[AREA] + load_some(kept + AREA * a->limit + at, count - at) - shared;
        const integers clashes = (shared / covered > a->threshold) & (lane_numbers() < (int32_t)(count - at));
        if (any_of(clashes)) return 1;
    }
    return 0;
}

static int select_boxes(const SuppressionArguments *a) {
    Rank *heap = (Rank *)a->scratch;
    float *kept = (float *)(heap + a->count);
    int64_t *row = a->result;
    for (int64_t line = 0; line < a->batch * a->classes; line++) {
        const float *scores = a->scores + line * a->count;
        int64_t size = 0;
        for (int64_t at = 0; at < a->count; at++) {
            if (!a->score_above || scores[at] > *a->score_above) heap[size++] = ~rank_of(scores[at], at);
        }
        make_heap(heap, size);
        for (int64_t count = 0; size && count < a->limit; size--) {
            const int64_t image = line / a->classes, index = position_of(~take_least(heap, size));
            float box[PLANES];
            read_box(a, a->boxes + 4 * (image * a->count + index), box);
            if (is_suppressed(a, box, kept, count)) continue;
            for (int plane = 0; plane < PLANES; plane++) kept[plane * a->limit + count] = box[plane];
            *row++ = image, *row++ = line % a->classes, *row++ = index, count++;
        }
    }
    *a->found = (row - a->result) / 3;
    memset(row, 0, 3 * (a->batch * a->classes * a->limit - *a->found) * sizeof(int64_t));
    return 0;
}

MICROKERNEL(select_boxes, SuppressionArguments, .channels = PLANES);
