/*
 * Joins steps, since each costs a barrier. A product takes in the map after it, and the layer norm
 * or the small map before it, and the three that feed an attention become one. A step that has been
 * taken in is left with no result.
 */
#include "daemon/compiler/onnx/ir/polynomial.h"
#include "daemon/compiler/onnx/plan/plan.h"

#define MAX_INPUT_SIZE 200 /* terms, of a map that every block of a product works out */
#define ALIGNED_COLUMNS 8  /* 16 bytes of f16 */

/* Reading an input where it lies saves a copy, but costs a search for each piece that is read. */
#define MAX_WEIGHTS_FOR_INPUT (1 << 22)

static void count_reader(rd_array *array, bool writes, void *context)
{
    (void)context;
    array->readers += !writes;
}

static void count_readers(const struct rd_plan *plan)
{
    RD_EACH_ITEM (rd_array, array, plan->graph->arrays)
        array->readers = 0;
    RD_EACH_ITEM (rd_step, step, plan->steps)
        rd_visit_arrays(step, count_reader, NULL);
}

static bool loads(rd_term *part, void *array)
{
    return part->array == array;
}

/* The product that fills an array for one reader alone, or NULL. */
static rd_step *sole_product(const rd_array *array)
{
    rd_step *step = array->step;
    bool fills = step && step->kind == RD_PRODUCT && step->result == array;
    return fills && array->readers == 1 && !array->changes ? step : NULL;
}

static bool take_epilogue(rd_step *product, rd_step *map)
{
    rd_array *sums = product->result, *result = map->result;
    if (rd_size(sums) != rd_size(result) || product->loop != map->loop ||
        (product->convolution && result->storage != RD_IN_WORKSPACE))
        return false;
    rd_term *body = rd_replace(rd_body_at(map, product->place), rd_element_at(sums, product->place),
                               product->body);
    if (rd_find_part(body, loads, sums))
        return false;
    *map = *product; /* in the map's place, where all else that it reads is ready */
    map->body = body;
    map->result = result;
    product->result = NULL;
    return true;
}

struct search {
    RD_LIST(rd_step) products;
};

static void note_product(rd_array *array, bool writes, void *context)
{
    struct search *s = context;
    if (!writes && sole_product(array))
        RD_APPEND(array->graph, s->products, array->step);
}

static void fuse_epilogue(rd_step *map)
{
    struct search s = {0};
    if (map->kind != RD_MAP || map->body->type != RD_SINGLE || (map->body->depends & RD_ON_REDUCE))
        return;
    rd_visit_arrays(map, note_product, &s);
    while (s.products.count && !take_epilogue(s.products.items[s.products.count - 1], map))
        s.products.count--;
}

static bool adds_to_sum(rd_term *part, void *sum)
{
    return part->op == RD_OP_ADD && part->type == RD_SINGLE &&
           (part->args[0] == sum || part->args[1] == sum);
}

/* What is first added to the sums can be loaded while the product runs. */
static bool take_addend(rd_step *step)
{
    rd_term *added = rd_find_part(step->body, adds_to_sum, step->sum);
    if (!added ||
        rd_uses(rd_replace(step->body, added, rd_named(added->graph, RD_SINGLE, "", 0)), step->sum))
        return false;
    rd_term *addend = added->args[added->args[0] == step->sum];
    rd_array *whole = rd_loaded_whole(addend, step->place, rd_size(step->result));
    rd_array *bias = step->bias ? NULL : rd_by_column(step, addend);
    if (bias)
        step->bias = bias;
    else if (whole && whole->storage == RD_IN_WORKSPACE && !step->residual &&
             (step->convolution || rd_is_row_major(step)))
        step->residual = whole;
    else
        return false;
    step->body = rd_replace(step->body, added, step->sum);
    return true;
}

/* The map that fills an array for one reader alone, if all it does is load; or NULL. */
static rd_step *sole_copy(const rd_array *array)
{
    rd_step *step = array->step;
    bool copies = step && step->kind == RD_MAP && step->body->op == RD_OP_LOAD;
    return copies && array->readers == 1 && !array->changes ? step : NULL;
}

static void read_input_in_place(rd_step *product)
{
    rd_array *x = product->x;
    rd_step *copy = sole_copy(x);
    rd_array *source =
        copy ? rd_loaded_whole(copy->body, rd_flatten(x->graph, x->index, x->shape), rd_size(x))
             : NULL;
    if (!source || (source->storage != RD_IN_REQUEST && source->storage != RD_IN_STATE) ||
        product->convolution || !rd_is_row_major(product) ||
        product->depth * product->width > MAX_WEIGHTS_FOR_INPUT)
        return;
    product->x = source;
    copy->result = NULL;
}

/* An operand that is some columns of a wider array is read there. */
static void read_columns_in_place(const rd_step *step, struct rd_matrix *operand)
{
    rd_step *copy = sole_copy(operand->array);
    rd_term *load = copy ? rd_body_at(copy, step->place) : NULL;
    if (!load || load->op != RD_OP_LOAD || load->array->storage != RD_IN_WORKSPACE ||
        load->array->changes)
        return;
    rd_term *stride = rd_exact_quotient(rd_size(load->array), step->rows);
    if (!stride || !rd_is_constant(stride))
        return;
    rd_term *offset = rd_sub(load->args[0], rd_add(rd_mul(step->row, stride), step->column));
    if (!rd_is_constant(offset) || offset->low % ALIGNED_COLUMNS)
        return;
    *operand = (struct rd_matrix){load->array, offset->low, stride->low};
    copy->result = NULL;
}

