/* Reads the lists of ai.onnx.ml's attributes, and turns scores into probabilities and labels. */
#include "daemon/compiler/onnx/operators/scoring.h"

#include "daemon/compiler/onnx/ir/evaluate.h"
#include "daemon/compiler/onnx/operators/tensor_data.h"

#define NEARLY_ZERO 1e-7 /* as ONNX Runtime takes SOFTMAX_ZERO */

static struct rd_numbers numbers_in(rd_array *array)
{
    size_t count = (size_t)rd_static_size(rd_size(array));
    void *data = rd_graph_allocate(array->graph, count, rd_elements[array->element].bytes);
    rd_evaluate_array(array, array->element, data, count, count);
    return (struct rd_numbers){count, array->element, data};
}

struct rd_numbers rd_numbers_of(rd_node *n, const char *name)
{
    const Onnx__Attribute *a = rd_attribute(n, name);
    rd_array *tensor = rd_tensor_attribute(n, rd_format(n->graph->arena, "%s_as_tensor", name));
    if (tensor || (tensor = rd_tensor_attribute(n, name)))
        return numbers_in(tensor);
    if (a && a->n_floats)
        return (struct rd_numbers){a->n_floats, RD_F32, a->floats};
    return (struct rd_numbers){a ? a->n_ints : 0, RD_I64, a ? a->ints : NULL};
}

struct rd_numbers rd_counted_numbers(rd_node *n, const char *name, size_t count)
{
    struct rd_numbers numbers = rd_numbers_of(n, name);
    if (numbers.count != count)
        rd_reject(n->graph, "%s has %zu items, where %zu are needed", name, numbers.count, count);
    return numbers;
}

static union rd_number number_at(struct rd_numbers numbers, size_t index, enum rd_element element)
{
    return rd_convert(element, rd_elements[numbers.element].kind,
                      rd_element_get(numbers.element, numbers.data, index));
}

double rd_real_at(struct rd_numbers numbers, size_t index)
{
    return number_at(numbers, index, RD_F64).real;
}

int64_t rd_whole_at(struct rd_numbers numbers, size_t index)
{
    return number_at(numbers, index, RD_I64).whole;
}

rd_array *rd_numbers_array(rd_graph *graph, struct rd_numbers numbers, enum rd_element element)
{
    struct rd_tuple shape = RD_TUPLE(rd_int(graph, (int64_t)numbers.count));
    return rd_converted(rd_constant(graph, numbers.element, shape, numbers.data), element);
}

rd_array *rd_rows_input(rd_node *n)
{
    rd_array *x = rd_input_of_rank(n, 0, 1, 2);
    return x->shape.count == 2 ? x : rd_reshaped(x, RD_TUPLE(rd_int(n->graph, 1), x->shape.at[0]));
}

enum rd_transform rd_transform_attribute(rd_node *n)
{
    static const char *const names[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", NULL};
    return rd_choice_attribute(n, "post_transform", names);
}

/* Scores of 0 stay 0, and the others share the rest. */
static rd_array *softmax_of_nonzero(rd_array *scores)
{
    rd_array *top = rd_fold(RD_OP_MAX, scores, 2), *powers = rd_array_like(scores);
    rd_term *score = rd_read(scores, powers->index);
    rd_term *power = rd_apply(&rd_exp, rd_sub(score, rd_read_broadcast(top, powers->index)));
    rd_term *counts = rd_less(rd_like(score, NEARLY_ZERO), rd_apply(&rd_fabs, score));
    rd_define(powers, rd_select(counts, power, rd_like(score, 0)));
    return rd_zip(RD_OP_DIV, powers, rd_fold(RD_OP_ADD, powers, 2));
}

rd_array *rd_transformed(rd_array *scores, enum rd_transform transform)
{
    if (transform == RD_LOGISTIC)
        return rd_map(&rd_sigmoid, scores);
    if (transform == RD_NO_TRANSFORM || rd_is(scores->shape.at[1], 1))
        return scores;
    return transform == RD_SOFTMAX ? rd_softmax(scores, 1) : softmax_of_nonzero(scores);
}

rd_array *rd_class_labels(rd_node *n, const char *of_integers)
{
    const Onnx__Attribute *strings = rd_attribute(n, "classlabels_strings");
    struct rd_numbers integers = rd_numbers_of(n, of_integers);
    if (strings && strings->n_strings)
        return rd_strings_array(n->graph, strings->strings, strings->n_strings);
    if (!integers.count)
        rd_reject(n->graph, "it has no class labels");
    return rd_numbers_array(n->graph, integers, RD_I64);
}

static rd_array *both_scores(rd_array *second, bool is_probability)
{
    rd_graph *graph = second->graph;
    rd_array *y =
        rd_array_new(graph, second->element, RD_TUPLE(second->shape.at[0], rd_int(graph, 2)));
    rd_term *score = rd_read_broadcast(second, y->index);
    return rd_define(
        y, rd_select(y->index.at[1], score, rd_sub(rd_like(score, is_probability), score)));
}

void rd_classify(rd_node *n, rd_array *scores, rd_array *labels, enum rd_transform transform,
                 bool is_probability)
{
    rd_graph *graph = n->graph;
    rd_array *y = rd_array_new(graph, RD_I64, RD_TUPLE(scores->shape.at[0]));
    struct rd_tuple first = RD_TUPLE(y->index.at[0], rd_int(graph, 0));
    rd_term *best;
    if (rd_is(scores->shape.at[1], 1) && rd_is(rd_size(labels), 2)) {
        best = rd_less(rd_like(scores->body, is_probability ? 0.5 : 0), rd_read(scores, first));
        scores = both_scores(scores, is_probability);
    } else {
        rd_same_size(scores->shape.at[1], rd_size(labels));
        best = rd_read(rd_find_extreme(RD_OP_MAX, scores, 1, false), first);
    }
    n->outputs[0] = rd_define(y, rd_read(labels, RD_TUPLE(best)));
    y->strings = labels->strings;
    if (rd_wants_output(n, 1))
        n->outputs[1] = rd_transformed(scores, transform);
}
