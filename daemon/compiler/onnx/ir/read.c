/* The terms that read arrays. */
#include "daemon/compiler/onnx/ir/array.h"

#define MAX_VIEW_SIZE 200 /* terms */

bool rd_is_view(const rd_array *array)
{
    const rd_term *body = array->body;
    unsigned depends = body->depends;
    if (body->op == RD_OP_READ || body->op == RD_OP_LOAD) {
        depends = 0;
        for (unsigned i = 0; i < body->count; i++)
            depends |= body->args[i]->depends;
    }
    return !(depends & (RD_ON_MEMORY | RD_ON_REDUCE)) && body->size < MAX_VIEW_SIZE;
}

static rd_term *access(enum rd_op op, rd_array *array, unsigned count, rd_term **args)
{
    return rd_intern(array->graph, &(rd_term){.op = op,
                                              .type = rd_elements[array->element].kind,
                                              .array = array,
                                              .count = count,
                                              .args = args});
}

rd_term *rd_read(rd_array *array, struct rd_tuple index)
{
    bool fixed = true;
    for (unsigned i = 0; i < index.count; i++)
        fixed &= rd_is_constant(index.at[i]);
    /* The elements of shapes are needed now, however they are computed. */
    if (!array->changes && (rd_is_view(array) || (fixed && !(array->depends & RD_ON_DATA))))
        return rd_substitute(array->body, index.count, array->index.at, index.at);
    return access(RD_OP_READ, array, index.count, index.at);
}

rd_term *rd_read_flat(rd_array *array, rd_term *flat)
{
    return rd_read(array, rd_unflatten(flat, array->shape));
}

rd_term *rd_read_broadcast(rd_array *array, struct rd_tuple index)
{
    index = rd_tuple_part(index, index.count - array->shape.count, index.count);
    for (unsigned i = 0; i < index.count; i++)
        if (rd_is(array->shape.at[i], 1))
            index.at[i] = rd_int(array->graph, 0);
    return rd_read(array, index);
}

rd_term *rd_element_at(rd_array *array, rd_term *flat)
{
    enum rd_kind_of_number kind = rd_elements[array->element].kind;
    /* An index outside a constant is on the side of a selection that is not taken. */
    bool outside = rd_is_constant(flat) && (flat->low < 0 || flat->low >= rd_size(array)->high);
    if (outside || rd_is(rd_size(array), 0))
        return rd_number_term(array->graph, kind, (union rd_number){0});
    if (array->data && rd_is_constant(flat))
        return rd_number_term(array->graph, kind,
                              rd_element_get(array->data_as, array->data, (size_t)flat->low));
    return access(RD_OP_LOAD, array, 1, &flat);
}

rd_term *rd_address(rd_array *array, struct rd_tuple index)
{
    rd_term *flat = rd_flatten(array->graph, index, array->shape);
    if (array->storage == RD_NOWHERE) /* it may be a view or a constant, which now needs a step */
        array->storage = RD_IN_WORKSPACE;
    return access(RD_OP_ADDRESS, array, 1, &flat);
}

rd_term *rd_store(rd_array *array, struct rd_tuple index, rd_term *value, rd_term *condition)
{
    return access(RD_OP_STORE, array, 3,
                  (rd_term *[]){rd_flatten(array->graph, index, array->shape), value, condition});
}

rd_term *rd_store_list(rd_graph *graph, unsigned count, rd_term **stores)
{
    return rd_intern(graph, &(rd_term){.op = RD_OP_LIST, .count = count, .args = stores});
}
