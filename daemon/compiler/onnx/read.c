/* Parses a model, and has each node's operator define its arrays. */
#include "daemon/compiler/onnx/read.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/compiler/onnx/ports.h"

#define MAX_FILE_BYTES INT32_MAX /* protobuf's */
#define SHOWN_INPUTS 3

/* A tensor that has a name. An initializer becomes an array when it is first read. */
struct named {
    const char *name;
    const Onnx__Tensor *initializer;
    rd_array *array;
    bool is_output;
};

struct reader {
    rd_graph *graph;
    struct rd_model_file *file;
    const Onnx__Model *model;
    struct named *names; /* sorted */
    size_t name_count;
};

static void *allocate(void *graph, size_t bytes)
{
    return rd_graph_allocate(graph, 1, bytes + 32); /* what each allocation costs besides */
}

static void leave_to_arena(void *graph, void *allocated)
{
    (void)graph, (void)allocated;
}

static const Onnx__Model *parse(rd_graph *graph, const struct rd_mapped_file *file)
{
    if (file->bytes > MAX_FILE_BYTES)
        rd_reject(graph,
                  "it has %zu bytes, and an ONNX file holds at most 2 GiB; save the weights as "
                  "external data",
                  file->bytes);
    const Onnx__Model *model =
        file->bytes ? onnx__model__unpack(&(ProtobufCAllocator){allocate, leave_to_arena, graph},
                                          file->bytes, file->data)
                    : NULL;
    madvise(file->data, file->bytes, MADV_DONTNEED); /* all of it has been copied */
    if (!model || !model->graph || !model->n_opsets)
        rd_reject(graph, "it is not an ONNX model, or it is cut short");
    if (model->graph->n_sparse_initializers)
        rd_reject(graph, "sparse initializers are not supported");
    return model;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static const char *domain_of(const char *given)
{
    return !given || strcmp(given, "ai.onnx") == 0 ? "" : given;
}

static const struct rd_operator *operator_of(const Onnx__Node *node)
{
    return rd_find_operator(domain_of(node->domain), or_empty(node->op_type));
}

static const char *node_name(rd_graph *graph, const Onnx__Node *node, size_t number)
{
    return *or_empty(node->name) ? rd_shown(graph, node->name)
                                 : rd_format(graph->arena, "node %zu", number);
}

/* The nodes of one operator that is not supported. */
struct missing {
    const char *name;
    RD_LIST(const char) nodes;
};

static const char *missing_text(rd_graph *graph, const struct missing *m, size_t most_nodes)
{
    const char *text = m->name;
    size_t count = m->nodes.count < most_nodes ? m->nodes.count : most_nodes;
    for (size_t i = 0; i < count; i++)
        text = rd_format(graph->arena, "%s%s%s", text, i ? ", " : " (", m->nodes.items[i]);
    if (count && count < m->nodes.count)
        text = rd_format(graph->arena, "%s and %zu more", text, m->nodes.count - count);
    return count ? rd_format(graph->arena, "%s)", text) : text;
}

/* Names them all at once, with as many of their nodes as fit in an error. */
static void refuse_unsupported(rd_graph *graph, const Onnx__Graph *proto)
{
    RD_LIST(struct missing) all = {0};
    char list[340];
    for (size_t i = 0; i < proto->n_nodes && all.count < sizeof list; i++) {
        const Onnx__Node *node = proto->nodes[i];
        if (operator_of(node))
            continue;
        const char *domain = domain_of(node->domain);
        const char *name = rd_shown(graph, rd_format(graph->arena, "%s%s%s", domain,
                                                     *domain ? "." : "", or_empty(node->op_type)));
        size_t at = 0;
        while (at < all.count && strcmp(all.items[at]->name, name) != 0)
            at++;
        if (at == all.count)
            RD_APPEND(graph, all, rd_graph_allocate(graph, 1, sizeof(struct missing)));
        all.items[at]->name = name;
        RD_APPEND(graph, all.items[at]->nodes, node_name(graph, node, i));
    }
    for (size_t most_nodes = 4; all.count && most_nodes--;) {
        *list = '\0';
        RD_EACH_ITEM (struct missing, m, all)
            rd_join(list, sizeof list, "; ", "%s", missing_text(graph, m, most_nodes));
        if (strlen(list) + 1 < sizeof list || !most_nodes)
            rd_reject(graph, "these operators are not supported: %s", list);
    }
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct named *)a)->name, ((const struct named *)b)->name);
}

