/* Makes terms, and simplifies them on the way. */
#include "daemon/compiler/onnx/ir/term.h"

#include <math.h>

#include "daemon/compiler/onnx/ir/polynomial.h"

#define MAX_SYMBOL (1 << 24) /* as a manifest's axes */

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

const struct rd_function rd_exp = {"ops::exp", "exp", exp}, rd_log = {"logf", "log", log},
                         rd_log1p = {"log1pf", "log1p", log1p}, rd_sqrt = {"sqrtf", "sqrt", sqrt},
                         rd_erf = {"ops::erf", "erf", erf}, rd_tanh = {"ops::tanh", "tanh", tanh},
                         rd_sigmoid = {"ops::sigmoid", "sigmoid", sigmoid},
                         rd_floor = {"floorf", "floor", floor}, rd_ceil = {"ceilf", "ceil", ceil},
                         rd_round = {"rintf", "rint", rint}, rd_fabs = {"fabsf", "fabs", fabs};

rd_term *rd_number_term(rd_graph *graph, enum rd_kind_of_number type, union rd_number value)
{
    if (type == RD_SINGLE)
        value.real = (float)value.real;
    return rd_intern(graph, &(rd_term){.op = RD_OP_CONSTANT, .type = type, .value = value});
}

rd_term *rd_int(rd_graph *graph, int64_t value)
{
    return rd_number_term(graph, RD_WHOLE, (union rd_number){value});
}

rd_term *rd_like(rd_term *like, double value)
{
    union rd_number real = {.real = value};
    return rd_number_term(like->graph, like->type,
                          rd_convert(rd_widest(like->type), RD_DOUBLE, real));
}

bool rd_is(const rd_term *term, double value)
{
    return rd_is_constant(term) &&
           (term->type == RD_WHOLE ? (double)term->value.whole : term->value.real) == value;
}

static rd_term *distinct(rd_graph *graph, enum rd_op op, enum rd_kind_of_number type)
{
    return rd_intern(graph, &(rd_term){.op = op, .type = type, .value = {graph->term_count}});
}

rd_term *rd_symbol(rd_graph *graph, const char *name)
{
    rd_term *symbol = distinct(graph, RD_OP_SYMBOL, RD_WHOLE);
    symbol->name = name;
    symbol->tag = (int)graph->symbols.count;
    symbol->depends = RD_ON_SHAPE;
    symbol->low = 1;
    symbol->high = MAX_SYMBOL;
    RD_APPEND(graph, graph->symbols, symbol);
    return symbol;
}

static void make_free(rd_term *variable, int64_t high)
{
    variable->low = variable->type == RD_WHOLE ? 0 : INT64_MIN;
    variable->high = high;
    variable->variables = rd_graph_allocate(variable->graph, 1, sizeof(rd_term *));
    variable->variables[variable->variable_count++] = variable;
}

rd_term *rd_variable(rd_term *extent)
{
    if (rd_is(extent, 1))
        return rd_int(extent->graph, 0);
    rd_term *variable = distinct(extent->graph, RD_OP_VARIABLE, RD_WHOLE);
    variable->extent = extent;
    make_free(variable, extent->high > 2 ? extent->high - 1 : 1);
    return variable;
}

rd_term *rd_named(rd_graph *graph, enum rd_kind_of_number type, const char *name, int64_t high)
{
    rd_term *named = distinct(graph, RD_OP_NAMED, type);
    named->name = name;
    named->depends = RD_ON_DATA;
    make_free(named, high);
    return named;
}

rd_term *rd_make(rd_term wanted)
{
    rd_term *term = rd_intern(wanted.args[0]->graph, &wanted);
    return term->type == RD_WHOLE && term->low == term->high ? rd_int(term->graph, term->low)
                                                             : term;
}

static bool is_condition(const rd_term *term)
{
    return term->low >= 0 && term->high <= 1;
}

