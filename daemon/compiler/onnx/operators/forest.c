/*
 * Checks a forest, and lays it out for daemon/kernels/model/trees.h.
 *
 * One step walks every tree for every row, a thread to each, and the next combines the leaves.
 * Boosted trees each score one target: they are grouped by it, and their leaves hold their values.
 * The leaves of other forests are rows of a table, with a column for each target.
 */
#include "daemon/compiler/onnx/operators/forest.h"

#include <math.h>
#include <string.h>

#include "daemon/compiler/onnx/ir/evaluate.h"

#define MAX_FEATURES (1 << 26) /* what a node's test has room for */

/* In place of the one target that a leaf or a subtree scores. */
enum {
    NO_TARGET = -1,
    MANY_TARGETS = -2,
};

struct layout {
    rd_graph *graph;
    const struct rd_forest *forest;
    bool wide;         /* thresholds are f64 */
    float *values;     /* of the leaves, if the nodes are to hold those */
    size_t root_count; /* the nodes before those of the branches */
    uint32_t *nodes;
};

static void check_link(rd_graph *graph, const struct rd_forest *forest, int64_t link)
{
    if (link < 0 ? (size_t)~link >= forest->leaf_count : (size_t)link >= forest->branch_count)
        rd_reject(graph, "a tree refers to a node that is not there");
}

static void check_indices(rd_graph *graph, const struct rd_forest *forest, int64_t features)
{
    if (!forest->tree_count || forest->targets < 1 || forest->targets > RD_MAX_SIZE)
        rd_reject(graph, "it needs at least one tree, and one target or class");
    for (size_t i = 0; i < forest->tree_count; i++)
        check_link(graph, forest, forest->roots[i]);
    for (size_t i = 0; i < forest->branch_count; i++) {
        const struct rd_tree_branch *branch = &forest->branches[i];
        check_link(graph, forest, branch->next[0]);
        check_link(graph, forest, branch->next[1]);
        if (branch->feature < 0 || branch->feature >= features)
            rd_reject(graph, "a tree tests feature %lld, but its input has %lld",
                      (long long)branch->feature, (long long)features);
    }
    for (size_t i = 0; i < forest->weight_count; i++)
        if (forest->weights[i].target < 0 || forest->weights[i].target >= forest->targets)
            rd_reject(graph, "a leaf scores target or class %lld, but there are %lld",
                      (long long)forest->weights[i].target, (long long)forest->targets);
}

/* The branches, each before those that it leads to. A walk must end, so a cycle is rejected. */
static size_t *sort_branches(rd_graph *graph, const struct rd_forest *forest)
{
    size_t count = forest->branch_count, sorted = 0;
    size_t *parents = rd_graph_allocate(graph, count, sizeof *parents);
    size_t *order = rd_graph_allocate(graph, count, sizeof *order);
    for (size_t i = 0; i < 2 * count; i++)
        if (forest->branches[i / 2].next[i % 2] >= 0)
            parents[forest->branches[i / 2].next[i % 2]]++;
    for (size_t i = 0; i < count; i++)
        if (!parents[i])
            order[sorted++] = i;
    for (size_t i = 0; i < 2 * sorted; i++) {
        int64_t next = forest->branches[order[i / 2]].next[i % 2];
        if (next >= 0 && --parents[next] == 0)
            order[sorted++] = (size_t)next;
    }
    if (sorted < count)
        rd_reject(graph, "a tree has a cycle");
    return order;
}

static int64_t merge_targets(int64_t a, int64_t b)
{
    return a == NO_TARGET || a == b ? b : b == NO_TARGET ? a : MANY_TARGETS;
}

/* The target of each tree; NULL if some tree scores several. */
static int64_t *find_targets(rd_graph *graph, const struct rd_forest *forest, const size_t *order)
{
    size_t links = forest->leaf_count + forest->branch_count;
    int64_t *all = rd_graph_allocate(graph, links, sizeof *all), *of = all + forest->leaf_count;
    int64_t *targets = rd_graph_allocate(graph, forest->tree_count, sizeof *targets);
    for (size_t i = 0; i < links; i++)
        all[i] = NO_TARGET;
    for (size_t i = 0; i < forest->weight_count; i++) {
        int64_t *target = &of[~forest->weights[i].leaf];
        *target = merge_targets(*target, forest->weights[i].target);
    }
    for (size_t i = forest->branch_count; i-- > 0;) {
        const int64_t *next = forest->branches[order[i]].next;
        of[order[i]] = merge_targets(of[next[0]], of[next[1]]);
    }
    for (size_t i = 0; i < forest->tree_count; i++) {
        if (of[forest->roots[i]] == MANY_TARGETS)
            return NULL;
        targets[i] = of[forest->roots[i]] == NO_TARGET ? 0 : of[forest->roots[i]];
    }
    return targets;
}