/* A name that is there twice, as an initializer's may be among the inputs, keeps one entry. */
static void list_names(struct reader *r)
{
    const Onnx__Graph *proto = r->model->graph;
    size_t most = proto->n_initializers + proto->n_inputs, count = 0;
    for (size_t i = 0; i < proto->n_nodes; i++)
        most += proto->nodes[i]->n_outputs;
    struct named *names = r->names = rd_graph_allocate(r->graph, most, sizeof *names);
    for (size_t i = 0; i < proto->n_initializers; i++)
        names[count++] = (struct named){.name = or_empty(proto->initializers[i]->name),
                                        .initializer = proto->initializers[i]};
    for (size_t i = 0; i < proto->n_inputs; i++)
        names[count++].name = or_empty(proto->inputs[i]->name);
    for (size_t i = 0; i < proto->n_nodes; i++)
        for (size_t j = 0; j < proto->nodes[i]->n_outputs; j++)
            names[count++].name = proto->nodes[i]->outputs[j];
    qsort(names, count, sizeof *names, by_name);
    for (size_t i = 0; i < count; i++)
        if (!r->name_count || by_name(&names[i], &names[r->name_count - 1]) != 0)
            names[r->name_count++] = names[i];
        else if (names[i].initializer)
            names[r->name_count - 1] = names[i];
}

static struct named *find(const struct reader *r, const char *name)
{
    return bsearch(&(struct named){.name = name}, r->names, r->name_count, sizeof *r->names,
                   by_name);
}

static void give_name(const struct reader *r, const char *name, rd_array *array)
{
    struct named *named = find(r, name);
    if (named->array || named->initializer)
        rd_reject(r->graph, "'%s' is defined twice", rd_shown(r->graph, name));
    named->array = array;
    array->name = array->name ? array->name : name;
}

static rd_array *array_named(const struct reader *r, const char *name)
{
    rd_graph *graph = r->graph;
    struct named *named = find(r, name);
    if (named && named->initializer && !named->array) {
        const char *place = graph->place;
        graph->place = rd_format(graph->arena, "the tensor '%s'", rd_shown(graph, name));
        named->array = rd_tensor_data(graph, r->file, named->initializer);
        named->array->name = name;
        graph->place = place;
    }
    if (!named || !named->array)
        rd_reject(graph, "'%s' is not an input, an initializer or an earlier node's output",
                  rd_shown(graph, name));
    return named->array;
}

static int64_t opset_of(const struct reader *r, const char *domain)
{
    for (size_t i = 0; i < r->model->n_opsets; i++) {
        const Onnx__Opset *opset = r->model->opsets[i];
        if (strcmp(domain_of(opset->domain), domain) == 0)
            return opset->version;
    }
    rd_reject(r->graph, "the model imports no opset for it");
}

/* Strings are indices, which mean nothing to an operator that does more than move them. */
static const struct rd_string_table *strings_passed_by(const rd_node *n)
{
    static const char movers[] =
        " ArrayFeatureExtractor Flatten Gather Identity Reshape Squeeze Unsqueeze ";
    for (size_t i = 0; i < n->input_count; i++)
        if (n->inputs[i] && n->inputs[i]->strings &&
            (i || !strstr(movers, rd_format(n->graph->arena, " %s ", n->op->name))))
            rd_reject(n->graph, "strings can only be labels, which it does not take");
    return rd_optional_input(n, 0) ? n->inputs[0]->strings : NULL;
}

/* The shapes of a node's first inputs, for its errors. */
static const char *shapes_text(const rd_node *n)
{
    const char *text = "";
    for (size_t i = 0; i < SHOWN_INPUTS && rd_optional_input(n, i); i++)
        text = rd_format(n->graph->arena, "%s%s%.60s", text, i ? ", " : " of ",
                         rd_sizes_text(n->graph, n->inputs[i]->shape));
    return text;
}

