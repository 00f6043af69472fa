/* A convolution or fully connected layer on 8-bit codes, for AVX2 without VNNI.
 *
 * There, a multiplication gives sums of two products in 16 bits, and widening them costs a second one. So we
 * widen only after a *run* of steps. Counted from the middle code, inputs are at most 128 in size, so a run
 * cannot overflow, whatever the input, while the sizes of its weights add up to 255 at most.
 */

#include "jobs.h"
#include "requantize.h"
#include "rows.h"

#define STEP 4 /* How many inputs one step takes. */
#define MIDDLE 128
#define MOST_SIZE 255

/* Packed weights start with one of these for each panel. kernels/native/direct_int8.py bounds their size. */
typedef struct {
    Pair totals;     /* Of each filter's weights. */
    int64_t lengths; /* Where a byte for each run gives its steps, until a 0. */
    int64_t runs;    /* Where each run has what its sums start from, and then each step's weights. */
} Panel;

/* Volatile, so that it holds no register. */
static const volatile int16_t __attribute__((vector_size(32))) ONES = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

INLINE __m256i pairs_added(__m256i codes) { return _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes); }

static int run_length(const int8_t *codes, int64_t steps) {
    int16_t sizes[2 * PANEL] = {0};
    int length = 0;
    for (int overflows = 0; length < smaller(steps, UINT8_MAX); length++, codes += sizeof(Pair)) {
        for (int lane = 0; lane < 2 * PANEL; lane++) {
            sizes[lane] += __builtin_abs(codes[2 * lane]) + __builtin_abs(codes[2 * lane + 1]);
            overflows |= sizes[lane] > MOST_SIZE;
        }
        if (overflows && length) break;
    }
    return length;
}

STRUCT(PackRunsArguments,
    int64_t panels, steps;
    const int8_t *codes; /* [panel][step][filter][input] */
    char *packed;
);

static int pack_runs(const PackRunsArguments *a) {
    const int64_t panels = a->panels, steps = a->steps;
    const int8_t *codes = a->codes;
    char *packed = a->packed;
    char *next = packed + divided_up(panels * sizeof(Panel), sizeof(Pair)) * sizeof(Pair);
    for (Panel *panel = (Panel *)packed; panel < (Panel *)packed + panels; panel++) {
        uint8_t *lengths = (uint8_t *)next;
        Pair *to = (Pair *)next + divided_up(steps + 1, sizeof(Pair));
        *panel = (Panel){.lengths = next - packed, .runs = (char *)to - packed};
        for (int64_t left = steps; (*lengths = run_length(codes, left)); left -= *lengths++) {
            memcpy(to + 1, codes, *lengths * sizeof(Pair));
            for (int half = 0; half < 2; half++) {
                __m256i total = _mm256_setzero_si256();
                for (int step = 1; step <= *lengths; step++) total = _mm256_add_epi16(total, pairs_added(to[step][half]));
                to[0][half] = _mm256_mullo_epi16(total, _mm256_set1_epi16(-MIDDLE));
                panel->totals[half] = _mm256_add_epi32(panel->totals[half], _mm256_madd_epi16(total, (__m256i)ONES));
            }
            codes += *lengths * sizeof(Pair), to += *lengths + 1;
        }
        next = (char *)to;
    }
    return 0;
}

MICROKERNEL(pack_runs, PackRunsArguments, .panel = PANEL, .channels = STEP);

STRUCT(DirectInt8Arguments,
    Window window;
    Jobs jobs;
    int64_t threads;
    int64_t row_bytes; /* In the scratch memory; 0 if the image's own pixels are the rows. */
    char *result, *scratch;
    const char *x, *weights;
    Requantization requantization;
);

/* One panel's work on one job. */
typedef struct {
    const char *inputs;
    int64_t stride;
    const uint8_t *lengths;
    const Pair *weights;
    const char *ahead; /* Fetched meanwhile. */
    Pair start;        /* Of each row's totals. */
} Part;

INLINE void multiply_rows(int rows, Part *part, int64_t first, Pair *totals) {
    const int64_t stride = part->stride;
    const char *upper = part->inputs + first * stride, *lower = upper + 3 * stride, *ahead = part->ahead;
    const uint8_t *lengths = part->lengths;
    const Pair *weights = part->weights;
    const Pair *before = &part->start;
    for (int64_t length, spacing = 0; (length = *lengths++); before = totals, spacing = 1, ahead += sizeof(Pair)) {
        Pair sums[MOST_ROWS];
        UNROLLED for (int row = 0; row < rows; row++) sums[row][0] = (*weights)[0], sums[row][1] = (*weights)[1];
        __builtin_prefetch(ahead, 0, 2);
        for (weights++; length; length--, weights++, upper += STEP, lower += STEP) {
            const __m256i left = (*weights)[0], right = (*weights)[1];
            UNROLLED for (int row = 0; row < rows; row++) {
                ADD_PRODUCTS("vpmaddubsw", "vpaddw", sums[row], (row < 3 ? upper : lower) + row % 3 * stride, left, right);
            }
        }
        const __m256i ones = (__m256i)ONES;
        UNROLLED for (int row = 0; row < rows; row++) {
            UNROLLED for (int half = 0; half < 2; half++) {
                totals[row][half] = _mm256_add_epi32(before[row * spacing][half], _mm256_madd_epi16(sums[row][half], ones));
            }
        }
    }
    part->ahead = ahead;
}

__attribute__((noinline)) static void multiply(Part *part, int rows, Pair *totals) {
    const int passes = divided_up(rows, MOST_ROWS), fewest = rows / passes, longer = rows % passes;
    for (int pass = 0, first = 0, count; pass < passes; pass++, first += count) {
        count = fewest + (pass < longer);
        WITH_ROWS(count, multiply_rows, part, first, totals + first)
    }
}

static void run_job(const DirectInt8Arguments *a, int64_t job_index, int thread) {
    const Job job = job_at(&a->window, &a->jobs, divided_up(a->window.filters, PANEL), job_index);
    char *scratch = a->scratch + thread * a->jobs.scratch_rows * a->row_bytes;
    const int64_t stride = a->row_bytes ?: a->window.pitch;
    const char *inputs = a->row_bytes ? scratch : a->x + job.pixel * stride;
    if (a->row_bytes) gather(1, &a->window, a->x, (vec)_mm256_set1_epi8(a->requantization.zero_point), job, 0, depth_of(&a->window), scratch, stride);
    const __m256i from_middle = _mm256_set1_epi32(MIDDLE - a->requantization.zero_point);
    Pair totals[job.rows];
    for (int64_t index = job.first_panel; index <= job.last_panel; index++) {
        const Panel *panel = (const Panel *)a->weights + index, *next = index < job.last_panel ? panel + 1 : panel - index + job.first_panel;
        Part part = {
            inputs, stride, (const uint8_t *)a->weights + panel->lengths, (const Pair *)(a->weights + panel->runs), a->weights + next->lengths,
            {_mm256_mullo_epi32(panel->totals[0], from_middle), _mm256_mullo_epi32(panel->totals[1], from_middle)},
        };
        multiply(&part, job.rows, totals);
        requantize(&a->window, &a->requantization, a->result, totals, job.pixel, job.rows, index * PANEL);
    }
}

static int direct_int8(const DirectInt8Arguments *a) {
    RUN_JOBS(a->jobs.row_blocks * a->jobs.panel_ranges, a->threads, run_job, a);
    return 0;
}

MICROKERNEL(direct_int8, DirectInt8Arguments, .rows = MOST_ROWS, .panel = PANEL, .channels = STEP);
