/* The three operators for ensembles of trees, each read as a forest. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/operators/forest.h"
#include "daemon/compiler/onnx/operators/scoring.h"

/* In the order of TreeEnsemble's numbers. NaN differs from everything. */
static const struct {
    const char *name;
    unsigned when;
} modes[] = {
    {"BRANCH_LEQ", RD_IF_LESS | RD_IF_EQUAL},
    {"BRANCH_LT", RD_IF_LESS},
    {"BRANCH_GTE", RD_IF_GREATER | RD_IF_EQUAL},
    {"BRANCH_GT", RD_IF_GREATER},
    {"BRANCH_EQ", RD_IF_EQUAL},
    {"BRANCH_NEQ", RD_IF_LESS | RD_IF_GREATER | RD_IF_MISSING},
};

#define MODE_COUNT (sizeof modes / sizeof *modes)
#define MODE_MEMBER MODE_COUNT

/* The attributes that have an item for each node, and that all three operators share. */
struct tests {
    struct rd_numbers features, tracks_true;
};

static struct tests read_tests(rd_node *n, size_t count)
{
    struct tests tests = {rd_counted_numbers(n, "nodes_featureids", count),
                          rd_numbers_of(n, "nodes_missing_value_tracks_true")};
    rd_numbers_of(n, "nodes_hitrates");
    if (tests.tracks_true.count)
        rd_counted_numbers(n, "nodes_missing_value_tracks_true", count);
    return tests;
}

static struct rd_tree_branch branch_of(const struct tests *tests, size_t i, unsigned when,
                                       double threshold)
{
    bool tracks_true = tests->tracks_true.count && rd_whole_at(tests->tracks_true, i);
    return (struct rd_tree_branch){
        threshold, rd_whole_at(tests->features, i), when | (tracks_true ? RD_IF_MISSING : 0), {0}};
}

static void set_aggregate(rd_node *n, struct rd_forest *forest, int64_t number)
{
    static const enum rd_op ops[] = {RD_OP_ADD, RD_OP_ADD, RD_OP_MIN, RD_OP_MAX};
    if ((uint64_t)number >= sizeof ops / sizeof *ops)
        rd_reject(n->graph, "aggregate_function %lld is not supported", (long long)number);
    forest->aggregate = ops[number];
    forest->averages = number == 0;
}

/* ---- TreeEnsembleRegressor and TreeEnsembleClassifier, whose nodes have ids ---- */

struct node_id {
    int64_t tree, node;
    size_t place; /* in the file's lists */
    int64_t link;
};

struct node_index {
    rd_graph *graph;
    struct node_id *ids; /* sorted */
    size_t count;
};

static int compare_ids(const void *a, const void *b)
{
    const struct node_id *x = a, *y = b;
    if (x->tree != y->tree)
        return x->tree < y->tree ? -1 : 1;
    return (x->node > y->node) - (x->node < y->node);
}

static int64_t find_link(const struct node_index *index, int64_t tree, int64_t node)
{
    const struct node_id *found = bsearch(&(struct node_id){.tree = tree, .node = node}, index->ids,
                                          index->count, sizeof *index->ids, compare_ids);
    if (!found)
        rd_reject(index->graph, "tree %lld has no node %lld", (long long)tree, (long long)node);
    return found->link;
}

/* Numbers the branches and the leaves. A tree's root is the first of its nodes in the file. */
static struct node_index index_nodes(rd_node *n, const Onnx__Attribute *names,
                                     struct rd_forest *forest)
{
    size_t count = names->n_strings, root_place = 0;
    struct rd_numbers trees = rd_counted_numbers(n, "nodes_treeids", count);
    struct rd_numbers nodes = rd_counted_numbers(n, "nodes_nodeids", count);
    struct node_id *ids = rd_graph_allocate(n->graph, count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] =
            (struct node_id){rd_whole_at(trees, i), rd_whole_at(nodes, i), i,
                             strcmp(names->strings[i], "LEAF") ? (int64_t)forest->branch_count++
                                                               : ~(int64_t)forest->leaf_count++};
    qsort(ids, count, sizeof *ids, compare_ids);

    forest->roots = rd_graph_allocate(n->graph, count, sizeof *forest->roots);
    for (size_t i = 0; i < count; i++) {
        bool begins_tree = !i || ids[i].tree != ids[i - 1].tree;
        if (!begins_tree && ids[i].node == ids[i - 1].node)
            rd_reject(n->graph, "tree %lld has two nodes %lld", (long long)ids[i].tree,
                      (long long)ids[i].node);
        forest->tree_count += begins_tree;
        if (begins_tree || ids[i].place < root_place) {
            forest->roots[forest->tree_count - 1] = ids[i].link;
            root_place = ids[i].place;
        }
    }
    return (struct node_index){n->graph, ids, count};
}

