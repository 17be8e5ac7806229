/*
 * Gives each step the lowest level at which what it reads has been written, and what it writes is
 * no longer being read. Steps of one level need no barrier between them. A loop has its levels to
 * itself.
 */
#include "daemon/compiler/onnx/plan/plan.h"

static unsigned higher(unsigned a, unsigned b)
{
    return a > b ? a : b;
}

static void wait_for(rd_array *array, bool writes, void *context)
{
    rd_step *step = context;
    if (array->storage == RD_IN_WEIGHTS)
        return;
    if (!array->placement)
        array->placement = rd_graph_allocate(array->graph, 1, sizeof *array->placement);
    step->level = higher(step->level,
                         writes ? array->placement->used_below : array->placement->written_below);
    if (array->storage == RD_IN_REPLY) /* one block reserves the replies as the others start */
        step->level = higher(step->level, 1);
}

static void occupy(rd_array *array, bool writes, void *context)
{
    const rd_step *step = context;
    struct rd_placement *p = array->placement;
    if (!p)
        return;
    if (!p->used_below)
        p->first_level = step->level;
    p->used_below = higher(p->used_below, step->level + 1);
    p->last_level = p->used_below - 1;
    if (writes)
        p->written_below = step->level + 1;
}

/* What a loop reads at one of its levels, it reads again after the others. */
static void keep_through_loop(rd_array *array, bool writes, void *loop)
{
    (void)writes;
    if (array->placement)
        array->placement->last_level =
            higher(array->placement->last_level, ((struct rd_sweep *)loop)->last_level);
}

static bool checks(rd_term *part, void *context)
{
    (void)context;
    return part->op == RD_OP_CHECK;
}

static bool asks_for_success(rd_term *part, void *context)
{
    (void)context;
    return part == part->graph->succeeds;
}

void rd_order_steps(struct rd_plan *plan)
{
    unsigned levels = 0, lowest = 0, checked_below = 0;
    struct rd_sweep *loop = NULL;
    RD_EACH_ITEM (rd_step, step, plan->steps) {
        if (step->loop != loop) {
            lowest = levels;
            loop = step->loop;
        }
        step->level = rd_step_has(step, asks_for_success) ? higher(lowest, checked_below) : lowest;
        rd_visit_arrays(step, wait_for, step);
        rd_visit_arrays(step, occupy, step);
        levels = higher(levels, step->level + 1);
        if (rd_step_has(step, checks))
            checked_below = higher(checked_below, step->level + 1);
        if (loop)
            loop->last_level = levels - 1;
    }
    RD_EACH_ITEM (rd_step, step, plan->steps)
        if (step->loop)
            rd_visit_arrays(step, keep_through_loop, step->loop);

    rd_step **steps = plan->steps.items;
    for (size_t i = 1; i < plan->steps.count; i++) /* a stable sort, of what is nearly in order */
        for (size_t j = i; j && steps[j]->level < steps[j - 1]->level; j--) {
            rd_step *later = steps[j - 1];
            steps[j - 1] = steps[j];
            steps[j] = later;
            rd_charge(plan->graph, 1);
        }
}
