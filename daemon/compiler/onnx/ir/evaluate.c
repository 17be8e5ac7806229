/* An interpreter of terms, which folds constants and lays out weights. */
#include "daemon/compiler/onnx/ir/evaluate.h"

#include <math.h>

#include "daemon/compiler/onnx/ir/polynomial.h"

static union rd_number evaluate(rd_term *term);

/* Values that were noted before no longer count. */
static void bind(rd_term *variable, int64_t value)
{
    if (!rd_is_constant(variable))
        variable->evaluated.whole = value;
    variable->graph->walks++;
}

static union rd_number evaluate_reduction(rd_term *term)
{
    union rd_number all = rd_identity(term->tag, term->type);
    int64_t extent = evaluate(term->args[0]->extent).whole;
    rd_charge(term->graph, extent > 0 ? (double)extent * term->args[1]->size : 0);
    for (int64_t i = 0; i < extent; i++) {
        bind(term->args[0], i);
        all = rd_compute(term->tag, term->type, all, evaluate(term->args[1]));
    }
    return all;
}

static union rd_number evaluate_anew(rd_term *term)
{
    rd_term **args = term->args;
    if (term->op == RD_OP_REDUCE)
        return evaluate_reduction(term);
    union rd_number first = term->count ? evaluate(args[0]) : (union rd_number){0};
    int64_t size;
    switch (term->op) {
    case RD_OP_SYMBOL:
        return (union rd_number){term->high < RD_TYPICAL_AXIS ? term->high : RD_TYPICAL_AXIS};
    case RD_OP_LOAD:
        if (!term->array->data || first.whole < 0 || first.whole >= rd_size(term->array)->high)
            return (union rd_number){0};
        return rd_element_get(term->array->data_as, term->array->data, (size_t)first.whole);
    case RD_OP_CHECK:
        size = evaluate(args[1]).whole;
        if (!(term->depends & RD_ON_SHAPE) && (first.whole < -size || first.whole >= size))
            rd_reject(term->graph, "the index %lld is outside an axis of %lld",
                      (long long)first.whole, (long long)size);
        return (union rd_number){first.whole < 0 && size > 0 ? first.whole + size : first.whole};
    case RD_OP_SELECT:
    case RD_OP_BRANCH:
        return evaluate(args[first.whole ? 1 : 2]);
    case RD_OP_CAST:
        return rd_convert(term->tag, args[0]->type, first);
    case RD_OP_FUNCTION:
        return rd_convert(rd_widest(term->type), RD_DOUBLE,
                          (union rd_number){.real = term->function->apply(first.real)});
    default:
        for (unsigned i = 1; term->op >= RD_OP_ADD && i < term->count; i++)
            first = rd_compute(term->op, args[0]->type, first, evaluate(args[i]));
        return first;
    }
}

static union rd_number evaluate(rd_term *term)
{
    if (rd_is_constant(term))
        return term->value;
    if (term->op != RD_OP_VARIABLE && term->walk != term->graph->walks) {
        term->evaluated = evaluate_anew(term);
        term->walk = term->graph->walks;
    }
    return term->evaluated;
}

double rd_typical(rd_term *size)
{
    size->graph->walks++;
    return fmax((double)evaluate(size).whole, 1);
}

/* How far the index of a load moves when `variable` does, if that is always the same. */
static bool find_stride(rd_term *body, rd_term *variable, int64_t *stride)
{
    if (body->op != RD_OP_LOAD || rd_is_constant(variable))
        return false;
    rd_term *index = body->args[0];
    rd_term *rest = rd_substitute_one(index, variable, rd_int(body->graph, 0));
    rd_term *step = rd_exact_quotient(rd_sub(index, rest), variable);
    if (!step || !rd_is_constant(step) || index->low < 0 ||
        index->high >= rd_size(body->array)->high)
        return false;
    *stride = step->value.whole;
    return true;
}

void rd_evaluate_array(rd_array *array, enum rd_element element, void *out, size_t width,
                       size_t stride)
{
    rd_term *body = array->body, *last = rd_last_variable(array);
    size_t count = (size_t)rd_size(array)->high, column = 0, at = 0;
    size_t run = rd_is_constant(last) ? 1 : (size_t)last->extent->high;
    int64_t step = 0;
    bool strided = find_stride(body, last, &step);
    rd_charge(array->graph, (double)count * (strided ? 1 : fmin(body->size, 100)));

    for (size_t first = 0; first < count; first += run) {
        size_t rest = first;
        for (unsigned axis = array->shape.count; axis--;) {
            bind(array->index.at[axis], (int64_t)(rest % (size_t)array->shape.at[axis]->high));
            rest /= (size_t)array->shape.at[axis]->high;
        }
        bind(last, 0);
        int64_t from = strided ? evaluate(body->args[0]).whole : 0;
        for (size_t i = 0; i < run; i++, from += step) {
            if (!strided)
                bind(last, (int64_t)i);
            rd_element_set(
                element, out, at + column,
                strided ? rd_element_get(body->array->data_as, body->array->data, (size_t)from)
                        : evaluate(body));
            if (++column == width) {
                column = 0;
                at += stride;
            }
        }
    }
}
