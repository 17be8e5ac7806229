/* Decision trees, whichever operator they came from, and the arrays that evaluate them. */
#ifndef RD_ONNX_FOREST_H
#define RD_ONNX_FOREST_H

#include "daemon/compiler/onnx/operators/compose.h"

/* How a feature can compare with a threshold. */
enum {
    RD_IF_LESS = 1,
    RD_IF_EQUAL = 2,
    RD_IF_GREATER = 4,
    RD_IF_MISSING = 8,
};

/* A *link* is a branch's index, or the complement of a leaf's. */
struct rd_tree_branch {
    double threshold;
    int64_t feature;
    unsigned when;   /* the outcomes that lead to the second link */
    int64_t next[2]; /* links */
};

struct rd_leaf_weight {
    int64_t leaf, target;
    double value;
};

/* Nothing in it need have been checked. */
struct rd_forest {
    size_t branch_count, tree_count, leaf_count, weight_count;
    struct rd_tree_branch *branches;
    int64_t *roots; /* links */
    struct rd_leaf_weight *weights;
    int64_t targets;
    enum rd_op aggregate; /* RD_OP_ADD, RD_OP_MIN or RD_OP_MAX */
    bool averages;
    enum rd_element element; /* of the scores: RD_F32 or RD_F64 */
};

/* The score of each target, for each row of the matrix `x`. */
rd_array *rd_forest_scores(const struct rd_forest *forest, rd_array *x);

#endif
