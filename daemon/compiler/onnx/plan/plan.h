/* The plan: which arrays get memory, the steps that fill them, in what order, and where. */
#ifndef RD_ONNX_PLAN_H
#define RD_ONNX_PLAN_H

#include "daemon/compiler/onnx/ir/step.h"

#define RD_MAX_BATCH 128 /* requests */

/*
 * The arrays whose sizes are constant multiples of one product of dynamic sizes, their `unit`. The
 * device keeps a running total of each unit over the batch, from which it finds any request's part
 * of any array. Each class has a region of the workspace, whose layout scales with that total.
 */
struct rd_size_class {
    rd_term *unit;
    unsigned number;
    uint64_t bytes; /* of its region, for each unit */
};

/* An array's memory. */
struct rd_placement {
    unsigned first_level, last_level; /* in which it is in use */
    unsigned written_below;           /* the level from which it may be read */
    unsigned used_below;              /* the level from which it may be written again */
    uint64_t offset, bytes;           /* in its region, for each unit; or in the weights */
};

struct rd_plan {
    rd_graph *graph;
    RD_LIST(rd_step) steps;
    RD_LIST(struct rd_size_class) classes; /* the first one's unit is 1 */
    uint64_t workspace_bytes;
    uint64_t workspace_slack; /* of those, what aligning the regions may take */
};

/* The passes, in order. */
void rd_choose_steps(struct rd_plan *plan); /* inline.c */
void rd_fuse_steps(struct rd_plan *plan);   /* fuse.c */
void rd_order_steps(struct rd_plan *plan);  /* schedule.c */
void rd_plan_memory(struct rd_plan *plan);  /* memory.c */

/* layer_norm.c: turns a map that is a layer norm into that step. */
void rd_find_layer_norm(rd_step *step);

/* gates.c: has a product that `has_gates` store what follows from them, if it can. */
void rd_fuse_gates(const struct rd_plan *plan, rd_step *product);

/* Calls `visit` for each array that a step reads or writes. */
typedef void rd_visitor(rd_array *array, bool writes, void *context);
void rd_visit_arrays(const rd_step *step, rd_visitor *visit, void *context);

/* Whether `wanted` is true of any part of the terms that a step works out. Its context is NULL. */
bool rd_step_has(const rd_step *step, bool (*wanted)(rd_term *part, void *context));

/* In how many places a step reads an array. One that has lost its result reads none. */
unsigned rd_count_reads(const rd_step *step, const rd_array *array);

struct rd_size_class *rd_class_of(struct rd_plan *plan, rd_term *size);

/* The body of a map, at the element whose place in the result is `flat`. */
rd_term *rd_body_at(const rd_step *map, rd_term *flat);

/* The array of which `term` loads the element at `flat`, if it has `size` elements; else NULL. */
rd_array *rd_loaded_whole(const rd_term *term, const rd_term *flat, const rd_term *size);

/* The constants that `term` takes along a step's columns, or NULL if it depends on more. */
rd_array *rd_by_column(const rd_step *step, rd_term *term);

#endif
