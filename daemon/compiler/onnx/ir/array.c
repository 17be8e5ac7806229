/* Defines arrays, and reads them. */
#include "daemon/compiler/onnx/ir/array.h"

#include "daemon/compiler/onnx/ir/evaluate.h"
#include "daemon/compiler/onnx/ir/shape.h"

#define MAX_FOLDED_COST 2e8 /* a constant that costs more is left to the device */
#define MAX_SCANNED 65536   /* elements that are looked at for their bounds */

/* The product of several dynamic axes could wrap. */
static void require_countable(const rd_array *array)
{
    rd_term *size = rd_size(array), *product = rd_cast(RD_F64, rd_int(array->graph, 1));
    if (!rd_is_size(size))
        rd_reject(array->graph, "a tensor has too many dynamic axes");
    for (unsigned i = 0; i < size->count; i++)
        product = rd_is_constant(size->args[i]) ? product
                                                : rd_mul(product, rd_cast(RD_F64, size->args[i]));
    rd_require(rd_less(product, rd_like(product, 2.0 * RD_MAX_SIZE)),
               "the request would make a tensor of more than 2^31 elements");
}

rd_array *rd_array_new(rd_graph *graph, enum rd_element element, struct rd_tuple shape)
{
    rd_array *array = rd_graph_allocate(graph, 1, sizeof *array);
    double least = 1;
    *array = (rd_array){.graph = graph,
                        .element = element,
                        .low = rd_elements[element].low,
                        .high = rd_elements[element].high};
    for (unsigned i = 0; i < shape.count; i++) {
        rd_term *size = rd_as_size(shape.at[i]);
        rd_push(&array->shape, size);
        rd_push(&array->index, rd_variable(size));
        array->depends |= size->depends & RD_ON_SHAPE;
        least *= size->low > 1 ? (double)size->low : 1;
    }
    array->size = rd_tuple_product(graph, array->shape);
    if (least > RD_MAX_SIZE)
        rd_reject(graph, "a tensor of shape %s is too large; the limit is %lld elements",
                  rd_sizes_text(graph, array->shape), (long long)RD_MAX_SIZE);
    if (array->size->high >= RD_MAX_PRODUCT)
        require_countable(array);
    return array;
}

static rd_array *add_to_graph(rd_array *array, rd_term *body)
{
    array->body = body;
    array->loop = array->graph->loop;
    RD_APPEND(array->graph, array->graph->arrays, array);
    return array;
}

rd_array *rd_define_in(rd_array *array, enum rd_storage storage)
{
    array->storage = storage;
    if (storage != RD_IN_WEIGHTS)
        array->depends |= RD_ON_DATA;
    return add_to_graph(array,
                        rd_element_at(array, rd_flatten(array->graph, array->index, array->shape)));
}

static rd_array *define_data(rd_array *array, enum rd_element data_as, const void *data)
{
    enum rd_kind_of_number kind = rd_elements[array->element].kind;
    size_t count = (size_t)rd_size(array)->high;
    if (count && count <= MAX_SCANNED) {
        union rd_number first = rd_element_get(data_as, data, 0);
        int64_t low = first.whole, high = first.whole;
        for (size_t i = 1; i < count; i++) {
            int64_t bits = rd_element_get(data_as, data, i).whole;
            low = bits < low ? bits : low;
            high = bits > high ? bits : high;
        }
        if (low == high)
            return add_to_graph(array, rd_number_term(array->graph, kind, first));
        if (kind == RD_WHOLE) {
            array->low = low;
            array->high = high;
        }
    }
    array->data = data;
    array->data_as = data_as;
    return rd_define_in(array, RD_IN_WEIGHTS);
}

rd_array *rd_constant(rd_graph *graph, enum rd_element element, struct rd_tuple shape,
                      const void *data)
{
    return define_data(rd_array_new(graph, element, shape), element, data);
}

static bool inherit_origin(rd_term *part, void *context)
{
    rd_array *array = context;
    if (part->array && rd_size(part->array) == rd_size(array)) {
        array->follows_product |= part->array->follows_product;
        array->scores = array->scores ? array->scores : part->array->scores;
    }
    return false;
}

