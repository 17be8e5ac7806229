/* Recognises a layer norm by what it computes, since exporters spell it in several ways. */
#include "daemon/compiler/onnx/plan/plan.h"

/* If `*term` is `op` of something and a constant for each column, takes that constant off. */
static rd_array *take_factor(const rd_step *step, rd_term **term, enum rd_op op)
{
    for (int i = 0; (*term)->op == op && i < 2; i++) {
        rd_array *values = rd_by_column(step, (*term)->args[i]);
        if (values) {
            *term = (*term)->args[!i];
            return values;
        }
    }
    return NULL;
}

/* Whether `mean` is that of `value` over the columns. */
static bool is_mean(const rd_step *step, const rd_term *mean, const rd_term *value)
{
    if (mean->op != RD_OP_DIV || !rd_is(mean->args[1], (double)step->width))
        return false;
    const rd_term *sum = mean->args[0];
    return sum->op == RD_OP_REDUCE && sum->tag == RD_OP_ADD && !rd_uses(sum, step->column) &&
           sum->args[0]->extent == step->column->extent &&
           rd_substitute_one(sum->args[1], sum->args[0], step->column) == value;
}

/* Gives x, if `term` is (x - mean) / sqrt(variance + epsilon). */
static rd_term *take_standardised(const rd_step *step, const rd_term *term, double *epsilon)
{
    if (term->op != RD_OP_DIV || term->args[0]->op != RD_OP_SUB ||
        term->args[1]->function != &rd_sqrt)
        return NULL;
    rd_term *centred = term->args[0], *x = centred->args[0], *padded = term->args[1]->args[0];
    if (padded->op != RD_OP_ADD || !rd_is_constant(padded->args[1]) || (x->depends & RD_ON_REDUCE))
        return NULL;
    *epsilon = padded->args[1]->value.real;
    return is_mean(step, centred->args[1], x) &&
                   is_mean(step, padded->args[0], rd_mul(centred, centred))
               ? x
               : NULL;
}

void rd_find_layer_norm(rd_step *step)
{
    rd_array *result = step->result;
    rd_graph *graph = result->graph;
    rd_term *last = rd_last_variable(result);
    if (step->kind != RD_MAP || step->body->type != RD_SINGLE ||
        !(step->body->depends & RD_ON_REDUCE) || rd_is_constant(last) ||
        !rd_is_constant(last->extent))
        return;
    rd_step *found = rd_step_new(RD_LAYER_NORM, result, rd_quotient(rd_size(result), last->extent),
                                 last->extent->low);
    struct rd_layer_norm *norm = found->norm = rd_graph_allocate(graph, 1, sizeof *norm);
    rd_term *term = rd_body_at(step, found->place);
    result->step = step;
    norm->beta = take_factor(found, &term, RD_OP_ADD);
    norm->gamma = take_factor(found, &term, RD_OP_MUL);
    found->body = take_standardised(found, term, &norm->epsilon);
    if (!found->body)
        return;

    rd_array *x = rd_loaded_whole(found->body, found->place, rd_size(result));
    norm->x = x && x->storage == RD_IN_WORKSPACE ? x : NULL;
    found->body = norm->x ? rd_int(graph, 0) : found->body;
    *step = *found;
}
