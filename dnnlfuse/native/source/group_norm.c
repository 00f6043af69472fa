/* Normalising each group of an image's channels, with the channels last.
 *
 * Each part of the pixels gives every channel's mean and the squares about it, which then combine without loss.
 */

#include "epilogue.h"
#include "jobs.h"
#include "line.h"

STRUCT(GroupNormArguments,
    int64_t batch, pixels, channels, groups, part_pixels, threads;
    float *result, *scratch; /* For each image, [part][mean or squares][channel]; then [image][mean or factor][channel]. */
    const float *x, *gamma;
    float epsilon;
    Epilogue epilogue; /* Its bias is beta. */
);

typedef struct {
    int64_t image, pixel, pixels;
} Part;

INLINE Part part_at(const GroupNormArguments *a, int64_t parts, int64_t job) {
    const int64_t image = job / parts, first = job % parts * a->part_pixels;
    return (Part){image, image * a->pixels + first, smaller(a->part_pixels, a->pixels - first)};
}

static void measure(const GroupNormArguments *a, int64_t parts, int64_t job, int thread) {
    const Part part = part_at(a, parts, job);
    const int64_t channels = a->channels;
    EACH_VECTOR(channels) {
        const float *x = a->x + part.pixel * channels + at;
        vec mean = splat(0), squares = splat(0);
        for (int64_t pixel = 0; pixel < part.pixels; pixel++) mean += load_some(x + pixel * channels, left);
        mean /= (float)part.pixels;
        for (int64_t pixel = 0; pixel < part.pixels; pixel++) {
            const vec deviation = load_some(x + pixel * channels, left) - mean;
            squares += deviation * deviation;
        }
        store_some(a->scratch + 2 * job * channels + at, mean, left);
        store_some(a->scratch + (2 * job + 1) * channels + at, squares, left);
    }
}

static void combine(const GroupNormArguments *a, int64_t parts, int64_t job, int thread) {
    const int64_t channels = a->channels, width = channels / a->groups, image = job / a->groups, first = job % a->groups * width;
    double mean = 0, variance = 0;
    for (int squares = 0; squares < 2; squares++) {
        double total = 0;
        for (int64_t part = 0; part < parts; part++) {
            const float *own = a->scratch + 2 * (image * parts + part) * channels;
            const double pixels = smaller(a->part_pixels, a->pixels - part * a->part_pixels);
            for (int64_t c = first; c < first + width; c++) total += squares ? own[channels + c] + pixels * (own[c] - mean) * (own[c] - mean) : pixels * own[c];
        }
        *(squares ? &variance : &mean) = total / (a->pixels * width);
    }
    float *found = a->scratch + 2 * (a->batch * parts + image) * channels;
    const double scale = 1 / __builtin_sqrt(variance + a->epsilon);
    for (int64_t c = first; c < first + width; c++) found[c] = mean, found[channels + c] = scale * a->gamma[c];
}

static void normalise(const GroupNormArguments *a, int64_t parts, int64_t job, int thread) {
    const Part part = part_at(a, parts, job);
    const int64_t channels = a->channels;
    const Epilogue e = a->epilogue;
    const Bounds bounds = *own_bounds(&e);
    const float *found = a->scratch + 2 * (a->batch * parts + part.image) * channels, *x = a->x;
    float *result = a->result;
    for (int64_t start = part.pixel * channels; start < (part.pixel + part.pixels) * channels; start += channels) {
        EACH_VECTOR(channels) {
            vec y = (load_some(x + start + at, left) - load_some(found + at, left)) * load_some(found + channels + at, left) + load(e.bias + at);
            if (e.addend_before) y += load_some(e.addend_before + start + at, left);
            store_some(result + start + at, clamped(y, splat(bounds.low), splat(bounds.high)), left);
        }
    }
    if (e.activation) e.activation(&e, &(Block){result + part.pixel * channels, channels, part.pixel, part.pixels, 0, channels, channels});
}

static int group_norm(const GroupNormArguments *a) {
    const int64_t parts = divided_up(a->pixels, a->part_pixels), work = a->batch * a->pixels * work_to_move(a->channels + LANES);
    RUN_JOBS(a->batch * parts, work, a->threads, measure, a, parts);
    RUN_JOBS(a->batch * a->groups, 4 * a->batch * parts * a->channels, a->threads, combine, a, parts);
    RUN_JOBS(a->batch * parts, work, a->threads, normalise, a, parts);
    return 0;
}

MICROKERNEL(group_norm, GroupNormArguments, .channels = LANES);