/* Such as a row's mean, which no product can have while it is still making that row. */
static bool reads_other_size(rd_term *part, void *array)
{
    return part->op == RD_OP_READ && (part->depends & RD_ON_DATA) &&
           rd_size(part->array) != rd_size(array);
}

/* What is the same all along an axis, as an expanded mask is, is defined once and broadcast. */
static rd_term *without_repeats(const rd_array *array)
{
    struct rd_tuple shape = array->shape;
    bool repeats = false;
    for (unsigned i = 0; i < shape.count; i++)
        if (!rd_is_constant(array->index.at[i]) && !rd_uses(array->body, array->index.at[i])) {
            shape.at[i] = rd_int(array->graph, 1);
            repeats = true;
        }
    if (!repeats)
        return array->body;
    rd_array *once = rd_array_new(array->graph, array->element, shape);
    rd_define(once, rd_substitute(array->body, shape.count, array->index.at, once->index.at));
    return rd_read_broadcast(once, array->index);
}

rd_array *rd_define(rd_array *array, rd_term *body)
{
    rd_graph *graph = array->graph;
    if (body->type != rd_elements[array->element].kind)
        rd_reject(graph, "its inputs have types that it does not take");
    if (rd_is(rd_size(array), 0))
        body = rd_like(body, 0);
    if (body->type == RD_WHOLE) {
        body = rd_cast(array->element, body);
        array->low = body->low;
        array->high = body->high;
    }
    array->body = body;
    array->depends |= body->depends & (RD_ON_SHAPE | RD_ON_DATA);
    if (!(body->depends & RD_ON_REDUCE))
        rd_find_part(body, inherit_origin, array);
    array->follows_product &= !rd_find_part(body, reads_other_size, array);

    if (!rd_is_view(array) && !array->changes)
        body = array->body = without_repeats(array);

    if (rd_array_is_constant(array) && !rd_is_view(array)) {
        size_t count = (size_t)rd_size(array)->high;
        if (!(body->depends & RD_ON_REDUCE) || (double)count * body->cost <= MAX_FOLDED_COST) {
            enum rd_element as =
                array->element == RD_F16 ? RD_F32 : array->element; /* as the device would */
            void *data = rd_graph_allocate(graph, count, rd_elements[as].bytes);
            rd_evaluate_array(array, as, data, count, count);
            return define_data(array, as, data);
        }
        array->depends |= RD_ON_DATA;
    }
    return add_to_graph(array, body);
}

rd_array *rd_vector(rd_graph *graph, struct rd_tuple terms)
{
    rd_array *vector = rd_array_new(graph, RD_I64, RD_TUPLE(rd_int(graph, terms.count)));
    rd_term *body = terms.count ? terms.at[0] : rd_int(graph, 0);
    for (unsigned i = 1; i < terms.count; i++)
        body = rd_select(rd_less(vector->index.at[0], rd_int(graph, i)), body, terms.at[i]);
    return rd_define(vector, body);
}

rd_array *rd_reshaped(rd_array *array, struct rd_tuple shape)
{
    rd_array *view = rd_array_new(array->graph, array->element, shape);
    return rd_define(view, rd_read_flat(array, rd_flatten(array->graph, view->index, view->shape)));
}

rd_array *rd_stored(rd_array *array)
{
    if (array->storage == RD_IN_WORKSPACE || array->storage == RD_IN_WEIGHTS)
        return array;
    if (array->storage != RD_NOWHERE || rd_array_is_constant(array)) {
        rd_array *copy = rd_array_new(array->graph, array->element, array->shape);
        copy->depends = RD_ON_DATA;
        array = rd_define(copy, rd_read(array, copy->index));
    }
    array->storage = RD_IN_WORKSPACE;
    return array;
}

rd_term *rd_last_variable(const rd_array *array)
{
    for (unsigned axis = array->index.count; axis--;)
        if (!rd_is_constant(array->index.at[axis]))
            return array->index.at[axis];
    return rd_int(array->graph, 0);
}

void rd_define_stores(rd_array *domain, unsigned count, rd_term **stores)
{
    domain->depends |= RD_ON_DATA;
    add_to_graph(domain, rd_store_list(domain->graph, count, stores));
}
