/*
 * All that is known of the model being compiled, and how its compilation fails.
 *
 * Everything is allocated in the graph's arena, so an error can leave by longjmp() from any depth.
 */
#ifndef RD_ONNX_GRAPH_H
#define RD_ONNX_GRAPH_H

#include <setjmp.h>
#include <stdint.h>

#include "daemon/compiler/base/support.h"

#define RD_FIRST_STATUS 101 /* above those of a kernel that a model forwards to */

typedef struct rd_array rd_array;
typedef struct rd_graph rd_graph;
typedef struct rd_step rd_step;
typedef struct rd_term rd_term;

/* Pointers, in the order that they were added. All zeros is an empty list. */
#define RD_LIST(type) \
    struct {          \
        type **items; \
        size_t count; \
    }

#define RD_APPEND(graph, list, item)                                 \
    ((list).items = rd_make_room(graph, (list).items, (list).count), \
     (list).items[(list).count++] = (item))

/* The body may append to the list. */
#define RD_EACH_ITEM(type, item, list)                                           \
    for (type * item, **item##_once_ = &item; item##_once_; item##_once_ = NULL) \
        for (size_t item##_at_ = 0;                                              \
             item##_at_ < (list).count && (item = (list).items[item##_at_]); item##_at_++)

/* What a request's shapes must satisfy. */
struct rd_requirement {
    rd_term *condition;
    int status;
};

/* A tensor of the request or the reply, or one that is kept under the caller's key. */
struct rd_port {
    const char *name;
    const char *member; /* its name in C */
    rd_array *array;
};

struct rd_graph {
    struct rd_arena *arena;
    struct rd_error *err;
    jmp_buf escape;
    const char *place; /* what errors are about, such as a node; or NULL */
    double effort;     /* scales the limits on the next two */
    double bytes;      /* allocated so far */
    double work;       /* terms made, visited and evaluated so far */
    unsigned nesting;  /* of the rewrites in progress */

    bool half; /* products take their operands in f16 */

    rd_term **buckets; /* a hash table of all terms */
    size_t bucket_count;
    uint32_t term_count;
    uint64_t walks;        /* so far; each has its number, with which it marks terms */
    rd_term *time;         /* the iteration of a loop */
    rd_term *succeeds;     /* no check has failed the request */
    struct rd_sweep *loop; /* that the arrays being defined are in, or NULL */

    RD_LIST(rd_term) symbols;
    RD_LIST(struct rd_requirement) requirements;
    RD_LIST(const char) statuses; /* from RD_FIRST_STATUS on */
    RD_LIST(rd_array) arrays;     /* each after those that it reads */
    RD_LIST(struct rd_port) inputs, outputs, states;
};

/* Ends the compilation with RINGD_E_BAD_MANIFEST. */
_Noreturn void rd_reject(rd_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Zeroed. A model that needs too much memory, or too much work, is rejected. */
void *rd_graph_allocate(rd_graph *graph, size_t count, size_t size);
void rd_charge(rd_graph *graph, double work);

/* For RD_APPEND. */
void *rd_make_room(rd_graph *graph, void *items, size_t count);

/* The status with which a call fails for this reason. */
int rd_status_for(rd_graph *graph, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A name from the file, in a form that is fit for a message. */
const char *rd_shown(rd_graph *graph, const char *name);

#endif
