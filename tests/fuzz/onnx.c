/*
 * ONNX files. Mutated bytes seldom make a graph that gets past its first node, so each input is
 * also read as the choices for a generator of graphs whose names all resolve.
 */
#include "daemon/compiler/onnx/import.h"
#include "daemon/compiler/onnx/operators/node.h"
#include "tests/fuzz/fuzz.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAX_NODES 12

struct generator {
    struct rd_arena *arena;
    const uint8_t *at, *end;
    Onnx__Graph graph;
    char *names[8 * MAX_NODES];
    size_t name_count;
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for it */
int __wrap_rd_write_file(struct rd_arena *, const char *, const char *, const void *, size_t,
                         struct rd_error *);

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __wrap_rd_write_file(struct rd_arena *arena, const char *folder, const char *name,
                         const void *data, size_t len, struct rd_error *err)
{
    (void)arena, (void)folder, (void)err;
    if (strcmp(name, RD_MODEL_SOURCE) == 0) /* a term that was left without a name */
        REQUIRE(!memmem(data, len, "(null)", 6));
    return 0;
}

static size_t choose(struct generator *g, size_t count)
{
    return g->at < g->end ? *g->at++ % count : 0;
}

#define ONE_OF(g, array) (array)[choose(g, COUNT(array))]
#define NEW(g, ...) copy(g, &(__VA_ARGS__), sizeof(__VA_ARGS__))

static void *copy(struct generator *g, const void *from, size_t bytes)
{
    return memcpy(rd_arena_allocate(g->arena, bytes), from, bytes);
}

static void *list(struct generator *g, size_t count)
{
    return rd_arena_allocate(g->arena, count * sizeof(int64_t));
}

static int64_t *numbers(struct generator *g, size_t count)
{
    static const int64_t values[] = {1, 0, -1,    2,       3,         4,        -2,
                                     8, 7, 65536, 1 << 30, INT64_MAX, INT64_MIN};
    int64_t *items = list(g, count);
    for (size_t i = 0; i < count; i++)
        items[i] = ONE_OF(g, values);
    return items;
}

static char *new_name(struct generator *g)
{
    char *name = rd_format(g->arena, "v%zu", g->name_count);
    return g->names[g->name_count++] = name;
}

static void add_input(struct generator *g)
{
    static const int32_t elements[] = {1, 1, 7, 9, 10, 11, 3};
    static char *const dynamic[] = {NULL, NULL, "a", "b"};
    Onnx__Shape *shape = NEW(g, (Onnx__Shape)ONNX__SHAPE__INIT);
    shape->axes = list(g, shape->n_axes = choose(g, 5));
    for (size_t i = 0; i < shape->n_axes; i++) {
        Onnx__Axis *axis = shape->axes[i] = NEW(g, (Onnx__Axis)ONNX__AXIS__INIT);
        axis->has_size = !(axis->name = ONE_OF(g, dynamic));
        axis->size = *numbers(g, 1);
    }
    Onnx__Value *input = g->graph.inputs[g->graph.n_inputs++] =
        NEW(g, (Onnx__Value)ONNX__VALUE__INIT);
    input->name = new_name(g);
    input->type = NEW(g, (Onnx__Type)ONNX__TYPE__INIT);
    input->type->tensor =
        NEW(g, (Onnx__TensorType){PROTOBUF_C_MESSAGE_INIT(&onnx__tensor_type__descriptor), true,
                                  ONE_OF(g, elements), shape});
}

/* A list of integers, or weights. */
static void add_initializer(struct generator *g)
{
    Onnx__Tensor *tensor = g->graph.initializers[g->graph.n_initializers++] =
        NEW(g, (Onnx__Tensor)ONNX__TENSOR__INIT);
    bool real = choose(g, 2);
    size_t count = 1;
    tensor->name = new_name(g);
    tensor->has_data_type = true;
    tensor->data_type = real ? 1 : 7;
    tensor->dims = list(g, tensor->n_dims = choose(g, real ? 5 : 2));
    for (size_t i = 0; i < tensor->n_dims; i++)
        count *= (size_t)(tensor->dims[i] = (int64_t)choose(g, 9));
    tensor->int64_data = numbers(g, tensor->n_int64_data = real ? 0 : count);
    tensor->float_data = list(g, tensor->n_float_data = real ? count : 0);
    for (size_t i = 0; i < tensor->n_float_data; i++)
        tensor->float_data[i] = (float)(i % 5) - 1;
}

static Onnx__Attribute *new_attribute(struct generator *g)
{
    static char *const names[] = {"axis",
                                  "axes",
                                  "keepdims",
                                  "perm",
                                  "to",
                                  "mode",
                                  "pads",
                                  "strides",
                                  "dilations",
                                  "kernel_shape",
                                  "auto_pad",
                                  "ceil_mode",
                                  "group",
                                  "transB",
                                  "direction",
                                  "layout",
                                  "linear_before_reset",
                                  "equation",
                                  "reduction",
                                  "batch_dims",
                                  "blocksize",
                                  "num_groups",
                                  "fmod",
                                  "alpha",
                                  "k",
                                  "scale",
                                  "offset",
                                  "coefficients",
                                  "intercepts",
                                  "classlabels_ints",
                                  "keys_int64s",
                                  "values_floats",
                                  "cats_int64s"};
    static char *const words[] = {"reflect", "wrap",     "SAME_UPPER", "bidirectional",
                                  "add",     "...ij,jk", "ii->i",      "linear"};
    Onnx__Attribute *a = NEW(g, (Onnx__Attribute)ONNX__ATTRIBUTE__INIT);
    a->name = ONE_OF(g, names);
    a->s = ONE_OF(g, words);
    a->has_i = a->has_f = true;
    a->f = (float)(a->i = *numbers(g, 1));
    a->ints = numbers(g, a->n_ints = choose(g, 5));
    a->floats = list(g, a->n_floats = a->n_ints);
    for (size_t i = 0; i < a->n_floats; i++)
        a->floats[i] = (float)a->ints[i];
    return a;
}

static void add_node(struct generator *g)
{
    const struct rd_operator_table *table = &rd_operator_tables[choose(g, rd_operator_table_count)];
    const struct rd_operator *op = table->operators;
    size_t count = 1;
    while (op[count].name)
        count++;
    op += choose(g, count);

    Onnx__Node *node = g->graph.nodes[g->graph.n_nodes++] = NEW(g, (Onnx__Node)ONNX__NODE__INIT);
    size_t most = op->most_inputs < RD_MANY ? op->most_inputs : 3;
    node->domain = (char *)table->domain;
    node->op_type = (char *)op->name;
    node->inputs = list(g, node->n_inputs = most - choose(g, most ? most : 1));
    for (size_t i = 0; i < node->n_inputs; i++) {
        size_t back = choose(g, g->name_count + 1);
        node->inputs[i] = back < g->name_count ? g->names[g->name_count - 1 - back] : "";
    }
    node->attributes = list(g, node->n_attributes = choose(g, 4));
    for (size_t i = 0; i < node->n_attributes; i++)
        node->attributes[i] = new_attribute(g);
    node->outputs = list(g, node->n_outputs = 1 + choose(g, 8) / 7);
    for (size_t i = 0; i < node->n_outputs; i++)
        node->outputs[i] = new_name(g);
}

static const char *generate(struct generator *g)
{
    Onnx__Opset opset = {PROTOBUF_C_MESSAGE_INIT(&onnx__opset__descriptor), NULL, true,
                         23 - (int64_t)choose(g, 15)};
    Onnx__Opset tabular = {opset.base, "ai.onnx.ml", true, 3};
    Onnx__Model model = {PROTOBUF_C_MESSAGE_INIT(&onnx__model__descriptor), &g->graph, 2,
                         (Onnx__Opset *[]){&opset, &tabular}};
    g->graph.inputs = list(g, MAX_NODES + 1);
    g->graph.initializers = list(g, 4 * MAX_NODES);
    g->graph.nodes = list(g, MAX_NODES);
    add_input(g);
    while (g->at < g->end && g->graph.n_nodes < MAX_NODES) {
        for (size_t i = choose(g, 4); i; i--)
            add_initializer(g);
        if (choose(g, 4) == 1)
            add_input(g);
        add_node(g);
    }
    g->graph.outputs = list(g, g->graph.n_outputs = 2);
    for (size_t i = 0; i < 2; i++) {
        g->graph.outputs[i] = NEW(g, (Onnx__Value)ONNX__VALUE__INIT);
        g->graph.outputs[i]->name = g->names[(g->name_count - 1) / (i + 1)];
    }
    uint8_t *bytes = rd_arena_allocate(g->arena, onnx__model__get_packed_size(&model));
    return as_file(bytes, onnx__model__pack(&model, bytes));
}

static void import(struct rd_arena *arena, struct rd_import_options options)
{
    struct rd_strings files = {.arena = arena};
    struct rd_error err;
    options.effort = 0.001;
    if (rd_import_model(&options, "", &files, &err))
        require_explained(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const pools[] = {NULL, NULL, NULL, "mean", "first"}, *const state[] = {
                                                                                "v0", "v1", NULL};
    struct rd_arena arena = {0};
    struct generator g = {&arena, data, data + size, ONNX__GRAPH__INIT, {0}, 0};
    import(&arena, (struct rd_import_options){.path = as_file(data, size)});

    struct rd_import_options options = {.precision = choose(&g, 2) ? "f16" : NULL};
    options.pool = ONE_OF(&g, pools);
    options.state = choose(&g, 8) == 1 ? state : NULL;
    options.path = generate(&g);
    import(&arena, options);
    rd_arena_free(&arena);
    return 0;
}
