/*
 * Decides which arrays get memory and a step, and inlines the others where they are read.
 *
 * It goes from the outputs back, so when it comes to an array it knows every read of it: in which
 * step, and how many times a typical request makes it. An array is inlined unless that would repeat
 * its work. A reduction that is the same for a whole row counts once for the row, since the code
 * works it out ahead. So a softmax, or a normalisation in nine nodes, is one step.
 */
#include "daemon/compiler/onnx/ir/evaluate.h"
#include "daemon/compiler/onnx/plan/plan.h"

#define MAX_STEP_SIZE 1000      /* terms */
#define MAX_GATHERING_SIZE 5000 /* of one that joins the embeddings of hundreds of features */
#define CHEAP_SIZE 16           /* terms, as in a cast of an input */
#define MOST_PASSES 3           /* over a row, as a normalisation makes */

struct rd_use {
    rd_term *read;
    rd_step *step;
    double times;
};

/* How many times a step works out a term that is outside all reductions' loops. */
static double times_ahead(const rd_step *step, const rd_term *term)
{
    double all = rd_typical(rd_size(step->result));
    rd_term *last = rd_last_variable(step->result);
    if (step->kind != RD_MAP)
        return all;
    return rd_is_constant(last) || rd_uses(term, last) ? all : all / rd_typical(last->extent);
}

static void note_use(rd_step *step, rd_term *read, double times)
{
    rd_array *array = read->array;
    rd_charge(array->graph, (double)array->uses.count);
    RD_EACH_ITEM (struct rd_use, known, array->uses)
        if (known->read == read && known->step == step)
            return;
    struct rd_use *use = rd_graph_allocate(array->graph, 1, sizeof *use);
    *use = (struct rd_use){read, step, rd_is_closed(read) ? times_ahead(step, read) : times};
    RD_APPEND(array->graph, array->uses, use);
}

static void walk_uses(rd_step *step, rd_term *term, double times, uint64_t walk)
{
    if (term->walk == walk || !(term->depends & RD_ON_MEMORY))
        return;
    term->walk = walk;
    rd_charge(term->graph, 1);
    step->size++;
    if (term->op == RD_OP_READ)
        note_use(step, term, times);
    else if (term->array)
        term->array->needed = true;
    if (term->op == RD_OP_REDUCE)
        times = (rd_is_closed(term) ? times_ahead(step, term) : times) *
                rd_typical(term->args[0]->extent);
    for (unsigned i = 0; i < term->count; i++)
        walk_uses(step, term->args[i], times, walk);
}

static void note_uses(rd_step *step, rd_term *term, double times)
{
    walk_uses(step, term, times, ++term->graph->walks);
}

static bool is_costly(rd_term *part, void *context)
{
    (void)context;
    return part->op == RD_OP_READ || part->op == RD_OP_FUNCTION || part->op == RD_OP_CALL;
}

static bool is_worth_inlining(const rd_array *array)
{
    const rd_step *first = array->uses.items[0]->step;
    bool one_step = true, to_maps = true, to_outputs = true;
    bool gathers = array->body->op == RD_OP_LOAD || array->body->op == RD_OP_READ;
    double passes = 0;
    RD_EACH_ITEM (struct rd_use, use, array->uses) {
        if (use->step->size > (gathers ? MAX_GATHERING_SIZE : MAX_STEP_SIZE))
            return false;
        passes += use->times / rd_typical(rd_size(array));
        to_maps &= use->step->kind == RD_MAP;
        one_step &= use->step == first;
        to_outputs &= use->step->result->storage == RD_IN_REPLY;
    }
    if (array->body->depends & RD_ON_REDUCE)
        return one_step && passes <= 1;
    if (gathers)
        return true; /* its copy would be no quicker to read */
    if (to_maps && !array->follows_product && array->body->size <= CHEAP_SIZE &&
        !rd_find_part(array->body, is_costly, NULL))
        return true;
    if (passes <= 1)
        return one_step || !array->follows_product;
    /* What a product can store as it finishes costs no step. */
    return passes <= MOST_PASSES && (one_step ? !array->follows_product : to_outputs);
}