static bool never_above(rd_term *a, rd_term *b)
{
    return a == b || a->high <= b->low || (b->high < INT64_MAX && rd_always_less(a, rd_plus(b, 1)));
}

static rd_term *simplify_whole(enum rd_op op, rd_term *a, rd_term *b)
{
    rd_graph *graph = a->graph;
    switch (op) {
    case RD_OP_ADD:
        return rd_polynomial_add(a, b);
    case RD_OP_SUB:
        return rd_polynomial_add(a, rd_times(b, -1));
    case RD_OP_MUL:
        return rd_polynomial_mul(a, b);
    case RD_OP_DIV:
        return rd_is(b, 1) ? a : a->low >= 0 && b->low > 0 ? rd_quotient(a, b) : NULL;
    case RD_OP_QUOTIENT:
        return rd_is(b, 1) ? a : b->low > 0 ? rd_polynomial_quotient(a, b) : NULL;
    case RD_OP_FMOD:
        return rd_sub(a, rd_mul(b, rd_div(a, b)));
    case RD_OP_MIN:
        return never_above(a, b) ? a : never_above(b, a) ? b : NULL;
    case RD_OP_MAX:
        return never_above(b, a) ? a : never_above(a, b) ? b : NULL;
    case RD_OP_LESS:
        return rd_always_less(a, b) ? rd_int(graph, 1)
               : never_above(b, a)  ? rd_int(graph, 0)
                                    : NULL;
    case RD_OP_EQUAL:
        if (a == b || rd_always_less(a, b) || rd_always_less(b, a))
            return rd_int(graph, a == b);
        return NULL;
    case RD_OP_AND:
    case RD_OP_OR:
        if (!is_condition(a) || !is_condition(b) || !(rd_is_constant(a) || rd_is_constant(b)))
            return NULL;
        return rd_is(a, op == RD_OP_AND) || rd_is(b, op == RD_OP_OR) ? b : a;
    default:
        return NULL;
    }
}

static rd_term *simplify_real(enum rd_op op, rd_term *a, rd_term *b)
{
    switch (op) {
    case RD_OP_ADD:
        return rd_is(b, 0) ? a : rd_is(a, 0) ? b : NULL;
    case RD_OP_SUB:
        return rd_is(b, 0) ? a : NULL;
    case RD_OP_MUL:
        return rd_is(b, 1) ? a : rd_is(a, 1) ? b : NULL;
    case RD_OP_DIV:
        return rd_is(b, 1) ? a : NULL;
    case RD_OP_POW:
        return rd_is(b, 1)   ? a
               : rd_is(b, 2) ? rd_mul(a, a)
               : rd_is(b, 3) ? rd_mul(rd_mul(a, a), a)
                             : NULL;
    default:
        return NULL;
    }
}

rd_term *rd_binary(enum rd_op op, rd_term *a, rd_term *b)
{
    enum rd_kind_of_number type = op == RD_OP_LESS || op == RD_OP_EQUAL ? RD_WHOLE : a->type;
    if (a->type != b->type)
        rd_reject(a->graph, "its inputs have different types");
    if (a->type != RD_WHOLE && (op == RD_OP_QUOTIENT || op >= RD_OP_AND))
        rd_reject(a->graph, "it takes integers");
    if (rd_is_constant(a) && rd_is_constant(b))
        return rd_number_term(a->graph, type, rd_compute(op, a->type, a->value, b->value));
    rd_term *simple = a->type == RD_WHOLE ? simplify_whole(op, a, b) : simplify_real(op, a, b);
    return simple ? simple
                  : rd_make(
                        (rd_term){.op = op, .type = type, .count = 2, .args = (rd_term *[]){a, b}});
}

rd_term *rd_plus(rd_term *a, int64_t b)
{
    return rd_add(a, rd_int(a->graph, b));
}

rd_term *rd_times(rd_term *a, int64_t b)
{
    return rd_mul(a, rd_int(a->graph, b));
}

