/* A few layers and poolings in a row, on a band of lines at a time. What passes between them stays in the thread's cache.
 *
 * A kernel is given an address at which the band's lines lie where it would look for them in the whole tensor.
 */

#include "blocks.h"
#include "jobs.h"
#include "layers.h"
#include "layers_int8.h"

#define MOST_STAGES 8

/* It is the one of these that has a window. */
STRUCT(Stage,
    int64_t size;  /* Of an element of its result. */
    int64_t bytes; /* Of its band. The last has one only if the result is to have a plane for each channel. */
    DirectArguments direct;
    PlanarArguments planar;
    DepthwiseArguments depthwise;
    PoolingArguments pooling;
    EncodeArguments encode;
    DirectInt8Arguments direct_int8;
    DepthwiseInt8Arguments depthwise_int8;
);

STRUCT(BandArguments,
    int64_t count, band_lines, strips; /* The last stage's lines in a band, and the jobs of an image. */
    int64_t scratch_bytes, threads;
    char *result, *scratch;
    Stage stages[8];
);

/* A stage's band holds the lines from `held` up to `done`. Those up to `wanted` are to follow. */
typedef struct {
    char *data;
    int64_t held, done, wanted;
} Band;

INLINE const Window *window_of(const Stage *s) {
    const Window *all[] = {
        &s->direct.window, &s->planar.window, &s->depthwise.window, &s->pooling.window, &s->encode.window, &s->direct_int8.window, &s->depthwise_int8.window,
    }, **found = all;
    while (!(*found)->batch) found++;
    return *found;
}

#define WITH_ADDRESSES(Arguments, given, call)            \
    do {                                                  \
        Arguments a = given;                              \
        a.x = x ? (const void *)x : a.x, a.result = (void *)result; \
        call;                                             \
    } while (0)

/* The first stage has its own input. */
static void compute(const Stage *s, const char *x, char *result, int64_t first, int64_t stop, int thread) {
    if (s->direct.window.batch) WITH_ADDRESSES(DirectArguments, s->direct, direct_lines(&a, first, stop, thread));
    else if (s->planar.window.batch) WITH_ADDRESSES(PlanarArguments, s->planar, planar_lines(&a, first, stop, thread));
    else if (s->depthwise.window.batch) WITH_ADDRESSES(DepthwiseArguments, s->depthwise, depthwise_lines(&a, first, stop));
    else if (s->encode.window.batch) WITH_ADDRESSES(EncodeArguments, s->encode, encode_lines(&a, first, stop));
    else if (s->direct_int8.window.batch) WITH_ADDRESSES(DirectInt8Arguments, s->direct_int8, direct_int8_lines(&a, first, stop, thread));
    else if (s->depthwise_int8.window.batch) WITH_ADDRESSES(DepthwiseInt8Arguments, s->depthwise_int8, depthwise_int8_lines(&a, first, stop, thread));
    else WITH_ADDRESSES(PoolingArguments, s->pooling, pooling_lines(&a, first, stop));
}

/* Makes room in `source` for the lines that a window needs to complete `band`. Those that it has move to the start. */
static void request(const Window *w, const Band *band, Band *source, int64_t size) {
    if (band->wanted == band->done) return;
    const int64_t top = smaller(larger(band->done * w->stride_y - w->top, 0), w->height), line = w->width * w->pitch * size;
    const int64_t bottom = (band->wanted - 1) * w->stride_y - w->top + (w->kernel_height - 1) * w->dilation_y + 1;
    if (source->done > top) memmove(source->data, source->data + (top - source->held) * line, (source->done - top) * line);
    source->held = top, source->done = larger(source->done, top), source->wanted = larger(smaller(bottom, w->height), source->done);
}

static void store_planes(const Window *w, const Band *band, float *image) {
    const int64_t pixels = (band->done - band->held) * w->out_width;
    const Place planes = {(char *)(image + band->held * w->out_width), 1, w->out_height * w->out_width, FLOATS};
    copy_in_tiles(planes, (Place){band->data, w->out_pitch, 1, FLOATS}, pixels, w->out_pitch);
}

static void run_job(const BandArguments *a, int64_t job, int thread) {
    const int last = a->count - 1;
    const Window *end = window_of(a->stages + last);
    const int64_t image = job / a->strips, stop = share(end->out_height, a->strips, job % a->strips + 1);
    Band bands[MOST_STAGES] = {{a->scratch + thread * a->scratch_bytes}};
    for (int at = 0; at < last; at++) bands[at + 1].data = bands[at].data + a->stages[at].bytes;
    for (int64_t line = share(end->out_height, a->strips, job % a->strips); line < stop; line = bands[last].done) {
        bands[last].held = bands[last].done = line;
        bands[last].wanted = line + divided_up(stop - line, divided_up(stop - line, a->band_lines));
        for (int at = last; at; at--) request(window_of(a->stages + at), bands + at, bands + at - 1, a->stages[at - 1].size);
        const char *x = NULL;
        for (int at = 0; at <= last; at++) {
            const Window *w = window_of(a->stages + at);
            const int64_t start = image * w->out_height;
            char *result = a->stages[at].bytes ? bands[at].data - (start + bands[at].held) * w->out_width * w->out_pitch * a->stages[at].size : a->result;
            compute(a->stages + at, x, result, start + bands[at].done, start + bands[at].wanted, thread);
            bands[at].done = bands[at].wanted, x = result;
        }
        if (a->stages[last].bytes) store_planes(end, bands + last, (float *)a->result + image * end->out_pitch * end->out_height * end->out_width);
    }
}

static int bands(const BandArguments *a) {
    const Window *first = window_of(a->stages);
    RUN_JOBS(first->batch * a->strips, a->count * work_of(first, 2), a->threads, run_job, a);
    return 0;
}

MICROKERNEL(bands, BandArguments, .taps = MOST_STAGES);
