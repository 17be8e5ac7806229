/* A node's inputs and attributes, checked as they are taken. */
#include "daemon/compiler/onnx/operators/node.h"

#include <string.h>

#include "daemon/compiler/onnx/operators/tensor_data.h"

rd_array *rd_optional_input(const rd_node *n, size_t index)
{
    return index < n->input_count ? n->inputs[index] : NULL;
}

rd_array *rd_input(const rd_node *n, size_t index)
{
    if (!rd_optional_input(n, index))
        rd_reject(n->graph, "input %zu is missing", index);
    return n->inputs[index];
}

rd_array *rd_input_of_rank(const rd_node *n, size_t index, unsigned least, unsigned most)
{
    rd_array *input = rd_input(n, index);
    if (input->shape.count < least || input->shape.count > most)
        rd_reject(n->graph, "input %zu has the shape %s, which is too %s axes", index,
                  rd_sizes_text(n->graph, input->shape),
                  input->shape.count < least ? "few" : "many");
    return input;
}

bool rd_wants_output(const rd_node *n, size_t index)
{
    return index < n->output_count && *n->proto->outputs[index];
}

const Onnx__Attribute *rd_attribute(rd_node *n, const char *name)
{
    for (size_t i = 0; i < n->proto->n_attributes; i++) {
        const Onnx__Attribute *attribute = n->proto->attributes[i];
        if (attribute->name && strcmp(attribute->name, name) == 0) {
            n->attribute_read[i] = true;
            return attribute;
        }
    }
    return NULL;
}

int64_t rd_int_attribute(rd_node *n, const char *name, int64_t otherwise)
{
    const Onnx__Attribute *attribute = rd_attribute(n, name);
    return attribute ? attribute->i : otherwise;
}

double rd_float_attribute(rd_node *n, const char *name, double otherwise)
{
    const Onnx__Attribute *attribute = rd_attribute(n, name);
    return attribute ? attribute->f : otherwise;
}

unsigned rd_choice_attribute(rd_node *n, const char *name, const char *const *choices)
{
    const Onnx__Attribute *attribute = rd_attribute(n, name);
    if (!attribute || !attribute->s || !*attribute->s)
        return 0;
    for (unsigned i = 0; choices[i]; i++)
        if (strcmp(choices[i], attribute->s) == 0)
            return i;
    rd_reject(n->graph, "%s '%s' is not supported", name, rd_shown(n->graph, attribute->s));
}

rd_array *rd_ints_attribute(rd_node *n, const char *name)
{
    const Onnx__Attribute *a = rd_attribute(n, name);
    return a ? rd_constant(n->graph, RD_I64, RD_TUPLE(rd_int(n->graph, (int64_t)a->n_ints)),
                           a->ints)
             : NULL;
}

rd_array *rd_floats_attribute(rd_node *n, const char *name)
{
    const Onnx__Attribute *a = rd_attribute(n, name);
    return a ? rd_constant(n->graph, RD_F32, RD_TUPLE(rd_int(n->graph, (int64_t)a->n_floats)),
                           a->floats)
             : NULL;
}

rd_array *rd_tensor_attribute(rd_node *n, const char *name)
{
    const Onnx__Attribute *a = rd_attribute(n, name);
    return a && a->t ? rd_tensor_data(n->graph, n->file, a->t) : NULL;
}

rd_array *rd_list(rd_node *n, size_t input, const char *attribute)
{
    return rd_optional_input(n, input) ? n->inputs[input] : rd_ints_attribute(n, attribute);
}

size_t rd_list_length(const rd_array *list)
{
    if (rd_is_real(list->element))
        rd_reject(list->graph, "a list of sizes or axes is not of integers");
    return (size_t)rd_static_size(rd_size(list));
}

rd_term *rd_item(rd_array *list, size_t index)
{
    if (index >= rd_list_length(list))
        rd_reject(list->graph, "a list of sizes or axes has %zu items, which is too few",
                  rd_list_length(list));
    rd_term *item = rd_read_flat(list, rd_int(list->graph, (int64_t)index));
    if (item->depends & ~(unsigned)RD_ON_SHAPE)
        rd_reject(list->graph,
                  "'%s' gives sizes or axes, so it must follow from constants and "
                  "shapes, not from the values of an input",
                  rd_shown(list->graph, list->name));
    return item;
}

struct rd_tuple rd_items(rd_array *list)
{
    struct rd_tuple items = {0};
    for (size_t i = 0; i < rd_list_length(list); i++)
        rd_push(&items, rd_item(list, i));
    return items;
}

int64_t rd_constant_item(rd_array *list, size_t index)
{
    rd_term *item = rd_item(list, index);
    if (!rd_is_constant(item))
        rd_reject(list->graph, "'%s' must be a constant", rd_shown(list->graph, list->name));
    return item->value.whole;
}

rd_term *rd_scalar(rd_array *array)
{
    if (!rd_is(rd_size(array), 1))
        rd_reject(array->graph, "'%s' must have one element", rd_shown(array->graph, array->name));
    return rd_read_flat(array, rd_int(array->graph, 0));
}

unsigned rd_axis_number(rd_graph *graph, int64_t axis, unsigned rank)
{
    if (axis < -(int64_t)rank || axis >= (int64_t)rank)
        rd_reject(graph, "there is no axis %lld among %u", (long long)axis, rank);
    return (unsigned)(axis < 0 ? axis + rank : axis);
}

unsigned rd_axes(rd_array *list, unsigned rank)
{
    unsigned bits = 0;
    if (rd_list_length(list) > RD_MAX_AXES || rank > RD_MAX_AXES)
        rd_reject(list->graph, "a tensor has more than %d axes", RD_MAX_AXES);
    for (size_t i = 0; i < rd_list_length(list); i++)
        bits |= 1U << rd_axis_number(list->graph, rd_constant_item(list, i), rank);
    return bits;
}

int64_t rd_static_size(rd_term *size)
{
    if (!rd_is_constant(size))
        rd_reject(size->graph, "the size %s must not be dynamic", rd_size_text(size));
    return size->value.whole;
}

enum rd_element rd_element_of(rd_graph *graph, int64_t onnx_type)
{
    static const char *const others[] = {[8] = "string",
                                         [13] = "uint64",
                                         [14] = "complex64",
                                         [15] = "complex128",
                                         [16] = "bfloat16"};
    for (enum rd_element element = 0; element < RD_ELEMENT_COUNT; element++)
        if (rd_elements[element].onnx == onnx_type)
            return element;
    if ((uint64_t)onnx_type < sizeof others / sizeof *others && others[onnx_type])
        rd_reject(graph, "tensors of %s are not supported", others[onnx_type]);
    rd_reject(graph, "tensors of the type numbered %lld are not supported", (long long)onnx_type);
}
