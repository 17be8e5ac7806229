/* Sizes and requirements, and their text. */
#include "daemon/compiler/onnx/ir/shape.h"

#define MAX_SHOWN_SIZE 40

static rd_term *ungroup(rd_term *term, void *context)
{
    (void)context;
    return term->op == RD_OP_GROUP                          ? term->args[0]
           : term->op == RD_OP_ADD || term->op == RD_OP_MUL ? NULL
                                                            : term;
}

rd_term *rd_as_size(rd_term *term)
{
    rd_graph *graph = term->graph;
    if (term->type != RD_WHOLE)
        rd_reject(graph, "a size is not an integer");
    if (term->depends & (RD_ON_DATA | RD_ON_MEMORY | RD_ON_REDUCE))
        rd_reject(graph, "a shape depends on the values of a tensor; it may depend only on "
                         "constants and on other shapes");
    if (!rd_is_size(term))
        term = rd_rewrite(term, ungroup, NULL);
    if (term->high < 0)
        rd_reject(graph, "a size comes out as %s", rd_size_text(term));
    if (rd_is_constant(term) || rd_is_size(term))
        return term;
    rd_require(rd_and(rd_less(rd_int(graph, 0), term), rd_less(term, rd_int(graph, RD_MAX_SIZE))),
               "an input is too short or too long: %s must be from 1 to 2^30", rd_size_text(term));
    return rd_intern(
        graph,
        &(rd_term){.op = RD_OP_GROUP, .type = RD_WHOLE, .tag = 1, .count = 1, .args = &term});
}

void rd_require(rd_term *condition, const char *format, ...)
{
    rd_graph *graph = condition->graph;
    if (rd_is(condition, 1))
        return;
    rd_charge(graph, (double)graph->requirements.count);
    RD_EACH_ITEM (struct rd_requirement, known, graph->requirements)
        if (known->condition == condition)
            return;

    va_list args;
    va_start(args, format);
    const char *text = rd_vformat(graph->arena, format, args);
    va_end(args);
    if (rd_is(condition, 0))
        rd_reject(graph, "%s", text);
    struct rd_requirement *requirement = rd_graph_allocate(graph, 1, sizeof *requirement);
    *requirement = (struct rd_requirement){condition, rd_status_for(graph, "%s", text)};
    RD_APPEND(graph, graph->requirements, requirement);
}

/* A table of positions that is cut to a sequence's length sets the limit of that length. */
static bool limit_symbol(rd_term *symbol, const rd_term *other)
{
    const rd_term *least = other->op == RD_OP_GROUP ? other->args[0] : other;
    if (symbol->op != RD_OP_SYMBOL || least->op != RD_OP_MIN)
        return false;
    const rd_term *limit = least->args[least->args[0] == symbol];
    if (least->args[least->args[0] != symbol] != symbol || !rd_is_constant(limit) || limit->low < 1)
        return false;
    symbol->high = limit->high < symbol->high ? limit->high : symbol->high;
    return true;
}

rd_term *rd_same_size(rd_term *a, rd_term *b)
{
    if (a == b || limit_symbol(a, b))
        return a;
    if (limit_symbol(b, a))
        return b;
    if (rd_is_constant(a) && rd_is_constant(b))
        rd_reject(a->graph, "two sizes that must be equal are %s and %s", rd_size_text(a),
                  rd_size_text(b));
    bool first = rd_is_constant(a) != rd_is_constant(b) ? rd_is_constant(a)
                 : a->size != b->size                   ? a->size < b->size
                                                        : a->id < b->id;
    rd_term *simpler = first ? a : b, *other = first ? b : a;
    rd_require(rd_equal(other, simpler), "the inputs' shapes do not agree: %s must equal %s",
               rd_size_text(other), rd_size_text(simpler));
    return simpler;
}

struct rd_tuple rd_broadcast(struct rd_tuple a, struct rd_tuple b)
{
    if (a.count < b.count)
        return rd_broadcast(b, a);
    for (unsigned i = 0; i < b.count; i++) {
        rd_term **size = &a.at[a.count - b.count + i];
        if (!rd_is(b.at[i], 1))
            *size = rd_is(*size, 1) ? b.at[i] : rd_same_size(*size, b.at[i]);
    }
    return a;
}

void rd_broadcast_to(const rd_array *array, struct rd_tuple shape)
{
    if (array->shape.count > shape.count)
        rd_reject(array->graph, "the shape %s does not broadcast to %s",
                  rd_sizes_text(array->graph, array->shape), rd_sizes_text(array->graph, shape));
    for (unsigned i = 0; i < array->shape.count; i++)
        if (!rd_is(array->shape.at[i], 1))
            rd_same_size(array->shape.at[i], shape.at[shape.count - array->shape.count + i]);
}

static const char *operand_text(rd_term *term)
{
    const char *text = rd_size_text(term);
    while (term->op == RD_OP_GROUP)
        term = term->args[0];
    return term->op == RD_OP_ADD ? rd_format(term->graph->arena, "(%s)", text) : text;
}

const char *rd_size_text(rd_term *size)
{
    struct rd_arena *arena = size->graph->arena;
    const char *text =
        size->count && size->size <= MAX_SHOWN_SIZE ? rd_size_text(size->args[0]) : NULL;
    if (rd_is_constant(size))
        return size->type == RD_WHOLE ? rd_format(arena, "%lld", (long long)size->value.whole)
                                      : rd_format(arena, "%g", size->value.real);
    if (size->op == RD_OP_SYMBOL)
        return size->name;
    switch (text ? size->op : RD_OP_NAMED) {
    case RD_OP_GROUP:
    case RD_OP_CAST:
        return text;
    case RD_OP_ADD:
        for (unsigned i = 1; i < size->count; i++) {
            const char *next = rd_size_text(size->args[i]);
            text =
                rd_format(arena, "%s %c %s", text, *next == '-' ? '-' : '+', next + (*next == '-'));
        }
        return text;
    case RD_OP_MUL:
    case RD_OP_DIV:
    case RD_OP_QUOTIENT:
        text = operand_text(size->args[0]);
        for (unsigned i = 1; i < size->count; i++)
            text = rd_format(arena, "%s %c %s", text, size->op == RD_OP_MUL ? '*' : '/',
                             operand_text(size->args[i]));
        return text;
    case RD_OP_MIN:
    case RD_OP_MAX:
        return rd_format(arena, "%s(%s, %s)", size->op == RD_OP_MIN ? "min" : "max", text,
                         rd_size_text(size->args[1]));
    default:
        return "a computed size";
    }
}

const char *rd_sizes_text(rd_graph *graph, struct rd_tuple shape)
{
    const char *text = "";
    for (unsigned i = 0; i < shape.count; i++)
        text = rd_format(graph->arena, "%s%s%s", text, i ? ", " : "", rd_size_text(shape.at[i]));
    return rd_format(graph->arena, "[%s]", text);
}
