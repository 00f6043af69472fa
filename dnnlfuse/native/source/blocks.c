#include "blocks.h"

#define TILE_SIDE 64
#define SIDE 8 /* Of the squares that are transposed in registers. */

INLINE char *at(Place place, int64_t row, int64_t column) { return place.data + (row * place.row + column * place.column) * place.storage.size; }

INLINE void copy_bytes(char *to, const char *from, int64_t bytes) {
    if (bytes % sizeof(float) || bytes > 16 * VECTOR_BYTES) return (void)memcpy(to, from, bytes);
    for (int64_t left = bytes / sizeof(float); left > 0; left -= LANES, to += VECTOR_BYTES, from += VECTOR_BYTES) {
        store_some((float *)to, load_some((const float *)from, left), left);
    }
}

INLINE void transpose_square(float *to, int64_t to_pitch, const float *from, int64_t from_pitch) {
    UNROLLED for (int half = 0; half < SIDE; half += 4) {
        __m256 lines[4];
        UNROLLED for (int i = 0; i < 4; i++) lines[i] = _mm256_loadu2_m128(from + (i + 4) * from_pitch + half, from + i * from_pitch + half);
        const __m256 low[2] = {_mm256_unpacklo_ps(lines[0], lines[1]), _mm256_unpacklo_ps(lines[2], lines[3])};
        const __m256 high[2] = {_mm256_unpackhi_ps(lines[0], lines[1]), _mm256_unpackhi_ps(lines[2], lines[3])};
        _mm256_storeu_ps(to + half * to_pitch, _mm256_shuffle_ps(low[0], low[1], 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_pitch, _mm256_shuffle_ps(low[0], low[1], 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_pitch, _mm256_shuffle_ps(high[0], high[1], 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_pitch, _mm256_shuffle_ps(high[0], high[1], 0xEE));
    }
}

/* The last square of each side overlaps the one before. */
static void transpose(Place to, Place from, int64_t rows, int64_t columns) {
    for (int64_t across = 0; across < columns; across += SIDE) {
        for (int64_t down = 0; down < rows; down += SIDE) {
            const int64_t row = smaller(down, rows - SIDE), column = smaller(across, columns - SIDE);
            transpose_square((float *)at(to, row, column), to.row, (const float *)at(from, row, column), from.column);
        }
    }
}

/* From a few planes to pixels without gaps, as an image's channels go last. The last vector overlaps the one before. */
INLINE void interleave(int planes, float *to, const float *from, int64_t pitch, int64_t pixels) {
    for (int64_t next = 0; next < pixels; next += LANES) {
        const int64_t pixel = smaller(next, pixels - LANES);
        UNROLLED for (int part = 0; part < planes; part++) {
            const integers places = lane_numbers() + part * LANES;
            vec mixed = splat(0);
            UNROLLED for (int plane = 0; plane < planes; plane++) {
                mixed = chosen(places % planes == plane, permuted(load(from + plane * pitch + pixel), places / planes), mixed);
            }
            store(to + pixel * planes + part * LANES, mixed);
        }
    }
}

/* Every other value of a line, as a shuffle of two groups of channels takes them. */
INLINE void take_even(float *to, const float *from, int64_t count) {
    for (; count > 0; count -= LANES, to += LANES, from += 2 * LANES) {
        const integers even = 2 * lane_numbers();
        const vec low = load_some(from, 2 * count - 1), high = load_some(from + LANES, larger(2 * count - 1 - LANES, 0));
        store_some(to, chosen(even < LANES, permuted(low, even), permuted(high, even)), count);
    }
}

/* With the longer side innermost. */
INLINE void copy_elements(int size, Place to, Place from, int64_t rows, int64_t columns) {
    if (rows > columns) {
        for (int64_t column = 0; column < columns; column++) {
            char *target = at(to, 0, column), *source = at(from, 0, column);
            _Pragma("GCC unroll 4") for (int64_t row = 0; row < rows; row++) memcpy(target + row * to.row * size, source + row * from.row * size, size);
        }
    } else {
        for (int64_t row = 0; row < rows; row++) {
            char *target = at(to, row, 0), *source = at(from, row, 0);
            _Pragma("GCC unroll 4") for (int64_t column = 0; column < columns; column++) {
                memcpy(target + column * to.column * size, source + column * from.column * size, size);
            }
        }
    }
}

static void copy_bits(Place to, Place from, int64_t rows, int64_t columns) {
    const int64_t size = to.storage.size;
    if (to.column == 1 && from.column == 1) {
        for (int64_t row = 0; row < rows; row++) copy_bytes(at(to, row, 0), at(from, row, 0), columns * size);
    } else if (size == sizeof(float) && to.column == 1 && from.column == 0) {
        for (int64_t row = 0; row < rows; row++) {
            const vec all = splat(*(const float *)at(from, row, 0));
            for (int64_t column = 0; column < columns; column += LANES) store_some((float *)at(to, row, column), all, columns - column);
        }
    } else if (size == sizeof(int64_t) && to.column == 1 && from.column == 0) {
        for (int64_t row = 0; row < rows; row++) {
            int64_t *line = (int64_t *)at(to, row, 0), all = *(const int64_t *)at(from, row, 0);
            for (int64_t column = 0; column < columns; column++) line[column] = all;
        }
    } else if (size == sizeof(float) && to.column == 1 && from.column == 2 && columns >= SIDE) {
        for (int64_t row = 0; row < rows; row++) take_even((float *)at(to, row, 0), (const float *)at(from, row, 0), columns);
    } else if (size == sizeof(float) && to.column == 1 && from.row == 1 && rows >= SIDE && columns >= SIDE) {
        transpose(to, from, rows, columns);
    } else if (size == sizeof(float) && columns == 3 && to.column == 1 && to.row == columns && from.row == 1 && rows >= LANES) {
        interleave(3, (float *)to.data, (const float *)from.data, from.column, rows);
    } else if (size == 1) copy_elements(1, to, from, rows, columns);
    else if (size == 2) copy_elements(2, to, from, rows, columns);
    else if (size == 4) copy_elements(4, to, from, rows, columns);
    else copy_elements(8, to, from, rows, columns);
}

static void convert(Place to, Place from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            store_stored(to.storage, at(to, row, column), load_stored(from.storage, at(from, row, column), columns - column), columns - column);
        }
    }
}

/* Between 32 and 64 bits. */
static void convert_wholes(Place to, Place from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            if (to.storage.size == sizeof(int64_t)) *(int64_t *)at(to, row, column) = *(const int32_t *)at(from, row, column);
            else *(int32_t *)at(to, row, column) = *(const int64_t *)at(from, row, column);
        }
    }
}