static size_t node_words(const struct layout *layout)
{
    return layout->wide ? 8 : 4;
}

static void write_node(const struct layout *layout, size_t at, const struct rd_tree_branch *branch)
{
    uint32_t *node = layout->nodes + at * node_words(layout), *test = node + 1 + layout->wide;
    rd_element_set(layout->wide ? RD_F64 : RD_F32, node, 0,
                   (union rd_number){.real = branch->threshold});
    *test = (uint32_t)branch->feature << 6 | branch->when;
    for (unsigned side = 0; side < 2; side++) {
        int64_t link = branch->next[side];
        *test |= (uint32_t)(link < 0) << (4 + side);
        test[1 + side] = (uint32_t)(link < 0 ? (size_t)~link : layout->root_count + (size_t)link);
        if (link < 0 && layout->values)
            memcpy(&test[1 + side], &layout->values[~link], sizeof(float));
    }
}

/* `roots` has `root_count` links. */
static rd_term *write_nodes(struct layout *layout, const int64_t *roots)
{
    const struct rd_forest *forest = layout->forest;
    rd_graph *graph = layout->graph;
    size_t words = (layout->root_count + forest->branch_count) * node_words(layout);
    layout->nodes = rd_graph_allocate(graph, words, sizeof *layout->nodes);
    for (size_t i = 0; i < layout->root_count; i++) {
        struct rd_tree_branch lone_leaf = {.next = {roots[i], roots[i]}};
        write_node(layout, i, roots[i] < 0 ? &lone_leaf : &forest->branches[roots[i]]);
    }
    for (size_t i = 0; i < forest->branch_count; i++)
        write_node(layout, layout->root_count + i, &forest->branches[i]);
    rd_array *nodes =
        rd_constant(graph, RD_U32, RD_TUPLE(rd_int(graph, (int64_t)words)), layout->nodes);
    return rd_address(nodes, RD_TUPLE(rd_int(graph, 0)));
}

/* What each tree gives for each row of `x`. */
static rd_array *walk(struct layout *layout, const int64_t *roots, rd_array *x)
{
    static const char *const functions[2][2] = {{"tree_leaf<float>", "tree_leaf<double>"},
                                                {"tree_value<float>", "tree_value<double>"}};
    rd_graph *graph = layout->graph;
    bool gives_values = layout->values;
    rd_array *y =
        rd_array_new(graph, gives_values ? RD_F32 : RD_I32,
                     RD_TUPLE(x->shape.at[0], rd_int(graph, (int64_t)layout->root_count)));
    rd_term *arguments[] = {write_nodes(layout, roots), y->index.at[1],
                            rd_address(x, RD_TUPLE(y->index.at[0], rd_int(graph, 0)))};
    rd_define(y, rd_call(gives_values ? RD_SINGLE : RD_WHOLE, functions[gives_values][layout->wide],
                         3, arguments));
    return rd_stored(y);
}

