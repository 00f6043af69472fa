#include "coded.h"
#include "line.h"

#define WORD_BYTES (PANEL * sizeof(int32_t)) /* For all of a panel's filters. */
#define HEAD_BYTES (PANEL * (sizeof(float) + 1))
#define AHEAD 1024 /* Bytes. */

typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES), aligned(1)));

INLINE vec scales_of(const char *block, int half) { return load((const float *)block + half * LANES); }

INLINE vec zero_points_of(const char *block, int half) {
    __m128i bytes = {0};
    memcpy(&bytes, block + PANEL * sizeof(float) + half * LANES, LANES);
    return INTRINSIC(cvtepi32_ps)(INTRINSIC(cvtepu8_epi32)(bytes));
}

/* A code stays where it lies in its word, which spares a shift. This undoes that. The top one has moved down. */
INLINE float worth(int bits, int place) { return place == 32 / bits - 1 ? 1 : 1.f / (1u << bits * place); }

INLINE vec code_at(int bits, int place, Words words) {
    const Words code = place == 32 / bits - 1 ? words >> (32 - bits) : words & ((1u << bits) - 1) << bits * place;
    return __builtin_convertvector((integers)code, vec);
}

INLINE void expand_as(int bits, const Coding coding, const char *panel, int64_t start, int64_t stop, float *to) {
    const int places = 32 / bits;
    for (int64_t at = start, index = start / coding.block_length; at < stop; index++) {
        const char *block = panel + index * coding.block_bytes;
        const Words *words = (const Words *)(block + HEAD_BYTES + (at - index * coding.block_length) / places * WORD_BYTES);
        const vec scales[2] = {scales_of(block, 0), scales_of(block, 1)}, zeros[2] = {zero_points_of(block, 0), zero_points_of(block, 1)};
        for (const int64_t end = smaller(stop, (index + 1) * coding.block_length); at < end; at += places, words += 2, to += places * PANEL) {
            __builtin_prefetch((const char *)words + coding.panel_bytes, 0, 2);
            UNROLLED for (int half = 0; half < 2; half++) {
                const Words word = words[half];
                UNROLLED for (int place = 0; place < places; place++) {
                    store(to + place * PANEL + half * LANES, (code_at(bits, place, word) * worth(bits, place) - zeros[half]) * scales[half]);
                }
            }
        }
    }
}

void expand_panel(const Coding *coding, const char *panel, int64_t start, int64_t stop, float *to) {
    if (coding->bits == 4) expand_as(4, *coding, panel, start, stop, to);
    else expand_as(8, *coding, panel, start, stop, to);
}

void stream_row(const Coding *coding, const float *x, int64_t start, int64_t stop, Streamed *to) {
    const int64_t length = coding->block_length;
    vec worths;
    for (int lane = 0; lane < LANES; lane++) worths[lane] = coding->bits == 4 ? worth(4, lane % 8) : worth(8, lane % 4);
    to->start = start, to->stop = stop;
    EACH_VECTOR(stop - start) store(to->inputs + at, load_some(x + at, left) * worths);
    for (int64_t at = start, count = 0, end; at < stop; at = end) {
        end = smaller(stop, (at / length + 1) * length);
        to->sums[count++] = sum_of_line(x + at - start, end - at, 0, 0);
    }
}

INLINE void multiply_as(int bits, const Coding coding, const Streamed *row, const char *panel, vec sums[2]) {
    const int places = 32 / bits;
    const float *x = row->inputs, *input_sum = row->sums;
    vec totals[2] = {sums[0], sums[1]};
    for (int64_t at = row->start, index = at / coding.block_length; at < row->stop; index++, input_sum++) {
        const char *block = panel + index * coding.block_bytes;
        const Words *words = (const Words *)(block + HEAD_BYTES + (at - index * coding.block_length) / places * WORD_BYTES);
        vec own[4][2] = {0}; /* So that no sum waits for the one before. */
        for (const int64_t end = smaller(row->stop, (index + 1) * coding.block_length); at < end; at += places, words += 2, x += places) {
            fetch_weights((const char *)words + AHEAD);
            const Words word[2] = {words[0], words[1]};
            UNROLLED for (int place = 0; place < places; place++) {
                UNROLLED for (int half = 0; half < 2; half++) own[place % 4][half] += code_at(bits, place, word[half]) * x[place];
            }
        }
        UNROLLED for (int half = 0; half < 2; half++) {
            const vec sum = (own[0][half] + own[1][half]) + (own[2][half] + own[3][half]);
            totals[half] += (sum - zero_points_of(block, half) * *input_sum) * scales_of(block, half);
        }
    }
    sums[0] = totals[0], sums[1] = totals[1];
}

void multiply_coded(const Coding *coding, const Streamed *row, const char *panel, vec sums[2]) {
    if (coding->bits == 4) multiply_as(4, *coding, row, panel, sums);
    else multiply_as(8, *coding, row, panel, sums);
}
