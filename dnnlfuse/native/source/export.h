/* What a build tells Python: its microkernels with their tile sizes, and the structs that they take.
 * Python states none of this again. */
#pragma once

#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* A struct that Python fills by name. Its text is exported for native/structs.py, which reads pointers,
 * int64_t, float and other such structs. */
#define STRUCT(name, ...)                                                     \
    typedef struct name { __VA_ARGS__ } name;                                 \
    EXPORT __attribute__((weak)) const char fields_of_##name[] = #__VA_ARGS__

/* A microkernel leaves at 0 what it has no use for. */
STRUCT(Tile,
    int64_t rows, panel; /* A product computes `panel` outputs at a time, for so many rows. */
    int64_t channels;    /* How many inputs one step takes. */
    int64_t row_bytes;   /* Of a row in scratch memory. */
    int64_t taps, span;  /* The most taps that it takes, and the most pixels that it computes at a time. */
    int64_t vnni;        /* Whether it has a form for such CPUs. */
    float near_point, far_point; /* Winograd's largest tile is evaluated at 0, at plus and minus these, and at infinity. */
);

STRUCT(Microkernel,
    const char *name;
    const char *arguments; /* The struct that `function` takes a pointer to. It returns 0 for success. */
    void *function;
    Tile tile;
);

/* The linker gathers these into the table that table.c exports. */
#define ENTER(label, ...)                                                   \
    static const Microkernel entry_##label = {.name = #label, __VA_ARGS__}; \
    static const Microkernel *listed_##label __attribute__((used, section("microkernels"))) = &entry_##label

/* Enters the function of this name. Any further arguments give its tile. */
#define MICROKERNEL(name, Arguments, ...) ENTER(name, .arguments = #Arguments, .function = name, .tile = {__VA_ARGS__})
