/* The manifest of a model's kernel. */
#include <string.h>

#include "daemon/compiler/onnx/emit/emit.h"
#include "daemon/compiler/onnx/emit/writer.h"

#define DEFAULT_SESSIONS 4096
#define MAX_AXIS (1 << 24)

/* A string as YAML quotes it. "${" would start an expression. */
static const char *quoted(struct rd_writer *w, const char *text)
{
    char *out = rd_graph_allocate(w->graph, 4 * strlen(text) + 3, 1), *at = out;
    *at++ = '"';
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            *at++ = '\\';
        if (rd_starts_with(text, "${"))
            *at++ = '$';
        at += (unsigned char)*text < ' ' ? sprintf(at, "\\x%02x", *text) : sprintf(at, "%c", *text);
    }
    *at = '"';
    return out;
}

static const char *axis_text(struct rd_writer *w, const rd_term *size, bool bounded)
{
    if (rd_is_constant(size))
        return RD_TEXT(w, "%lld", (long long)size->low);
    if (size->op != RD_OP_SYMBOL)
        return size->high < MAX_AXIS ? RD_TEXT(w, "?<=%lld", (long long)size->high) : "?";
    if (!bounded)
        return size->name;
    return size->high < MAX_AXIS ? RD_TEXT(w, "1<=%s<=%lld", size->name, (long long)size->high)
                                 : RD_TEXT(w, "1<=%s", size->name);
}

static const char *labels_text(struct rd_writer *w, const struct rd_string_table *strings)
{
    if (!strings)
        return "";
    const char **labels = rd_graph_allocate(w->graph, strings->count, sizeof *labels);
    for (size_t i = 0; i < strings->count; i++)
        labels[i] = quoted(w, strings->items[i]);
    return RD_TEXT(w, ", labels: [%s]", rd_joined(w->graph, labels, strings->count, ", "));
}

static void write_tensor(struct rd_writer *w, const struct rd_port *port, bool in_request)
{
    const rd_array *array = port->array;
    const char *axes[RD_MAX_AXES];
    for (unsigned i = 0; i < array->shape.count; i++)
        axes[i] = axis_text(w, array->shape.at[i], in_request);
    rd_line(w, "      %s: {type: \"tensor<%s>[%s]\", member: \"%s\"%s}", quoted(w, port->name),
            rd_elements[array->element].name, rd_joined(w->graph, axes, array->shape.count, ", "),
            port->member, labels_text(w, array->strings));
}

static void write_sessions(struct rd_writer *w, uint32_t count)
{
    rd_line(w, "types:\n  model_session:");
    RD_EACH_ITEM (struct rd_port, state, w->graph->states)
        rd_line(w, "    \"%s\": \"%s[%lld]\"", state->member,
                rd_elements[state->array->element].name, (long long)rd_size(state->array)->low);
    rd_line(w, "state:\n  session: {type: model_session, per_key: %u}",
            count ? count : DEFAULT_SESSIONS);
}

/* The rest of a message that the built-in `search` answers. */
static void write_forward(struct rd_writer *w, const char *index)
{
    rd_line(w, "      k: {type: u32, default: 10}");
    rd_line(w, "      tag: {type: u64, default: 18446744073709551615}");
    rd_line(w, "    forwards:\n      nearest:");
    rd_line(w, "        to: %s", quoted(w, RD_TEXT(w, "%s.query", index)));
    rd_line(w, "        fields: {vector: \"f32[%lld]\", k: u32, tag: u64}",
            (long long)rd_size(w->graph->outputs.items[0]->array)->low);
    rd_line(w, "    reply: {ids: \"u64[]\", scores: \"f32[]\"}");
}

static void write_messages(struct rd_writer *w, const char *search)
{
    rd_graph *graph = w->graph;
    rd_line(w, "messages:\n  - name: infer\n    scope: grid\n    batch: true");
    rd_line(w, "    access: %s", graph->states.count ? "keyed" : "read");
    rd_line(w, "    request:");
    RD_EACH_ITEM (struct rd_port, input, graph->inputs)
        write_tensor(w, input, true);
    if (search) {
        write_forward(w, search);
    } else {
        rd_line(w, "    reply:");
        RD_EACH_ITEM (struct rd_port, output, graph->outputs)
            write_tensor(w, output, false);
    }
    if (graph->states.count)
        rd_line(w, "  - {name: reset, scope: grid, access: keyed}");
}

const char *rd_model_manifest(const struct rd_model_kernel *kernel)
{
    rd_graph *graph = kernel->plan.graph;
    struct rd_writer writer = {.graph = graph}, *w = &writer;
    /* What the dispatch loop and model/runtime.h's table leave of a multiprocessor's. */
    size_t taken =
        40960 + 4 * (RD_MAX_BATCH + 1) * (graph->symbols.count + kernel->plan.classes.count);
    /* With fewer registers the products spill, but one that forwards must fit beside its index. */
    int registers = kernel->search ? 128 : 168;
    int scratch = kernel->one_block ? 32768 : kernel->search ? 66560 : 100352;
    rd_line(w, "source: %s\nconstants: %s", kernel->source_file, kernel->weights_file);
    rd_line(w, "workspace_bytes: %llu", (unsigned long long)kernel->plan.workspace_bytes);
    rd_line(w, "block: 256%s", kernel->one_block ? "\ngrid: 1" : "");
    rd_line(
        w,
        "shared_memory_bytes: \"${max(16384, min(%d, (processor_shared_bytes - %zu) / 16 * 16))}\"",
        scratch, taken);
    rd_line(w, "compile: {max_registers: %d}\nmax_batch: %d", registers, RD_MAX_BATCH);
    rd_line(w, "max_run_ms: 30000 # for one step of the largest request, on the CPU engine");
    rd_line(w, "statuses:");
    if (kernel->search) /* it answers the caller */
        rd_line(w, "  3: k is outside the range that the index takes\n"
                   "  4: a value of the embedding is infinite or not a number\n"
                   "  11: a value of the embedding is so large that scores could overflow\n"
                   "  12: the embedding is so small that scores could underflow");
    for (size_t i = 0; i < graph->statuses.count; i++)
        rd_line(w, "  %zu: %s", RD_FIRST_STATUS + i, quoted(w, graph->statuses.items[i]));
    if (graph->states.count)
        write_sessions(w, kernel->sessions);
    write_messages(w, kernel->search);
    return rd_joined(graph, w->lines.items, w->lines.count, "");
}
