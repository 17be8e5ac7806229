/*
 * One step of an LSTM or a GRU is a product that makes four sums for each unit, and maps that turn
 * those into the new state. The product takes in those maps, as stores, so its sums are never kept.
 */
#include "daemon/compiler/onnx/plan/plan.h"

struct cell {
    rd_step *product;
    rd_term *unit; /* its place in the state */
    rd_term *sums[RD_GATES];
    RD_LIST(rd_step) maps;
    RD_LIST(rd_term) stores;
    bool possible;
};

/* What the product has at hand in place of a load. */
static rd_term *at_hand(rd_term *term, void *context)
{
    struct cell *cell = context;
    if (!term->array)
        return NULL;
    for (int gate = 0; gate < RD_GATES; gate++)
        if (term ==
            rd_element_at(cell->product->result, rd_plus(rd_times(cell->unit, RD_GATES), gate)))
            return cell->sums[gate];
    RD_EACH_ITEM (rd_term, store, cell->stores)
        if (term->op == RD_OP_LOAD && term->array == store->array && term->args[0] == cell->unit)
            return store->args[1];
    cell->possible &= !term->array->changes &&
                      (!term->array->step || term->array->step->order < cell->product->order);
    return NULL;
}

static void add_map(struct cell *cell, rd_step *map)
{
    rd_array *result = map->result;
    rd_graph *graph = result->graph;
    cell->possible &= map->kind == RD_MAP && map->body->op != RD_OP_LIST && !map->loop &&
                      !result->changes && !(map->body->depends & RD_ON_REDUCE) &&
                      rd_times(rd_size(result), RD_GATES) == rd_size(cell->product->result);
    if (!cell->possible)
        return;
    rd_term *value = rd_rewrite(rd_body_at(map, cell->unit), at_hand, cell);
    RD_APPEND(graph, cell->stores,
              rd_store(result, rd_unflatten(cell->unit, result->shape), value, rd_int(graph, 1)));
    RD_APPEND(graph, cell->maps, map);
}

void rd_fuse_gates(const struct rd_plan *plan, rd_step *product)
{
    rd_graph *graph = plan->graph;
    if (product->body != product->sum || product->result->storage != RD_IN_WORKSPACE)
        return;
    rd_term *column = rd_variable(rd_int(graph, product->width / RD_GATES));
    struct cell cell = {.product = product,
                        .unit = rd_add(rd_times(product->row, product->width / RD_GATES), column),
                        .possible = true};
    for (int gate = 0; gate < RD_GATES; gate++)
        cell.sums[gate] =
            rd_named(graph, RD_SINGLE, rd_format(graph->arena, "sums[%d]", gate), INT64_MAX);
    RD_EACH_ITEM (rd_step, step, plan->steps)
        if (step->order > product->order && rd_count_reads(step, product->result))
            add_map(&cell, step);
    if (!cell.possible || !cell.maps.count)
        return;
    product->column = column;
    product->body = rd_store_list(graph, (unsigned)cell.stores.count, cell.stores.items);
    RD_EACH_ITEM (rd_step, map, cell.maps) {
        map->result->step = product;
        map->result = NULL;
    }
}