static unsigned mode_named(rd_graph *graph, const char *name)
{
    for (size_t i = 0; i < MODE_COUNT; i++)
        if (strcmp(modes[i].name, name) == 0)
            return modes[i].when;
    rd_reject(graph, "nodes_modes '%s' is not supported", rd_shown(graph, name));
}

static void read_branches(rd_node *n, const Onnx__Attribute *names, const struct node_index *index,
                          struct rd_forest *forest)
{
    struct tests tests = read_tests(n, index->count);
    struct rd_numbers values = rd_counted_numbers(n, "nodes_values", index->count);
    struct rd_numbers next[] = {rd_counted_numbers(n, "nodes_falsenodeids", index->count),
                                rd_counted_numbers(n, "nodes_truenodeids", index->count)};
    forest->branches = rd_graph_allocate(n->graph, forest->branch_count, sizeof *forest->branches);
    for (const struct node_id *id = index->ids; id < index->ids + index->count; id++) {
        if (id->link < 0)
            continue;
        struct rd_tree_branch *branch = &forest->branches[id->link];
        *branch = branch_of(&tests, id->place, mode_named(n->graph, names->strings[id->place]),
                            rd_real_at(values, id->place));
        for (int side = 0; side < 2; side++)
            branch->next[side] = find_link(index, id->tree, rd_whole_at(next[side], id->place));
    }
}

/* `kind` starts the attributes' names. As in ONNX Runtime, a branch's weights count for nothing. */
static void read_weights(rd_node *n, const char *kind, const struct node_index *index,
                         struct rd_forest *forest)
{
    struct rd_arena *arena = n->graph->arena;
    struct rd_numbers values = rd_numbers_of(n, rd_format(arena, "%s_weights", kind));
    struct rd_numbers trees =
        rd_counted_numbers(n, rd_format(arena, "%s_treeids", kind), values.count);
    struct rd_numbers nodes =
        rd_counted_numbers(n, rd_format(arena, "%s_nodeids", kind), values.count);
    struct rd_numbers targets =
        rd_counted_numbers(n, rd_format(arena, "%s_ids", kind), values.count);
    forest->weights = rd_graph_allocate(n->graph, values.count, sizeof *forest->weights);
    for (size_t i = 0; i < values.count; i++) {
        int64_t link = find_link(index, rd_whole_at(trees, i), rd_whole_at(nodes, i));
        if (link < 0)
            forest->weights[forest->weight_count++] =
                (struct rd_leaf_weight){~link, rd_whole_at(targets, i), rd_real_at(values, i)};
    }
}

static struct rd_forest read_forest(rd_node *n, const char *kind)
{
    const Onnx__Attribute *names = rd_attribute(n, "nodes_modes");
    struct rd_forest forest = {.aggregate = RD_OP_ADD, .element = RD_F32};
    if (!names || !names->n_strings)
        rd_reject(n->graph, "it has no nodes_modes");
    struct node_index index = index_nodes(n, names, &forest);
    read_branches(n, names, &index, &forest);
    read_weights(n, kind, &index, &forest);
    return forest;
}

static rd_array *with_base(rd_array *scores, struct rd_numbers base)
{
    if (!base.count)
        return scores;
    rd_array *values = rd_numbers_array(scores->graph, base, RD_F32);
    rd_broadcast_to(values, scores->shape);
    return rd_zip(RD_OP_ADD, scores, values);
}

static void lower_regressor(rd_node *n)
{
    static const char *const aggregates[] = {"SUM", "AVERAGE", "MIN", "MAX", NULL};
    static const int64_t numbers[] = {1, 0, 2, 3};
    struct rd_forest forest = read_forest(n, "target");
    forest.targets = rd_int_attribute(n, "n_targets", 1);
    set_aggregate(n, &forest, numbers[rd_choice_attribute(n, "aggregate_function", aggregates)]);
    rd_array *scores = rd_forest_scores(&forest, rd_rows_input(n));
    n->outputs[0] = rd_transformed(with_base(scores, rd_numbers_of(n, "base_values")),
                                   rd_transform_attribute(n));
}

/*
 * Of two classes, exporters score only one, which stands for the second whatever its id. The score
 * is a probability if no weight is negative, and nothing is to transform it.
 */
static void lower_classifier(rd_node *n)
{
    struct rd_forest forest = read_forest(n, "class");
    struct rd_numbers base = rd_numbers_of(n, "base_values");
    enum rd_transform transform = rd_transform_attribute(n);
    rd_array *labels = rd_class_labels(n, "classlabels_int64s");
    bool scores_one = rd_is(rd_size(labels), 2), is_probability = transform == RD_NO_TRANSFORM;
    for (size_t i = 0; i < forest.weight_count; i++) {
        scores_one &= forest.weights[i].target == forest.weights[0].target;
        is_probability &= forest.weights[i].value >= 0;
    }
    for (size_t i = 0; scores_one && i < forest.weight_count; i++)
        forest.weights[i].target = 0;
    if (scores_one && base.count == 2) /* XGBoost gives the one value for each class */
        base.count = 1;
    forest.targets = scores_one ? 1 : rd_static_size(rd_size(labels));
    rd_classify(n, with_base(rd_forest_scores(&forest, rd_rows_input(n)), base), labels, transform,
                is_probability);
}

