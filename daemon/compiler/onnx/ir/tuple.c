/* Shapes and indices. */
#include "daemon/compiler/onnx/ir/array.h"

struct rd_tuple rd_tuple_of(unsigned count, rd_term *const *terms)
{
    struct rd_tuple tuple = {0};
    for (unsigned i = 0; i < count; i++)
        rd_push(&tuple, terms[i]);
    return tuple;
}

struct rd_tuple rd_tuple_part(struct rd_tuple tuple, unsigned from, unsigned to)
{
    return rd_tuple_of(to - from, tuple.at + from);
}

struct rd_tuple rd_tuple_join(struct rd_tuple a, struct rd_tuple b)
{
    for (unsigned i = 0; i < b.count; i++)
        rd_push(&a, b.at[i]);
    return a;
}

void rd_push(struct rd_tuple *tuple, rd_term *term)
{
    if (tuple->count == RD_MAX_AXES)
        rd_reject(term->graph, "a tensor has more than %d axes", RD_MAX_AXES);
    tuple->at[tuple->count++] = term;
}

rd_term *rd_tuple_product(rd_graph *graph, struct rd_tuple tuple)
{
    rd_term *product = rd_int(graph, 1);
    for (unsigned i = 0; i < tuple.count; i++)
        product = rd_mul(product, tuple.at[i]);
    return product;
}

rd_term *rd_flatten(rd_graph *graph, struct rd_tuple index, struct rd_tuple shape)
{
    rd_term *flat = rd_int(graph, 0);
    for (unsigned i = 0; i < shape.count; i++)
        flat = rd_add(rd_mul(flat, shape.at[i]), index.at[i]);
    return flat;
}

struct rd_tuple rd_unflatten(rd_term *flat, struct rd_tuple shape)
{
    struct rd_tuple index = shape;
    unsigned first = 0;
    while (first < shape.count && rd_is(shape.at[first], 1))
        index.at[first++] = rd_int(flat->graph, 0);
    for (unsigned axis = shape.count; axis-- > first;) {
        index.at[axis] = axis == first ? flat : rd_remainder(flat, shape.at[axis]);
        flat = rd_quotient(flat, shape.at[axis]);
    }
    return index;
}
