#include "program.h"

static const void *fetched(const Operand *operand, Held *held, void *tile, const Region *region) {
    const Place place = place_in(operand, operand->data, region);
    if (lies_as_tile(place, region)) return place.data;
    const Held wanted = {place.data, region->rows, region->columns, region->pitch};
    if (!memcmp(held, &wanted, sizeof(Held))) return tile;
    const Storage storage = tile_storage(place.storage);
    if (region->columns < region->pitch) memset(tile, 0, region->rows * region->pitch * storage.size); /* Stray denormals are slow. */
    copy_block((Place){tile, region->pitch, 1, storage}, place, region->rows, region->columns);
    *held = wanted;
    return tile;
}

void *run_program(const Program *program, Machine *machine, const Region *region, const float *given, void *result) {
    const void *slots[MOST_OPERANDS + REGISTERS];
    const int64_t count = region->rows * region->pitch;
    for (int at = 0; at < program->operand_count; at++) {
        const Operand *operand = program->operands + at;
        slots[at] = operand->data ? fetched(operand, machine->held + at, machine->tiles[at], region) : given;
    }
    void *to = NULL;
    for (const Instruction *each = program->instructions, *last = each + program->count - 1; each <= last; each++) {
        to = each == last && result ? result : machine->tiles[each->result];
        if (each->combination) {
            each->combination(to, slots[each->x], slots[each->y], slots[each->z], count, each->alpha, each->beta);
        } else {
            if (to != slots[each->x]) memcpy(to, slots[each->x], count * sizeof(float));
            each->activation(&(Epilogue){.alpha = each->alpha, .beta = each->beta, .bounds = UNBOUNDED, .gain = 1}, &(Block){to, .pixels = 1, .count = count});
        }
        slots[each->result] = to;
    }
    return to;
}
