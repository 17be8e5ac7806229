/* Generates the headers that describe a kernel to the dispatch loop. */
#include "daemon/compiler/job.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/paths.h"
#include "proto/schema/c_header.h"
#include "proto/schema/tensor.h"

static const char *const file_names[RD_GENERATED_COUNT] = {"ringd_plan.h", "ringd_types.h",
                                                           "ringd_handlers.h", "ringd_source.h"};

static void write_dimensions(FILE *out, const char *name, const uint32_t size[3])
{
    for (int i = 0; size[0] && i < 3; i++)
        fprintf(out, "#define RINGD_%s_%c %u\n", name, "XYZ"[i], size[i]);
}

/* Each of these writes the entries for `span`, one of the `sites` of a message's request. */
typedef void span_writer(FILE *out, unsigned message, const struct rd_span_site *sites,
                         const struct rd_span_site *span);

static void write_span(FILE *out, unsigned message, const struct rd_span_site *sites,
                       const struct rd_span_site *span)
{
    const struct rd_type *element = span->type->element;
    (void)sites;
    fprintf(out, " \\\n    X(%u, %u, %u, %u)", message, span->offset, element->size,
            span->type->has_tensors ? RD_TENSOR_ALIGN : element->align);
}

static void write_tensor(FILE *out, unsigned message, const struct rd_span_site *sites,
                         const struct rd_span_site *span)
{
    (void)sites;
    if (span->type->has_tensors)
        fprintf(out, " \\\n    X(%u, %u, %u)", message, span->offset, span->type->rank);
}

static void write_axes(FILE *out, unsigned message, const struct rd_span_site *sites,
                       const struct rd_span_site *span)
{
    for (unsigned i = 0; i < span->type->rank; i++)
        fprintf(out, " \\\n    X(%u, %u, %uu, %uu, %u)", message, rd_axis_offset(span, i),
                span->type->axes[i].min, span->type->axes[i].max,
                rd_first_axis(sites, span, i).offset);
}

static void write_span_list(FILE *out, const struct rd_manifest *m, const char *name,
                            span_writer *write)
{
    fprintf(out, "\n#define RINGD_%s(X)", name);
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        const struct rd_type *request = m->kernel.schema->messages[i].request;
        struct rd_span_site sites[RD_MAX_SPANS];
        rd_type_spans(request, sites);
        for (uint32_t k = 0; k < request->span_count; k++)
            write(out, i, sites, &sites[k]);
    }
}

static void write_messages(FILE *out, const struct rd_manifest *m)
{
    fputs("#define RINGD_MESSAGES(X)", out);
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        const struct rd_message_description *message = &m->kernel.messages[i];
        struct rd_reply_room room = rd_reply_room(m, i);
        uint32_t small_reply = message->small_reply_bytes < message->max_reply_bytes
                                   ? message->small_reply_bytes
                                   : room.max_size;
        fprintf(out, " \\\n    X(%u, %s, %d, %d, %d, %u, %u, %u, %u, %u, %d)", i, message->name,
                message->scope, message->access, message->batch,
                m->kernel.schema->messages[i].request->size, room.size, message->max_request_bytes,
                room.max_size, small_reply, message->read_only);
    }
    write_span_list(out, m, "SPANS", write_span);
    write_span_list(out, m, "TENSORS", write_tensor);
    write_span_list(out, m, "AXES", write_axes);
    fputc('\n', out);
}

static void write_plan(FILE *out, const struct rd_manifest *m)
{
    write_dimensions(out, "BLOCK", m->kernel.block);
    write_dimensions(out, "THREADS", m->kernel.threads);
    fprintf(out, "#define RINGD_GRID_BLOCKS %u\n",
            m->kernel.grid[0] * m->kernel.grid[1] * m->kernel.grid[2]);
    fprintf(out, "#define RINGD_MAX_BATCH %u\n", m->kernel.max_batch);
    fprintf(out, "#define RINGD_SCRATCH_BYTES %u\n", m->kernel.shared_memory_bytes);
    fprintf(out, "#define RINGD_WORKSPACE_BYTES %" PRIu64 "ull\n", m->kernel.workspace_bytes);
    fprintf(out, "#define RINGD_CONSTANTS_BYTES %" PRIu64 "ull\n", m->kernel.constants_bytes);
    fprintf(out, "#define RINGD_SMALL_REQUEST_BYTES %uu\n", m->kernel.small_request_bytes);
    fprintf(out, "#define RINGD_DEBUG %d\n", m->kernel.compile.preset == RD_PRESET_DEBUG);
    fprintf(out, "#define RINGD_SINGLE_POLLER %d\n", m->kernel.traits.single_poller);
    if (m->kernel.on_launch)
        fputs("#define RINGD_HAS_HOOK 1\n", out);
    for (unsigned i = 0; i < m->kernel.param_count; i++)
        rd_write_param(out, &m->params[i]);
    write_messages(out, m);
    rd_write_routes(out, m);
    fputs("#define RINGD_STATES(X)", out);
    for (unsigned i = 0; i < m->kernel.state_count; i++) {
        const struct rd_state_description *state = &m->kernel.states[i];
        fprintf(out, " \\\n    X(%u, %s, %" PRIu64 ", %u, %u)", i, state->name, state->bytes,
                state->per_key, state->idle_ms);
    }
    fputc('\n', out);
}