static void inline_array(rd_array *array)
{
    RD_EACH_ITEM (struct rd_use, use, array->uses) {
        rd_term *read = use->read;
        read->inlined = rd_substitute(array->body, read->count, array->index.at, read->args);
        note_uses(use->step, read->inlined, use->times);
    }
}

static void need(rd_array *array, bool writes, void *context)
{
    (void)context;
    array->needed |= !writes;
}

static bool has_effect(const rd_array *array)
{
    const rd_term *body = array->body;
    for (unsigned i = 0; body->op == RD_OP_LIST && i < body->count; i++) {
        const rd_array *target = body->args[i]->array;
        if (target->needed || target->uses.count || target->storage == RD_IN_STATE)
            return true;
    }
    return array->storage == RD_IN_REPLY;
}

/* Gives the array's step, or NULL if it needs none. */
static rd_step *decide(rd_array *array)
{
    bool given = array->storage == RD_IN_WEIGHTS || array->storage == RD_IN_REQUEST ||
                 array->storage == RD_IN_STATE;
    if (given || (!array->needed && !array->uses.count && !has_effect(array)))
        return NULL;
    if (array->storage == RD_NOWHERE && array->body->op != RD_OP_LIST) {
        if (is_worth_inlining(array)) {
            inline_array(array);
            return NULL;
        }
        array->storage = RD_IN_WORKSPACE;
    }
    if (rd_is(rd_size(array), 0))
        return NULL;

    rd_step *step = array->step;
    if (step) {
        rd_visit_arrays(step, need, NULL);
    } else {
        step = array->step = rd_graph_allocate(array->graph, 1, sizeof *step);
        *step =
            (rd_step){.kind = RD_MAP, .result = array, .body = array->body, .loop = array->loop};
    }
    note_uses(step, step->body, rd_typical(rd_size(array)));
    return step;
}

static rd_term *resolve(rd_term *term, void *context)
{
    (void)context;
    if (term->op == RD_OP_READ && term->array->storage == RD_NOWHERE)
        return term->inlined;
    if (term->op == RD_OP_READ)
        return rd_element_at(
            term->array,
            rd_flatten(term->graph, rd_tuple_of(term->count, term->args), term->array->shape));
    if (term->op == RD_OP_LOAD && term->array->same_as)
        return rd_element_at(term->array->same_as, term->args[0]);
    return term->depends & RD_ON_MEMORY ? NULL : term;
}

static rd_array *memory_of(rd_array *array)
{
    return array && array->same_as ? array->same_as : array;
}

/* A map that would copy an array as it lies needs no step, but shares its memory. */
static bool is_needless_copy(const rd_step *step)
{
    rd_array *copy = step->result;
    rd_array *source = rd_loaded_whole(
        step->body, rd_flatten(copy->graph, copy->index, copy->shape), rd_size(copy));
    if (step->kind != RD_MAP || !source || source->storage != RD_IN_WORKSPACE ||
        copy->storage != RD_IN_WORKSPACE || source->changes || copy->changes)
        return false;
    if (source->element != copy->element && copy->body->type != RD_SINGLE)
        return false;
    copy->same_as = source;
    return true;
}

void rd_choose_steps(struct rd_plan *plan)
{
    rd_graph *graph = plan->graph;
    RD_LIST(rd_step) backwards = {0};
    for (size_t i = graph->arrays.count; i--;) {
        rd_step *step = decide(graph->arrays.items[i]);
        if (step)
            RD_APPEND(graph, backwards, step);
    }
    for (size_t i = backwards.count; i--;) {
        rd_step *step = backwards.items[i];
        step->body = rd_rewrite_fully(step->body, resolve, NULL);
        step->x = memory_of(step->x);
        for (int j = 0; step->attention && j < 3; j++)
            step->attention->operands[j].array = memory_of(step->attention->operands[j].array);
        if (!is_needless_copy(step))
            RD_APPEND(graph, plan->steps, step);
    }
}
