/* Questions about steps that several passes ask. */
#include "daemon/compiler/onnx/plan/plan.h"

#include "daemon/compiler/onnx/ir/polynomial.h"

struct visit {
    rd_visitor *visit;
    void *context;
    bool writes;
};

static bool visit_part(rd_term *part, void *context)
{
    const struct visit *v = context;
    if (part->array && part->op != RD_OP_READ && (part->op == RD_OP_STORE) == v->writes)
        v->visit(part->array, v->writes, v->context);
    return false;
}

void rd_visit_arrays(const rd_step *step, rd_visitor *visit, void *context)
{
    const struct rd_attention *a = step->attention;
    rd_array *read[] = {step->norm       ? step->norm->x
                        : step->prologue ? NULL
                                         : step->x,
                        step->residual, a ? a->operands[0].array : NULL,
                        a ? a->operands[1].array : NULL, a ? a->operands[2].array : NULL};
    rd_array *written[] = {step->body->op == RD_OP_LIST ? NULL : step->result,
                           step->convolution ? step->convolution->work : NULL};
    if (step->prologue)
        rd_visit_arrays(step->prologue, visit, context);
    rd_find_part(step->body, visit_part, &(struct visit){visit, context, false});
    for (size_t i = 0; i < sizeof read / sizeof(rd_array *); i++)
        if (read[i])
            visit(read[i], false, context);
    rd_find_part(step->body, visit_part, &(struct visit){visit, context, true});
    for (size_t i = 0; i < sizeof written / sizeof(rd_array *); i++)
        if (written[i])
            visit(written[i], true, context);
}

bool rd_step_has(const rd_step *step, bool (*wanted)(rd_term *part, void *context))
{
    return rd_find_part(step->body, wanted, NULL) ||
           (step->prologue && rd_step_has(step->prologue, wanted));
}

struct reads {
    const rd_array *array;
    unsigned count;
};

static void count_read(rd_array *array, bool writes, void *context)
{
    struct reads *reads = context;
    reads->count += !writes && array == reads->array;
}

unsigned rd_count_reads(const rd_step *step, const rd_array *array)
{
    struct reads reads = {array, 0};
    if (step->result)
        rd_visit_arrays(step, count_read, &reads);
    return reads.count;
}

struct rd_size_class *rd_class_of(struct rd_plan *plan, rd_term *size)
{
    rd_graph *graph = plan->graph;
    rd_term *unit = rd_is_constant(size) ? rd_int(graph, 1)
                                         : rd_quotient(size, rd_int(graph, rd_coefficient(size)));
    RD_EACH_ITEM (struct rd_size_class, known, plan->classes)
        if (known->unit == unit)
            return known;
    struct rd_size_class *class = rd_graph_allocate(graph, 1, sizeof *class);
    *class = (struct rd_size_class){unit, (unsigned)plan->classes.count, 0};
    RD_APPEND(graph, plan->classes, class);
    return class;
}

rd_term *rd_body_at(const rd_step *map, rd_term *flat)
{
    const rd_array *result = map->result;
    return rd_substitute(map->body, result->index.count, result->index.at,
                         rd_unflatten(flat, result->shape).at);
}

rd_array *rd_loaded_whole(const rd_term *term, const rd_term *flat, const rd_term *size)
{
    return term->op == RD_OP_LOAD && term->args[0] == flat && rd_size(term->array) == size
               ? term->array
               : NULL;
}

rd_array *rd_by_column(const rd_step *step, rd_term *term)
{
    rd_graph *graph = term->graph;
    if ((term->depends & ~(unsigned)RD_ON_MEMORY) ||
        term->variable_count > rd_uses(term, step->column))
        return NULL;
    rd_array *values = rd_array_new(graph, RD_F32, RD_TUPLE(rd_int(graph, step->width)));
    return rd_define(values, rd_substitute_one(term, step->column, values->index.at[0]));
}
