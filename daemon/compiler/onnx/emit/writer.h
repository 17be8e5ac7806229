/* Writes the C++ of one function of the handler, and the terms in it. */
#ifndef RD_ONNX_WRITER_H
#define RD_ONNX_WRITER_H

#include "daemon/compiler/onnx/emit/weights.h"

/* A block of code. What was worked out in one that is closed has to be worked out again. */
struct rd_scope {
    struct rd_scope *outer;
    bool closed;
};

/*
 * Ties a number that counts through the whole batch, `packed`, to one that counts within a request,
 * `local`. Each request has `size` of them.
 */
struct rd_anchor {
    rd_term *size, *packed, *local;
};

/* A variable, and how to work it out if it is needed. */
struct rd_definition_of {
    rd_term *variable, *value;
};

struct rd_writer {
    rd_graph *graph;
    struct rd_plan *plan;
    struct rd_weights *weights;

    RD_LIST(const char) lines;
    struct rd_scope *scope;
    unsigned depth, names;

    /* Arrays reach a function as offsets, so that layers which differ only in those share it. */
    RD_LIST(rd_array) arrays;
    RD_LIST(const char) pointers;  /* declarations, from the offsets */
    RD_LIST(const char) arguments; /* from the program: the offsets, and such */

    /* Of the lambda being written. */
    RD_LIST(struct rd_anchor) anchors;
    RD_LIST(struct rd_definition_of) definitions;
    bool uses_request; /* the code needs `r`, the number of its request */
};

#define RD_TEXT(w, ...) rd_format((w)->graph->arena, __VA_ARGS__)

void rd_line(struct rd_writer *w, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Lines are indented between these. */
void rd_open_scope(struct rd_writer *w);
void rd_close_scope(struct rd_writer *w);

/* `count` strings with `separator` between them. */
const char *rd_joined(rd_graph *graph, const char *const *items, size_t count,
                      const char *separator);

/* Has a variable go by that text, until the scope closes. A constant is passed over. */
void rd_name_term(struct rd_writer *w, rd_term *term, const char *text);

/* Writes what it takes to have the term's value, and gives a name or a literal for it. */
const char *rd_write_term(struct rd_writer *w, rd_term *term);

/* Writes the reductions that can be worked out ahead: by a whole warp, those that lack `column`. */
void rd_write_reductions(struct rd_writer *w, rd_term *body, const rd_term *column, bool by_warp);

/* Writes the largest parts of the term that do not use the variable. */
void rd_write_parts_without(struct rd_writer *w, rd_term *term, const rd_term *variable);

/* A function (index, value) that stores into request `r`'s part of an array in the reply. */
const char *rd_output_of(struct rd_writer *w, const rd_array *array);

void rd_write_store(struct rd_writer *w, rd_array *array, rd_term *flat, const char *value);

/* Where request `r` starts, in a count through the batch to which each request adds `size`. */
rd_term *rd_start_of(struct rd_writer *w, rd_term *size);

/* To all of an array in the weights or the workspace, and to request `r`'s part of any other. */
const char *rd_pointer_to(struct rd_writer *w, rd_array *array);

/* A number that comes from the program, and so is no part of the function's text. */
const char *rd_add_argument(struct rd_writer *w, uint64_t value);

/* A pointer to elements at that offset in the weights. */
const char *rd_pointer_into_weights(struct rd_writer *w, enum rd_element element, uint64_t offset);

const char *rd_type_name(const rd_term *term);
const char *rd_real_text(struct rd_writer *w, enum rd_kind_of_number type, double value);

/* steps.c: writes the body of a step's function. A map starts with the warp numbered `turn`. */
void rd_write_step(struct rd_writer *w, const rd_step *step, bool after_barrier, uint64_t turn);

/* steps.c: declares `name` as the largest value that a size has in the batch. */
void rd_write_longest(struct rd_writer *w, const char *name, rd_term *size);

#endif