static bool varies(rd_term *part, void *context)
{
    (void)context;
    return part->op == RD_OP_SYMBOL || (part->array && part->array->storage != RD_IN_WEIGHTS);
}

static bool can_merge(const rd_step *attention, rd_step *const parts[3])
{
    for (int i = 0; i < 3; i++) {
        const rd_step *part = parts[i];
        if (!part || part->x != parts[0]->x || part->depth != parts[0]->depth ||
            part->width != attention->width || part->residual || !rd_is_row_major(part) ||
            part->convolution || rd_uses(part->body, part->row) ||
            rd_find_part(part->body, varies, NULL))
            return false;
    }
    return attention->width % ALIGNED_COLUMNS == 0;
}

/* Makes one product of those that give the queries, the keys and the values. */
static void merge_projections(const struct rd_plan *plan, rd_step *attention)
{
    rd_graph *graph = plan->graph;
    struct rd_matrix *operands = attention->attention->operands;
    rd_step *parts[3], *first = NULL;
    int64_t width = attention->width;
    for (int i = 0; i < 3; i++)
        parts[i] = sole_product(operands[i].array);
    if (!can_merge(attention, parts))
        return;

    rd_array *all =
        rd_array_new(graph, RD_F32, RD_TUPLE(attention->rows, rd_int(graph, 3 * width)));
    rd_step *merged =
        rd_step_new(RD_PRODUCT, rd_define_in(all, RD_IN_WORKSPACE), attention->rows, 3 * width);
    rd_term *bias = NULL;
    merged->x = parts[0]->x;
    merged->depth = parts[0]->depth;
    merged->sum = parts[0]->sum;
    for (int i = 0; i < 3; i++) {
        rd_term *column = rd_plus(merged->column, -i * width),
                *before = rd_less(column, rd_int(graph, 0));
        rd_term *body =
            rd_substitute(parts[i]->body, 2, (rd_term *[]){parts[i]->column, parts[i]->sum},
                          (rd_term *[]){column, merged->sum});
        rd_term *own = parts[i]->bias ? rd_read_flat(parts[i]->bias, column) : rd_like(body, 0);
        merged->body = i ? rd_branch(before, merged->body, body) : body;
        bias = i ? rd_branch(before, bias, own) : own;
        RD_APPEND(graph, merged->weights, parts[i]->weights.items[0]);
        operands[i] = (struct rd_matrix){all, i * width, 3 * width};
        parts[i]->result = NULL;
    }
    merged->bias = rd_by_column(merged, bias);
    RD_EACH_ITEM (rd_step, step, plan->steps)
        if (!first && (step == parts[0] || step == parts[1] || step == parts[2]))
            *(first = all->step = step) = *merged;
}

static bool loads_changing(rd_term *part, void *context)
{
    (void)context;
    return part->array && part->array->changes;
}

static rd_term *inline_map(rd_term *term, void *map)
{
    return term->op == RD_OP_LOAD && term->array == ((rd_step *)map)->result
               ? rd_body_at(map, term->args[0])
               : NULL;
}

/* Whether a product can work out its input itself, rather than wait for the step that does. */
static bool take_input(rd_step *product, rd_step *before)
{
    if (before->kind == RD_LAYER_NORM)
        return rd_count_reads(product, before->result) == 1 && product->depth == before->width;
    if (product->residual == before->result || product->rows->low > RD_FEW_ROWS ||
        before->body->size > MAX_INPUT_SIZE || (before->body->depends & RD_ON_REDUCE))
        return false;
    product->body = rd_rewrite_fully(product->body, inline_map, before);
    return true;
}

/* A layer norm or a small map goes into the first step to need it, if that is a product. */
static void fuse_prologue(const struct rd_plan *plan, size_t at)
{
    rd_step *before = plan->steps.items[at], *next = NULL;
    rd_array *x = before->result;
    if (!x || x->storage != RD_IN_WORKSPACE || x->changes || before->loop ||
        rd_find_part(before->body, loads_changing, NULL) ||
        (before->norm && before->norm->x && before->norm->x->changes))
        return;
    while (!next && ++at < plan->steps.count)
        next = rd_count_reads(plan->steps.items[at], x) ? plan->steps.items[at] : NULL;
    if (next && next->x == x && !next->convolution && !next->loop && take_input(next, before)) {
        *(next->prologue = rd_graph_allocate(plan->graph, 1, sizeof *before)) = *before;
        before->result = NULL;
    }
}

void rd_fuse_steps(struct rd_plan *plan)
{
    count_readers(plan);
    RD_EACH_ITEM (rd_step, step, plan->steps) {
        fuse_epilogue(step);
        rd_find_layer_norm(step);
    }
    RD_EACH_ITEM (rd_step, step, plan->steps) {
        if (step->result && step->kind == RD_PRODUCT) {
            while (take_addend(step))
                continue;
            read_input_in_place(step);
        } else if (step->kind == RD_ATTENTION) {
            merge_projections(plan, step);
            for (int i = 0; i < 3; i++)
                read_columns_in_place(step, &step->attention->operands[i]);
        }
    }

    for (size_t i = 0; i < plan->steps.count; i++)
        plan->steps.items[i]->order = i;
    RD_EACH_ITEM (rd_step, step, plan->steps)
        if (step->result && step->has_gates)
            rd_fuse_gates(plan, step);

    size_t kept = 0;
    for (size_t i = 0; i < plan->steps.count; i++) {
        rd_step *step = plan->steps.items[i];
        if (step->kind == RD_LAYER_NORM || step->kind == RD_MAP)
            fuse_prologue(plan, i);
        if (step->result)
            plan->steps.items[kept++] = step;
    }
    plan->steps.count = kept;
    count_readers(plan);
}