/* ---- TreeEnsemble, whose branches and leaves are numbered apart ---- */

/*
 * Turns the branch, which tests for a set, into a chain of tests for equality. The set is the next
 * of `members`, which NaN ends.
 */
static void expand_set(struct rd_forest *forest, struct rd_tree_branch *branch,
                       struct rd_numbers members, size_t *next)
{
    branch->threshold = *next < members.count ? rd_real_at(members, (*next)++) : NAN;
    for (double member = branch->threshold; !isnan(member) && *next < members.count;) {
        if (isnan(member = rd_real_at(members, (*next)++)))
            break;
        struct rd_tree_branch *other = &forest->branches[forest->branch_count];
        *other = *branch;
        other->threshold = member;
        branch->next[0] = (int64_t)forest->branch_count++;
        branch = other;
    }
}

static void read_numbered_branches(rd_node *n, struct rd_forest *forest)
{
    struct rd_numbers kinds = rd_numbers_of(n, "nodes_modes"),
                      members = rd_numbers_of(n, "membership_values");
    size_t count = forest->branch_count = kinds.count, member = 0;
    struct tests tests = read_tests(n, count);
    struct rd_numbers splits = rd_counted_numbers(n, "nodes_splits", count);
    struct rd_numbers next[] = {rd_counted_numbers(n, "nodes_falsenodeids", count),
                                rd_counted_numbers(n, "nodes_truenodeids", count)};
    struct rd_numbers is_leaf[] = {rd_counted_numbers(n, "nodes_falseleafs", count),
                                   rd_counted_numbers(n, "nodes_trueleafs", count)};
    forest->branches = rd_graph_allocate(n->graph, count + members.count, sizeof *forest->branches);
    for (size_t i = 0; i < count; i++) {
        uint64_t mode = (uint64_t)rd_whole_at(kinds, i);
        struct rd_tree_branch *branch = &forest->branches[i];
        if (mode > MODE_MEMBER)
            rd_reject(n->graph, "nodes_modes %lld is not supported", (long long)mode);
        *branch = branch_of(&tests, i, mode == MODE_MEMBER ? RD_IF_EQUAL : modes[mode].when,
                            rd_real_at(splits, i));
        for (int side = 0; side < 2; side++) {
            int64_t id = rd_whole_at(next[side], i);
            bool leaf = rd_whole_at(is_leaf[side], i);
            if ((uint64_t)id >= (leaf ? forest->leaf_count : count))
                rd_reject(n->graph, "node %zu refers to a %s that is not there", i,
                          leaf ? "leaf" : "node");
            branch->next[side] = leaf ? ~id : id;
        }
        if (mode == MODE_MEMBER)
            expand_set(forest, branch, members, &member);
    }
}

static void lower_ensemble(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 2, 2);
    struct rd_numbers roots = rd_numbers_of(n, "tree_roots"),
                      values = rd_numbers_of(n, "leaf_weights");
    struct rd_numbers targets = rd_counted_numbers(n, "leaf_targetids", values.count);
    int64_t transform = rd_int_attribute(n, "post_transform", RD_NO_TRANSFORM);
    struct rd_forest forest = {
        .tree_count = roots.count,
        .leaf_count = values.count,
        .weight_count = values.count,
        .roots = rd_graph_allocate(n->graph, roots.count, sizeof *forest.roots),
        .weights = rd_graph_allocate(n->graph, values.count, sizeof *forest.weights),
        .targets = rd_int_attribute(n, "n_targets", 1),
        .element = x->element == RD_F64 ? RD_F64 : RD_F32,
    };
    if ((uint64_t)transform > RD_SOFTMAX_ZERO)
        rd_reject(n->graph, "post_transform %lld is not supported", (long long)transform);
    for (size_t i = 0; i < roots.count; i++)
        forest.roots[i] = rd_whole_at(roots, i);
    for (size_t i = 0; i < values.count; i++)
        forest.weights[i] =
            (struct rd_leaf_weight){(int64_t)i, rd_whole_at(targets, i), rd_real_at(values, i)};
    set_aggregate(n, &forest, rd_int_attribute(n, "aggregate_function", 1));
    read_numbered_branches(n, &forest);
    n->outputs[0] = rd_converted(
        rd_transformed(rd_forest_scores(&forest, x), (enum rd_transform)transform), x->element);
}

const struct rd_operator rd_tree_operators[] = {
    {"TreeEnsemble", lower_ensemble, 1, 0, NULL},
    {"TreeEnsembleClassifier", lower_classifier, 1, 0, NULL},
    {"TreeEnsembleRegressor", lower_regressor, 1, 0, NULL},
    {0},
};
