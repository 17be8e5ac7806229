/* Runs the passes, and writes their files. */
#include "daemon/compiler/onnx/import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/emit/emit.h"
#include "daemon/compiler/onnx/ports.h"
#include "daemon/compiler/onnx/read.h"

/* All that must be freed however the compilation ends. */
struct import {
    const struct rd_import_options *options;
    rd_graph graph;
    struct rd_model_file file;
    struct rd_model_kernel kernel;
};

static void check_choice(rd_graph *graph, const char *key, const char *value, const char *choices)
{
    if (value &&
        !strstr(rd_format(graph->arena, " %s,", choices), rd_format(graph->arena, " %s,", value)))
        rd_reject(graph, "%s must be one of %s, not '%s'", key, choices, rd_shown(graph, value));
}

static void find_folders(rd_graph *graph, const char *path, struct rd_model_file *file)
{
    const char *real = rd_arena_keep(graph->arena, realpath(path, NULL));
    const char *beside = strchr(path, '/') ? rd_folder_of(graph->arena, path) : ".";
    file->folders[0] = rd_arena_keep(graph->arena, realpath(beside, NULL));
    if (!file->folders[0])
        rd_reject(graph, "%s", strerror(errno));
    file->folders[1] = real ? rd_folder_of(graph->arena, real) : NULL;
}

static int compile(struct import *import, const char *folder)
{
    rd_graph *graph = &import->graph;
    struct rd_model_kernel *kernel = &import->kernel;
    const struct rd_import_options *options = import->options;
    check_choice(graph, "precision", options->precision, "f32, f16");
    check_choice(graph, "pool", options->pool, "mean, first, max");
    find_folders(graph, options->path, &import->file);

    graph->time = rd_named(graph, RD_WHOLE, "time", RD_MAX_SIZE);
    graph->succeeds = rd_named(graph, RD_WHOLE, "b.succeeds(r)", 1);
    graph->succeeds->depends |= RD_ON_SHAPE;
    rd_read_model(graph, &import->file, options);
    rd_finish_ports(graph, options);

    *kernel = (struct rd_model_kernel){.plan.graph = graph,
                                       .source_file = RD_MODEL_SOURCE,
                                       .weights_file = RD_MODEL_WEIGHTS,
                                       .search = options->search,
                                       .sessions = options->sessions};
    rd_choose_steps(&kernel->plan);
    rd_fuse_steps(&kernel->plan);
    rd_order_steps(&kernel->plan);
    rd_plan_memory(&kernel->plan);

    const char *source = rd_model_source(kernel), *manifest = rd_model_manifest(kernel);
    const struct rd_buffer *weights = &kernel->weights.bytes;
    if (rd_write_file(graph->arena, folder, RD_MODEL_WEIGHTS, weights->data, weights->len,
                      graph->err) ||
        rd_write_file(graph->arena, folder, RD_MODEL_SOURCE, source, strlen(source), graph->err))
        return graph->err->status;
    return rd_write_file(graph->arena, folder, RD_MODEL_MANIFEST, manifest, strlen(manifest),
                         graph->err);
}

static int try_to_compile(struct import *import, const char *folder)
{
    if (setjmp(import->graph.escape))
        return rd_error_prefix(import->graph.err, "%s: ", import->options->path);
    return compile(import, folder);
}

int rd_import_model(const struct rd_import_options *options, const char *folder,
                    struct rd_strings *files_read, struct rd_error *err)
{
    struct rd_arena arena = {0};
    struct import import = {
        .options = options,
        .graph = {.arena = &arena, .err = err, .effort = options->effort ? options->effort : 1}};
    int status = try_to_compile(&import, folder);
    for (size_t i = 1; i < import.file.mapped.count; i++)
        rd_strings_add(files_read, "%s", import.file.mapped.items[i]->path);
    rd_unmap_files(&import.file);
    rd_buffer_free(&import.kernel.weights.bytes);
    rd_arena_free(&arena);
    return status;
}
