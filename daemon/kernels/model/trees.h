/* Walks the decision trees that daemon/compiler/onnx/operators/forest.c lays out. */
#ifndef MODEL_TREES_H
#define MODEL_TREES_H

namespace model
{

/*
 * Bits 0 to 3 of `test` say which of `next` follows if the feature is less than the threshold,
 * equal, greater, or NaN. Bits 4 and 5 say which of them is a leaf. The rest is the feature.
 */
template <class T>
struct alignas(16) tree_node {
    T threshold;
    uint32_t test;
    uint32_t next[2];
};

/* A tree's root is the node of its own number. */
template <class T, class Feature>
RINGD_FN uint32_t tree_leaf(const void *nodes, uint32_t at, const Feature *row)
{
    for (;;) {
        const tree_node<T> node = ((const tree_node<T> *)nodes)[at];
        T x = (T)row[node.test >> 6];
        uint32_t outcome =
            3 - 3 * (x < node.threshold) - 2 * (x == node.threshold) - (x > node.threshold);
        uint32_t side = node.test >> outcome & 1;

        at = side ? node.next[1] : node.next[0];
        if (node.test >> (4 + side) & 1)
            return at;
    }
}

/* For trees whose leaves are the bits of their values, which saves a read. */
template <class T, class Feature>
RINGD_FN float tree_value(const void *nodes, uint32_t tree, const Feature *row)
{
    uint32_t bits = tree_leaf<T>(nodes, tree, row);
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

} // namespace model

#endif