rd_term *rd_remainder(rd_term *a, rd_term *b)
{
    return rd_sub(a, rd_mul(b, rd_quotient(a, b)));
}

rd_term *rd_not(rd_term *condition)
{
    return rd_sub(rd_int(condition->graph, 1), condition);
}

rd_term *rd_negate(rd_term *a)
{
    return rd_mul(a, rd_like(a, -1));
}

rd_term *rd_clamp(rd_term *a, rd_term *low, rd_term *high)
{
    return rd_min(rd_max(a, low), high);
}

static rd_term *choose(enum rd_op op, rd_term *condition, rd_term *a, rd_term *b)
{
    if (a->type != b->type || condition->type != RD_WHOLE)
        rd_reject(a->graph, "its inputs have different types");
    if (rd_is_constant(condition) || a == b)
        return rd_is(condition, 0) ? b : a;
    return rd_make(
        (rd_term){.op = op, .type = a->type, .count = 3, .args = (rd_term *[]){condition, a, b}});
}

rd_term *rd_select(rd_term *condition, rd_term *a, rd_term *b)
{
    return choose(RD_OP_SELECT, condition, a, b);
}

rd_term *rd_branch(rd_term *condition, rd_term *a, rd_term *b)
{
    return choose(RD_OP_BRANCH, condition, a, b);
}

rd_term *rd_apply(const struct rd_function *function, rd_term *a)
{
    if (a->type == RD_WHOLE)
        rd_reject(a->graph, "it takes floating-point numbers");
    if (rd_is_constant(a))
        return rd_like(a, function->apply(a->value.real));
    /* As in a GELU, where a division would cost more than the last bit is worth. */
    if (function == &rd_erf && a->op == RD_OP_DIV && rd_is_constant(a->args[1]) &&
        isnormal((float)(1 / a->args[1]->value.real)))
        a = rd_mul(a->args[0], rd_like(a, 1 / a->args[1]->value.real));
    return rd_make((rd_term){
        .op = RD_OP_FUNCTION, .type = a->type, .function = function, .count = 1, .args = &a});
}

rd_term *rd_cast(enum rd_element element, rd_term *a)
{
    const struct rd_element_type *to = &rd_elements[element];
    if (rd_is_constant(a))
        return rd_number_term(a->graph, to->kind, rd_convert(element, a->type, a->value));
    if (a->type == to->kind &&
        (a->type == RD_WHOLE ? a->low >= to->low && a->high <= to->high : element != RD_F16))
        return a;
    if (element == RD_BOOL)
        return rd_not(rd_equal(a, rd_like(a, 0)));
    return rd_make(
        (rd_term){.op = RD_OP_CAST, .type = to->kind, .tag = element, .count = 1, .args = &a});
}

rd_term *rd_cast_like(rd_term *like, rd_term *a)
{
    return rd_cast(rd_widest(like->type), a);
}

rd_term *rd_check(rd_term *index, rd_term *size, int status)
{
    if (index->type != RD_WHOLE)
        rd_reject(index->graph, "its indices are not integers");
    if (index->low >= 0 && rd_always_less(index, size))
        return index;
    if (index->high < 0 && index->low > INT64_MIN && !rd_is(size, 0) &&
        never_above(rd_negate(index), size))
        return rd_add(index, size);
    /* Not rd_make(): a size of 1 leaves one value, and the check must stay. */
    return rd_intern(index->graph, &(rd_term){.op = RD_OP_CHECK,
                                              .type = RD_WHOLE,
                                              .tag = status,
                                              .count = 2,
                                              .args = (rd_term *[]){index, size}});
}

rd_term *rd_call(enum rd_kind_of_number type, const char *name, unsigned count, rd_term **args)
{
    return rd_make(
        (rd_term){.op = RD_OP_CALL, .type = type, .name = name, .count = count, .args = args});
}