/* Writes a #line, so that errors in the next line are reported at the author's file and line. */
static void write_line(FILE *out, const char *file, unsigned line)
{
    fprintf(out, "#line %u \"", line);
    for (; *file; file++) {
        if (*file == '"' || *file == '\\')
            fputc('\\', out);
        fputc((unsigned char)*file < ' ' ? '?' : *file, out);
    }
    fputs("\"\n", out);
}

void rd_write_signature(FILE *out, const struct rd_manifest *m, unsigned index, const char *name,
                        bool restricted)
{
    const struct rd_message *types = &m->kernel.schema->messages[index];
    fprintf(out, "RINGD_HANDLER int %s(ringd_ctx *ctx, ", name);
    if (m->kernel.messages[index].batch) {
        fprintf(out, "%s_batch batch", types->name);
    } else {
        rd_type_parameter(out, types->request, "in", true, restricted);
        fputs(", ", out);
        rd_type_parameter(out, types->reply, "out", false, restricted);
    }
    fputc(')', out);
}

static void write_handlers(struct rd_arena *arena, FILE *out, const struct rd_manifest *m)
{
    fprintf(out, "#include \"%s\"\n", file_names[RD_GENERATED_SOURCE]);
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        const struct rd_message_description *message = &m->kernel.messages[i];
        char *name = rd_format(arena, "ringd_call_%s", message->name);
        const struct rd_yaml *key = rd_handler_key(m, i);
        write_line(out, key->file, key->line);
        rd_write_signature(out, m, i, name, m->kernel.compile.restrict_pointers);
        fprintf(out, " { return ::%s(ctx, %s); }\n", message->handler,
                message->batch ? "batch" : "in, out");
    }
    if (m->kernel.on_launch) {
        const struct rd_yaml *key = rd_yaml_get(m->files[0], "on_launch");
        write_line(out, key->file, key->line);
        fprintf(out, "RINGD_HANDLER void ringd_hook(ringd_ctx *ctx) { ::%s(ctx); }\n",
                m->kernel.on_launch);
    }
}

/* The source is copied in, because not every path can be spelled in an #include. */
static int write_source(struct rd_arena *arena, FILE *out, const struct rd_manifest *m,
                        struct rd_error *err)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct rd_text source;
    if (!rd_read_file(arena, m->source, &source)) {
        rd_fail_errno(err, "%s", m->source);
        return rd_yaml_locate(rd_manifest_key(m, "source"), err);
    }
    write_line(out, m->source, 1);
    fprintf(out, "%s\n", source.data + (rd_starts_with(source.data, byte_order_mark) ? 3 : 0));
    if (strlen(source.data) == source.len)
        return 0;
    rd_yaml_fail(rd_manifest_key(m, "source"), err, "%s holds NUL bytes; save it as UTF-8 text",
                 m->source);
    return err->status = RINGD_E_BAD_MANIFEST;
}

static void add_sources(struct rd_job *job, const struct rd_source *list)
{
    for (; list->name; list++) {
        rd_strings_add(&job->names, "%s", list->name);
        rd_strings_add(&job->texts, "%s", list->text);
    }
}

int rd_generate(struct rd_job *job, struct rd_error *err)
{
    const struct rd_manifest *m = job->manifest;
    struct rd_text texts[RD_GENERATED_COUNT];
    FILE *out[RD_GENERATED_COUNT];
    for (int i = 0; i < RD_GENERATED_COUNT; i++)
        out[i] = rd_text_open(&texts[i]);
    write_plan(out[RD_GENERATED_PLAN], m);
    rd_write_handler_types(out[RD_GENERATED_TYPES], &m->kernel, job->toolchain->is_gpu);
    rd_write_route_types(out[RD_GENERATED_TYPES], m);
    write_handlers(job->arena, out[RD_GENERATED_HANDLERS], m);
    int status = write_source(job->arena, out[RD_GENERATED_SOURCE], m, err);

    struct rd_source generated[RD_GENERATED_COUNT + 1] = {{0}};
    for (int i = 0; i < RD_GENERATED_COUNT; i++) {
        fclose(out[i]);
        generated[i] = (struct rd_source){file_names[i], rd_arena_keep(job->arena, texts[i].data)};
    }
    add_sources(job, generated);
    add_sources(job, rd_runtime_sources);
    add_sources(job, job->toolchain->shims);

    rd_strings_add(&job->search_dirs, "%s", rd_folder_of(job->arena, m->source));
    for (size_t i = 0; m->kernel.compile.include_dirs[i]; i++)
        rd_strings_add(&job->search_dirs, "%s", m->kernel.compile.include_dirs[i]);
    if (!status && m->model.file) { /* whose operators lie with the built-ins */
        char kernels[PATH_MAX];
        if (rd_installed_path(kernels, RD_KERNELS_DIR, err))
            return err->status;
        rd_strings_add(&job->search_dirs, "%s", kernels);
    }
    return status;
}
