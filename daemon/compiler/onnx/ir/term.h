/*
 * Terms: the scalar expressions in which sizes, indices and values are all written.
 *
 * TERMS
 *
 *   symbol    The size of a dynamic axis of the request. It is at least 1.
 *   variable  An index that runs from 0 to below its extent: an array's axis, or a reduction's.
 *   atom      An integer term that is no sum or product.
 *
 * Terms are hash-consed and simplified as they are made, so equal terms are the same pointer.
 * Integers are kept as polynomials in atoms, each with the bounds of its value. A remainder is
 * written x - d * floor(x / d), so an index that is split into axes and flattened again cancels
 * to what it was. That is what makes changes of layout free, and folds the arithmetic on shapes.
 */
#ifndef RD_ONNX_TERM_H
#define RD_ONNX_TERM_H

#include "daemon/compiler/onnx/ir/element.h"
#include "daemon/compiler/onnx/ir/graph.h"

enum rd_op {
    RD_OP_CONSTANT,
    RD_OP_SYMBOL,
    RD_OP_VARIABLE,
    RD_OP_NAMED,   /* a value that the code has by `name`; one that is on the shape uses `r` */
    RD_OP_READ,    /* of `array`, with an index for each axis */
    RD_OP_LOAD,    /* from the memory of `array`, with a flat index */
    RD_OP_ADDRESS, /* of such an element */
    RD_OP_STORE,   /* to `array`: a flat index, a value and a condition */
    RD_OP_LIST,    /* of stores */
    RD_OP_CALL,    /* of the device function `name` */
    RD_OP_CHECK,   /* an index, and the size that it must be within; `tag` is the status */
    RD_OP_REDUCE,  /* a variable and a body; `tag` is the operation */
    RD_OP_SELECT,
    RD_OP_BRANCH,   /* a selection that works out only the side that it takes */
    RD_OP_GROUP,    /* its argument, as an atom; `tag` is 1 if that is known to be positive */
    RD_OP_CAST,     /* `tag` is the element */
    RD_OP_FUNCTION, /* of real numbers */

    /* These take two arguments, but an integer sum or product takes any number. */
    RD_OP_ADD,
    RD_OP_MUL,
    RD_OP_SUB,
    RD_OP_DIV,      /* of integers, towards zero */
    RD_OP_QUOTIENT, /* of integers, downwards */
    RD_OP_FMOD,
    RD_OP_POW,
    RD_OP_MIN,
    RD_OP_MAX,
    RD_OP_LESS,
    RD_OP_EQUAL,
    RD_OP_AND,
    RD_OP_OR,
    RD_OP_XOR,
    RD_OP_SHIFT_LEFT,
    RD_OP_SHIFT_RIGHT,
};

/* What a term depends on. A term with none of these is constant, but for its variables. */
enum {
    RD_ON_SHAPE = 1,
    RD_ON_DATA = 2,
    RD_ON_MEMORY = 4, /* it reads or loads an array, if only a constant one */
    RD_ON_REDUCE = 8,
};

struct rd_function {
    const char *single, *wide; /* on the device, for f32 and f64 */
    double (*apply)(double);
};

extern const struct rd_function rd_exp, rd_log, rd_log1p, rd_sqrt, rd_erf, rd_tanh, rd_sigmoid,
    rd_floor, rd_ceil, rd_round, rd_fabs;

struct rd_term {
    /* What it is. */
    enum rd_op op;
    enum rd_kind_of_number type;
    int tag;
    union rd_number value;
    rd_array *array;
    const struct rd_function *function;
    const char *name;
    unsigned count;
    rd_term **args;

    /* What follows from that. */
    rd_graph *graph;
    uint32_t id;
    uint64_t hash;
    rd_term *next; /* in its bucket */
    unsigned depends;
    int64_t low, high; /* of an integer */
    rd_term *extent;   /* of a variable */
    bool summed;       /* it is a reduction's variable */
    unsigned depth;
    double size, cost; /* its nodes as a tree, and the same with reductions unrolled */
    unsigned variable_count;
    rd_term **variables; /* the free ones */

    rd_term *inlined; /* of a read: the body of its array there, once that is chosen */

