/* Chooses each array's element and place in memory, and the size of the workspace. */
#include <math.h>

#include "daemon/compiler/onnx/ir/polynomial.h"
#include "daemon/compiler/onnx/ir/shape.h"
#include "daemon/compiler/onnx/plan/plan.h"

#define PAYLOAD_BYTES (16 << 20)    /* of a request or a reply */
#define USUAL_WORKSPACE (256 << 20) /* the most, unless one request needs more */
#define REGION_ALIGNMENT 128
#define LARGE_TABLE 65536 /* elements */

static bool fits_half(const rd_array *table)
{
    for (size_t i = 0; i < (size_t)rd_size(table)->high; i++)
        if (!(fabs(rd_element_get(table->data_as, table->data, i).real) <= 65504))
            return false;
    return true;
}

static void choose_element(rd_array *array, bool writes, void *context)
{
    (void)writes, (void)context;
    if (array->kept_as) /* it has been chosen, or else is bool */
        return;
    array->kept_as = array->data ? array->data_as : array->element;
    if (array->storage == RD_IN_WORKSPACE && array->element == RD_F16)
        array->kept_as = RD_F32;
    if (array->storage == RD_IN_WEIGHTS && array->graph->half && array->kept_as == RD_F32 &&
        array->shape.count > 1 && rd_size(array)->high >= LARGE_TABLE && fits_half(array))
        array->kept_as = RD_F16;
}

static void halve(rd_array *array)
{
    if (array && array->storage == RD_IN_WORKSPACE)
        array->kept_as = RD_F16;
}

/* In f16, that is what tensor cores read. All else keeps the range of f32, as masks need. */
static void halve_operands(const rd_step *step)
{
    halve(step->convolution ? step->convolution->work : step->x);
    for (int i = 0; step->attention && i < 3; i++)
        halve(step->attention->operands[i].array);
    if (step->attention)
        halve(step->result);
}

/* A device function that is given an address expects the array's own element there. */
static bool keep_element(rd_term *part, void *context)
{
    (void)context;
    if (part->op == RD_OP_ADDRESS)
        part->array->kept_as = part->array->element;
    return false;
}

static bool collide(const struct rd_placement *a, const struct rd_placement *b)
{
    return a->first_level <= b->last_level && b->first_level <= a->last_level &&
           a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* Each array goes to the lowest place that is free for as long as it is in use. */
static void place_class(struct rd_plan *plan, struct rd_size_class *class)
{
    RD_LIST(struct rd_placement) placed = {0};
    RD_EACH_ITEM (rd_array, array, plan->graph->arrays) {
        struct rd_placement *p = array->placement;
        if (!p || array->storage != RD_IN_WORKSPACE || rd_class_of(plan, rd_size(array)) != class)
            continue;
        uint64_t bytes =
            (uint64_t)rd_coefficient(rd_size(array)) * rd_elements[array->kept_as].bytes;
        uint64_t alignment = bytes < 4 * REGION_ALIGNMENT ? 16 : REGION_ALIGNMENT;
        p->bytes = (bytes + alignment - 1) / alignment * alignment;
        for (size_t i = 0; i < placed.count;) {
            const struct rd_placement *other = placed.items[i++];
            rd_charge(plan->graph, 1);
            if (collide(p, other)) {
                p->offset = (other->offset + other->bytes + alignment - 1) / alignment * alignment;
                i = 0;
            }
        }
        RD_APPEND(plan->graph, placed, p);
        class->bytes = p->offset + p->bytes > class->bytes ? p->offset + p->bytes : class->bytes;
    }
}

/* So that no request can make a count of bytes wrap. */
static rd_term *capped(rd_term *unit)
{
    return rd_min(unit, rd_int(unit->graph, 2 * RD_MAX_SIZE));
}

static int64_t unit_bytes(const rd_array *array)
{
    return rd_coefficient(rd_size(array)) * rd_elements[array->element].bytes;
}

/* How many of a class's unit the workspace should hold: a full batch, or the largest request. */
static double most_units(struct rd_plan *plan, const struct rd_size_class *class)
{
    double most = RD_MAX_BATCH * (double)class->unit->high;
    RD_EACH_ITEM (rd_array, array, plan->graph->arrays)
        if ((array->storage == RD_IN_REQUEST || array->storage == RD_IN_REPLY) &&
            !rd_is_constant(rd_size(array)) && rd_class_of(plan, rd_size(array)) == class)
            most = fmin(most, PAYLOAD_BYTES / (double)unit_bytes(array) + RD_MAX_BATCH);
    return most;
}

static void size_workspace(struct rd_plan *plan)
{
    rd_graph *graph = plan->graph;
    rd_term *needed = rd_int(graph, 0), *reply = needed;
    double least = 0, most = 0;
    RD_EACH_ITEM (struct rd_port, output, graph->outputs)
        reply = rd_add(reply, rd_times(capped(rd_class_of(plan, rd_size(output->array))->unit),
                                       unit_bytes(output->array)));
    RD_EACH_ITEM (struct rd_size_class, class, plan->classes) {
        least += (double)class->bytes * (double)class->unit->low;
        most += (double)class->bytes * most_units(plan, class);
        if (least > RD_MAX_SIZE)
            rd_reject(graph, "one call needs more than 1 GiB of working memory");
        needed = rd_add(needed, rd_times(capped(class->unit), (int64_t) class->bytes));
    }
    plan->workspace_bytes = (uint64_t)fmax(least, fmin(most, USUAL_WORKSPACE)) +
                            REGION_ALIGNMENT * (plan->classes.count + 1);
    plan->workspace_slack = REGION_ALIGNMENT * plan->classes.count;

    rd_require(rd_less(reply, rd_int(graph, PAYLOAD_BYTES)),
               "the reply would be larger than 16 MiB; send fewer rows in a call");
    rd_require(rd_not(rd_less(rd_named(graph, RD_WHOLE, "plan::room", RD_MAX_SIZE), needed)),
               "the request needs more working memory than the model has; send fewer rows in a "
               "call, or raise workspace_bytes");
}

void rd_plan_memory(struct rd_plan *plan)
{
    rd_graph *graph = plan->graph;
    RD_EACH_ITEM (rd_step, step, plan->steps) {
        rd_visit_arrays(step, choose_element, NULL);
        if (graph->half)
            halve_operands(step);
    }
    RD_EACH_ITEM (rd_step, step, plan->steps)
        rd_step_has(step, keep_element);

    rd_class_of(plan, rd_int(graph, 1));
    RD_EACH_ITEM (rd_array, array, graph->arrays)
        if (array->placement && array->storage == RD_IN_WORKSPACE)
            rd_class_of(plan, rd_size(array));
    RD_EACH_ITEM (struct rd_size_class, class, plan->classes)
        place_class(plan, class);
    size_workspace(plan);
}