INLINE Place transposed(Place place) { return (Place){place.data, place.column, place.row, place.storage}; }

void copy_block(Place to, Place from, int64_t rows, int64_t columns) {
    if (to.row == 1 && to.column != 1) return copy_block(transposed(to), transposed(from), columns, rows);
    if (to.row == columns * to.column && from.row == columns * from.column) columns *= rows, rows = 1;
    if (!memcmp(&to.storage, &from.storage, sizeof(Storage))) return copy_bits(to, from, rows, columns);
    if (is_whole(to.storage)) return convert_wholes(to, from, rows, columns);
    if (to.column == 1 && from.column == 1) return convert(to, from, rows, columns);
    if (!from.column && is_float32(to.storage)) { /* Each row has one value, which is converted once. */
        float values[rows];
        copy_block((Place){(char *)values, rows, 1, FLOATS}, (Place){from.data, 0, from.row ?: 1, from.storage}, 1, from.row ? rows : 1);
        return copy_bits(to, (Place){(char *)values, from.row != 0, 0, FLOATS}, rows, columns);
    }
    /* Only neighbours are converted, so the side that has none goes through a copy. */
    float between[rows * columns];
    const Place dense = {(char *)between, columns, 1, from.column == 1 ? to.storage : from.storage};
    copy_block(dense, from, rows, columns);
    copy_block(to, dense, rows, columns);
}

void copy_in_tiles(Place to, Place from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += TILE_SIDE) {
        for (int64_t column = 0; column < columns; column += TILE_SIDE) {
            const Place target = {at(to, row, column), to.row, to.column, to.storage}, source = {at(from, row, column), from.row, from.column, from.storage};
            copy_block(target, source, smaller(TILE_SIDE, rows - row), smaller(TILE_SIDE, columns - column));
        }
    }
}
