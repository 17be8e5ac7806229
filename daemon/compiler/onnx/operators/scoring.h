/* What the models of ai.onnx.ml share: lists in attributes, and the way from scores to outputs. */
#ifndef RD_ONNX_SCORING_H
#define RD_ONNX_SCORING_H

#include "daemon/compiler/onnx/operators/compose.h"

/* In the order of TreeEnsemble's numbers. */
enum rd_transform {
    RD_NO_TRANSFORM,
    RD_SOFTMAX,
    RD_LOGISTIC,
    RD_SOFTMAX_ZERO,
};

/* The numbers of an attribute, however it holds them. */
struct rd_numbers {
    size_t count;
    enum rd_element element;
    const void *data;
};

/* From NAME, or else NAME_as_tensor. None if the node has neither. */
struct rd_numbers rd_numbers_of(rd_node *n, const char *name);

/* The same, and rejects any other count. */
struct rd_numbers rd_counted_numbers(rd_node *n, const char *name, size_t count);

double rd_real_at(struct rd_numbers numbers, size_t index);
int64_t rd_whole_at(struct rd_numbers numbers, size_t index);

/* As a constant of one axis. */
rd_array *rd_numbers_array(rd_graph *graph, struct rd_numbers numbers, enum rd_element element);

/* The first input as a matrix: one axis is one row. */
rd_array *rd_rows_input(rd_node *n);

enum rd_transform rd_transform_attribute(rd_node *n);
rd_array *rd_transformed(rd_array *scores, enum rd_transform transform);

/* A classifier's labels, from `classlabels_strings` or the attribute named `of_integers`. */
rd_array *rd_class_labels(rd_node *n, const char *of_integers);

/*
 * Defines a classifier's two outputs. One column of scores for two labels is the second's: a
 * probability if `is_probability`, and else a margin, of which the first has the negative.
 */
void rd_classify(rd_node *n, rd_array *scores, rd_array *labels, enum rd_transform transform,
                 bool is_probability);

#endif
