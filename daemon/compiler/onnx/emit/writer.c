/* Lines of code, and the pointers by which it reaches arrays. */
#include "daemon/compiler/onnx/emit/writer.h"

#include <string.h>

#include "daemon/compiler/onnx/ir/polynomial.h"

#define MAX_LINES 100000 /* of one function */

void rd_line(struct rd_writer *w, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = rd_vformat(w->graph->arena, format, args);
    va_end(args);
    rd_charge(w->graph, 100);
    if (w->lines.count == MAX_LINES)
        rd_reject(w->graph, "the model's code would be too large");
    RD_APPEND(w->graph, w->lines, RD_TEXT(w, "%*s%s\n", 4 * (int)w->depth, "", text));
}

void rd_open_scope(struct rd_writer *w)
{
    struct rd_scope *scope = rd_graph_allocate(w->graph, 1, sizeof *scope);
    scope->outer = w->scope;
    w->scope = scope;
    w->depth++;
}

void rd_close_scope(struct rd_writer *w)
{
    w->scope->closed = true;
    w->scope = w->scope->outer;
    w->depth--;
}

const char *rd_joined(rd_graph *graph, const char *const *items, size_t count,
                      const char *separator)
{
    size_t bytes = 1;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(items[i]) + strlen(separator);
    char *text = rd_graph_allocate(graph, bytes, 1), *end = text;
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), items[i]);
    return text;
}

void rd_name_term(struct rd_writer *w, rd_term *term, const char *text)
{
    if (rd_is_constant(term))
        return;
    term->text = text;
    term->scope = w->scope;
}

rd_term *rd_start_of(struct rd_writer *w, rd_term *size)
{
    const char *text = RD_TEXT(w, "b.start(%u, r)", rd_class_of(w->plan, size)->number);
    rd_term *start = rd_named(w->graph, RD_WHOLE, text, RD_MAX_SIZE / rd_coefficient(size));
    start->depends |= RD_ON_SHAPE;
    return rd_times(start, rd_coefficient(size));
}

const char *rd_add_argument(struct rd_writer *w, uint64_t value)
{
    RD_APPEND(w->graph, w->arguments, RD_TEXT(w, "%llu", (unsigned long long)value));
    return RD_TEXT(w, "p[%zu]", w->arguments.count - 1);
}

static const char *declare_pointer(struct rd_writer *w, rd_array *array, const char *from,
                                   uint64_t offset)
{
    const char *name = RD_TEXT(w, "a%zu", w->arrays.count);
    RD_APPEND(w->graph, w->arrays, array);
    RD_APPEND(w->graph, w->pointers,
              RD_TEXT(w, "    auto *const %s = b.%s(%s);\n", name, from,
                      rd_add_argument(w, offset / 16)));
    return name;
}

const char *rd_pointer_into_weights(struct rd_writer *w, enum rd_element element, uint64_t offset)
{
    return declare_pointer(w, NULL, RD_TEXT(w, "weights<%s>", rd_elements[element].device_name),
                           offset);
}

static const char *pointer_of_request(struct rd_writer *w, const rd_array *array)
{
    rd_graph *graph = w->graph;
    w->uses_request = true;
    if (array->storage == RD_IN_REQUEST)
        return RD_TEXT(w, "RINGD_DATA(b.in(r), %s)", graph->inputs.items[array->port]->member);
    return RD_TEXT(w, "b.session(r)->%s", graph->states.items[array->port]->member);
}

const char *rd_pointer_to(struct rd_writer *w, rd_array *array)
{
    const char *type = rd_elements[array->kept_as].device_name;
    if (array->storage != RD_IN_WEIGHTS && array->storage != RD_IN_WORKSPACE)
        return pointer_of_request(w, array);
    for (size_t i = 0; i < w->arrays.count; i++)
        if (w->arrays.items[i] == array)
            return RD_TEXT(w, "a%zu", i);
    if (array->storage == RD_IN_WEIGHTS)
        return declare_pointer(w, array, RD_TEXT(w, "weights<%s>", type),
                               rd_pack_array(w->weights, array));
    unsigned class = rd_class_of(w->plan, rd_size(array))->number;
    return declare_pointer(w, array, RD_TEXT(w, "work<%s, %u>", type, class),
                           array->placement->offset);
}