/* NULL if that would take over twice the trees, as each target gets as many as any has. */
static rd_array *sum_by_target(struct layout *layout, const int64_t *targets, rd_array *x)
{
    const struct rd_forest *forest = layout->forest;
    rd_graph *graph = layout->graph;
    size_t *counts = rd_graph_allocate(graph, (size_t)forest->targets, sizeof *counts), most = 0;
    for (size_t i = 0; i < forest->tree_count; i++)
        if (++counts[targets[i]] > most)
            most++;
    if (most * (size_t)forest->targets > 2 * forest->tree_count)
        return NULL;

    layout->root_count = most * (size_t)forest->targets;
    layout->values = rd_graph_allocate(graph, forest->leaf_count + 1, sizeof *layout->values);
    for (size_t i = 0; i < forest->weight_count; i++)
        layout->values[forest->weights[i].leaf] += (float)forest->weights[i].value;
    int64_t *roots = rd_graph_allocate(graph, layout->root_count, sizeof *roots);
    for (size_t i = 0; i < layout->root_count; i++)
        roots[i] = ~(int64_t)forest->leaf_count; /* a leaf of 0 */
    for (size_t i = forest->tree_count; i-- > 0;)
        roots[(size_t)targets[i] * most + --counts[targets[i]]] = forest->roots[i];

    rd_array *values = walk(layout, roots, x);
    rd_array *y =
        rd_array_new(graph, RD_F32, RD_TUPLE(x->shape.at[0], rd_int(graph, forest->targets)));
    rd_term *k = rd_variable(rd_int(graph, (int64_t)most));
    rd_term *tree = rd_add(rd_times(y->index.at[1], (int64_t)most), k);
    return rd_define(y, rd_reduce(RD_OP_ADD, k, rd_read(values, RD_TUPLE(y->index.at[0], tree))));
}

/* Where a leaf has no weight for a target, the table has what changes no aggregate. */
static rd_array *leaf_table(rd_graph *graph, const struct rd_forest *forest, double neutral)
{
    struct rd_tuple shape =
        RD_TUPLE(rd_int(graph, (int64_t)forest->leaf_count), rd_int(graph, forest->targets));
    size_t count = (size_t)rd_static_size(rd_size(rd_array_new(graph, forest->element, shape)));
    void *table = rd_graph_allocate(graph, count, rd_elements[forest->element].bytes);
    for (size_t i = 0; neutral != 0 && i < count; i++)
        rd_element_set(forest->element, table, i, (union rd_number){.real = neutral});
    for (size_t i = 0; i < forest->weight_count; i++) {
        const struct rd_leaf_weight *weight = &forest->weights[i];
        size_t at = (size_t)(weight->leaf * forest->targets + weight->target);
        rd_element_set(forest->element, table, at,
                       rd_compute(forest->aggregate, RD_DOUBLE,
                                  rd_element_get(forest->element, table, at),
                                  (union rd_number){.real = weight->value}));
    }
    return rd_constant(graph, forest->element, shape, table);
}

static rd_array *aggregate_rows(struct layout *layout, rd_array *x)
{
    const struct rd_forest *forest = layout->forest;
    rd_graph *graph = layout->graph;
    double neutral =
        forest->aggregate == RD_OP_ADD ? 0 : rd_identity(forest->aggregate, RD_DOUBLE).real;
    layout->root_count = forest->tree_count;

    rd_array *leaves = walk(layout, forest->roots, x), *table = leaf_table(graph, forest, neutral);
    rd_array *y =
        rd_array_new(graph, forest->element, RD_TUPLE(x->shape.at[0], table->shape.at[1]));
    rd_term *k = rd_variable(leaves->shape.at[1]),
            *leaf = rd_read(leaves, RD_TUPLE(y->index.at[0], k));
    rd_define(y, rd_reduce(forest->aggregate, k, rd_read(table, RD_TUPLE(leaf, y->index.at[1]))));
    if (forest->aggregate == RD_OP_ADD)
        return y;

    rd_array *scored = rd_array_like(y);
    rd_term *value = rd_read(y, scored->index);
    return rd_define(scored,
                     rd_select(rd_equal(value, rd_like(value, neutral)), rd_like(value, 0), value));
}

rd_array *rd_forest_scores(const struct rd_forest *forest, rd_array *x)
{
    rd_graph *graph = x->graph;
    int64_t features = rd_static_size(x->shape.at[1]);
    if (features < 1 || features > MAX_FEATURES)
        rd_reject(graph, "its input must have 1 to %d features", MAX_FEATURES);
    check_indices(graph, forest, features);

    struct layout layout = {graph, forest, .wide = x->element == RD_F64};
    int64_t *targets = find_targets(graph, forest, sort_branches(graph, forest));
    rd_array *y = NULL;
    x = layout.wide ? x : rd_converted(x, RD_F32);
    if (targets && forest->aggregate == RD_OP_ADD && forest->element == RD_F32)
        y = sum_by_target(&layout, targets, x);
    if (!y)
        y = aggregate_rows(&layout, x);
    if (!forest->averages)
        return y;
    return rd_zip(RD_OP_DIV, y, rd_scalar_array(y, rd_int(graph, (int64_t)forest->tree_count)));
}
