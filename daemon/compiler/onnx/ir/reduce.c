/* The terms that reduce. A short one over shapes is unrolled, so that its value is known. */
#include "daemon/compiler/onnx/ir/rewrite.h"

#define MAX_UNROLLED 8 /* enough for the product of a shape */

rd_term *rd_reduce(enum rd_op op, rd_term *variable, rd_term *body)
{
    rd_graph *graph = body->graph;
    if (rd_is_constant(variable))
        return body;
    rd_term *extent = variable->extent;
    if (rd_is(extent, 0) ||
        (rd_is_constant(extent) && extent->high <= MAX_UNROLLED && body->type == RD_WHOLE &&
         (body->depends & (RD_ON_SHAPE | RD_ON_DATA)) == RD_ON_SHAPE &&
         !(body->depends & RD_ON_REDUCE))) {
        rd_term *all = rd_number_term(graph, body->type, rd_identity(op, body->type));
        for (int64_t i = 0; i < extent->high; i++)
            all = rd_binary(op, all, rd_substitute_one(body, variable, rd_int(graph, i)));
        return all;
    }
    return rd_make((rd_term){.op = RD_OP_REDUCE,
                             .type = body->type,
                             .tag = op,
                             .count = 2,
                             .args = (rd_term *[]){variable, body}});
}