    /* Notes of the last walk that came here. */
    uint64_t walk;
    union {
        rd_term *rewritten;
        union rd_number evaluated;
    };

    /* How the code being written refers to it. */
    const char *text;
    const struct rd_scope *scope;
};

rd_term *rd_int(rd_graph *graph, int64_t value);
rd_term *rd_number_term(rd_graph *graph, enum rd_kind_of_number type, union rd_number value);

/* A constant of the type of `like`. */
rd_term *rd_like(rd_term *like, double value);

bool rd_is(const rd_term *term, double value);

static inline bool rd_is_constant(const rd_term *term)
{
    return term->op == RD_OP_CONSTANT;
}

/* Each of these is distinct from every other. A variable whose extent is 1 is the constant 0. */
rd_term *rd_symbol(rd_graph *graph, const char *name);
rd_term *rd_variable(rd_term *extent);
rd_term *rd_named(rd_graph *graph, enum rd_kind_of_number type, const char *name, int64_t high);

/* The arguments must have one type. Comparisons give the integer 0 or 1. */
rd_term *rd_binary(enum rd_op op, rd_term *a, rd_term *b);

#define rd_add(a, b) rd_binary(RD_OP_ADD, a, b)
#define rd_sub(a, b) rd_binary(RD_OP_SUB, a, b)
#define rd_mul(a, b) rd_binary(RD_OP_MUL, a, b)
#define rd_div(a, b) rd_binary(RD_OP_DIV, a, b)
#define rd_quotient(a, b) rd_binary(RD_OP_QUOTIENT, a, b)
#define rd_min(a, b) rd_binary(RD_OP_MIN, a, b)
#define rd_max(a, b) rd_binary(RD_OP_MAX, a, b)
#define rd_less(a, b) rd_binary(RD_OP_LESS, a, b)
#define rd_equal(a, b) rd_binary(RD_OP_EQUAL, a, b)
#define rd_and(a, b) rd_binary(RD_OP_AND, a, b)
#define rd_or(a, b) rd_binary(RD_OP_OR, a, b)

/* Of integers. */
rd_term *rd_plus(rd_term *a, int64_t b);
rd_term *rd_times(rd_term *a, int64_t b);
rd_term *rd_remainder(rd_term *a, rd_term *b); /* with the sign of `b` */
rd_term *rd_not(rd_term *condition);

rd_term *rd_negate(rd_term *a);
rd_term *rd_clamp(rd_term *a, rd_term *low, rd_term *high);
rd_term *rd_select(rd_term *condition, rd_term *a, rd_term *b);
rd_term *rd_branch(rd_term *condition, rd_term *a, rd_term *b);
rd_term *rd_apply(const struct rd_function *function, rd_term *a);
rd_term *rd_cast(enum rd_element element, rd_term *a);
rd_term *rd_cast_like(rd_term *like, rd_term *a);

/* `op` is RD_OP_ADD, _MUL, _MIN or _MAX. */
rd_term *rd_reduce(enum rd_op op, rd_term *variable, rd_term *body);
union rd_number rd_identity(enum rd_op op, enum rd_kind_of_number type);

/* `op` is one of those with two arguments, both of `type`. An integer divided by 0 gives 0. */
union rd_number rd_compute(enum rd_op op, enum rd_kind_of_number type, union rd_number a,
                           union rd_number b);

/* An index from -size to size - 1, as one from 0. Any other fails the call with `status`. */
rd_term *rd_check(rd_term *index, rd_term *size, int status);

/* `name` is in namespace `model` on the device, and must last as long as the graph. */
rd_term *rd_call(enum rd_kind_of_number type, const char *name, unsigned count, rd_term **args);

/* As rd_intern(), but an integer that can have one value only is that constant. */
rd_term *rd_make(rd_term wanted);

/* The one term equal to `wanted`, which is not simplified. */
rd_term *rd_intern(rd_graph *graph, const rd_term *wanted);

/* Whether it is a dynamic size in its normal form: a product of atoms that are positive. */
bool rd_is_size(const rd_term *term);

bool rd_uses(const rd_term *term, const rd_term *variable);

/* Whether it uses no reduction's variable, and so can be worked out ahead of any such loop. */
bool rd_is_closed(const rd_term *term);

#endif