static void lower_node(const struct reader *r, const Onnx__Node *proto, const char *name)
{
    rd_graph *graph = r->graph;
    graph->place = rd_format(graph->arena, "%s (%s)", name, proto->op_type);
    rd_node n = {
        .graph = graph,
        .proto = proto,
        .op = operator_of(proto),
        .opset = opset_of(r, domain_of(proto->domain)),
        .file = r->file,
        .input_count = proto->n_inputs,
        .output_count = proto->n_outputs,
        .inputs = rd_graph_allocate(graph, proto->n_inputs, sizeof(rd_array *)),
        .outputs = rd_graph_allocate(graph, proto->n_outputs + RD_MOST_OUTPUTS, sizeof(rd_array *)),
        .attribute_read = rd_graph_allocate(graph, proto->n_attributes, sizeof(bool))};
    if (n.input_count > n.op->most_inputs || !n.output_count)
        rd_reject(graph, "it has too many inputs, or no output");
    for (size_t i = 0; i < n.input_count; i++)
        n.inputs[i] = *proto->inputs[i] ? array_named(r, proto->inputs[i]) : NULL;
    const struct rd_string_table *strings = strings_passed_by(&n);
    graph->place = rd_format(graph->arena, "%s (%s%s)", name, n.op->name, shapes_text(&n));
    n.op->lower(&n);
    if (strings)
        n.outputs[0]->strings = strings;

    for (size_t i = 0; i < proto->n_attributes; i++)
        if (!n.attribute_read[i])
            rd_reject(graph, "the attribute '%s' is not supported",
                      rd_shown(graph, proto->attributes[i]->name));
    for (size_t i = 0; i < n.output_count; i++) {
        if (rd_wants_output(&n, i) && !n.outputs[i])
            rd_reject(graph, "output %zu is not supported", i);
        if (rd_wants_output(&n, i))
            give_name(r, proto->outputs[i], n.outputs[i]);
    }
}

/* A model's own precision is that of most of its weights. */
static bool is_half(const Onnx__Graph *proto)
{
    double balance = 0;
    for (size_t i = 0; i < proto->n_initializers; i++) {
        const Onnx__Tensor *tensor = proto->initializers[i];
        double size = (tensor->data_type == rd_elements[RD_F16].onnx) -
                      (tensor->data_type == rd_elements[RD_F32].onnx);
        for (size_t j = 0; j < tensor->n_dims; j++)
            size *= (double)tensor->dims[j];
        balance += size;
    }
    return balance > 0;
}

static void read_inputs(const struct reader *r, const struct rd_import_options *options)
{
    const Onnx__Graph *proto = r->model->graph;
    struct rd_axis_names axes = {0};
    /* The states come first, since they fix the axes that they share with other inputs. */
    for (int states = 1; states >= 0; states--)
        for (size_t i = 0; i < proto->n_inputs; i++) {
            const char *name = or_empty(proto->inputs[i]->name);
            if (find(r, name)->initializer || !!rd_state_source(options, name) != states)
                continue;
            r->graph->place =
                rd_format(r->graph->arena, "the input '%s'", rd_shown(r->graph, name));
            give_name(r, name, rd_add_input(r->graph, &axes, proto->inputs[i], states));
        }
}

void rd_read_model(rd_graph *graph, struct rd_model_file *file,
                   const struct rd_import_options *options)
{
    struct reader r = {graph, file, parse(graph, rd_map_file(graph, file, options->path)), NULL, 0};
    const Onnx__Graph *proto = r.model->graph;
    graph->half = options->precision ? strcmp(options->precision, "f16") == 0 : is_half(proto);
    refuse_unsupported(graph, proto);
    list_names(&r);
    read_inputs(&r, options);
    for (size_t i = 0; i < proto->n_nodes; i++)
        lower_node(&r, proto->nodes[i], node_name(graph, proto->nodes[i], i));
    graph->place = NULL;
    for (size_t i = 0; i < proto->n_outputs; i++) {
        const char *name = or_empty(proto->outputs[i]->name);
        rd_array *array = array_named(&r, name);
        if (!find(&r, name)->is_output) /* it may be listed twice */
            RD_APPEND(graph, graph->outputs, rd_port_new(name, array));
        find(&r, name)->is_output = true;
    }
    if (!graph->outputs.count)
        rd_reject(graph, "it has no outputs");
}
