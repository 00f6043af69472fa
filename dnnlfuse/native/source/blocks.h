/* Copying a block of rows and columns between any strides. */
#pragma once
#include "storage.h"

/* Strides are in elements. */
typedef struct {
    char *data;
    int64_t row, column;
    Storage storage;
} Place;

/* Where the two are stored alike, any bits are copied as they are. Otherwise the block must fit the stack. */
void copy_block(Place to, Place from, int64_t rows, int64_t columns);

/* For a block of any size. */
void copy_in_tiles(Place to, Place from, int64_t rows, int64_t columns);
