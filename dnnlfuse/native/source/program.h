/* Element-wise instructions, each run over a tile that stays in the nearest cache. Operands have any strides. */
#pragma once

#include "blocks.h"
#include "epilogue.h"

#define OUTER_AXES 4
#define MOST_OPERANDS 12
#define MOST_INSTRUCTIONS 32
#define REGISTERS 6
#define TILE 1024

/* A batch of matrices. Each operand divides the batch into axes in its own way. */
STRUCT(Operand, char *data; int64_t sizes[4], strides[4], row, column; Storage storage;);

/* Tiles hold floats, or whole numbers in 64 bits. A boolean is the float 0 or 1. */
typedef void Combination(void *result, const void *x, const void *y, const void *z, int64_t count, float alpha, float beta);

/* It has a combination or an activation. Slots are the operands, and then the registers. */
STRUCT(Instruction,
    Combination *combination;
    Activation *activation;
    int64_t result, x, y, z;
    float alpha, beta;
);

/* An operand without data stands for the tile that the caller brings. */
STRUCT(Program,
    int64_t operand_count, count;
    Operand operands[12];
    Instruction instructions[32];
);

/* In a tile, rows are `pitch` elements apart. */
typedef struct {
    int64_t matrix, row, column, rows, columns, pitch;
} Region;

typedef struct {
    const char *data;
    int64_t rows, columns, pitch;
} Held;

/* One thread's tiles. What an operand's holds is remembered, so that one which is broadcast is spread once. */
typedef struct {
    int64_t tiles[MOST_OPERANDS + REGISTERS][TILE + 8] __attribute__((aligned(64)));
    Held held[MOST_OPERANDS];
} Machine;

INLINE void reset(Machine *machine) {
    for (int at = 0; at < MOST_OPERANDS; at++) machine->held[at].data = NULL;
}

INLINE Place place_of(const Operand *operand, char *data, int64_t matrix, int64_t row, int64_t column) {
    int64_t offset = row * operand->row + column * operand->column;
    for (int axis = OUTER_AXES - 1; matrix; axis--) {
        const int64_t size = operand->sizes[axis], outer = matrix < size ? 0 : matrix / size;
        offset += (matrix - outer * size) * operand->strides[axis], matrix = outer;
    }
    return (Place){data + offset * operand->storage.size, operand->row, operand->column, operand->storage};
}

INLINE Place place_in(const Operand *operand, char *data, const Region *region) {
    return place_of(operand, data, region->matrix, region->row, region->column);
}

INLINE Storage tile_storage(Storage stored) { return is_whole(stored) ? WHOLES : FLOATS; }

/* Whether a region of it can be used as a tile, where it lies. */
INLINE int lies_as_tile(Place place, const Region *region) {
    const int is_dense = place.column == 1 && region->columns == region->pitch && (region->rows == 1 || place.row == region->pitch);
    return is_dense && place.storage.size == tile_storage(place.storage).size;
}

/* Gives the tile that holds the result. That is `result`, unless it is null. */
void *run_program(const Program *program, Machine *machine, const Region *region, const float *given, void *result);
