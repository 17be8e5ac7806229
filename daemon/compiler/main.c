/* ringd-compile: reads a manifest and compiles its kernel, for the broker and for ringctl. */
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/cache.h"
#include "daemon/compiler/model.h"
#include "daemon/compiler/stored_kernel.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"
#include "proto/schema/c_header.h"

#define USAGE                                                                                  \
    "usage: ringd-compile MANIFEST (--describe | --header | --target cpu|cuda) [--id ID] "     \
    "[--set NAME=VALUE]... [--capability 90 | --arch sm_90] [--driver 13000] "                 \
    "[--device PROCESSORS[,THREADS,REGISTERS,SHARED,MIB]] [--compute-mode MODE] [--cache-dir " \
    "DIR] "                                                                                    \
    "[--keep FILE | --unpack DIR]; or --probe in place of MANIFEST"

struct request {
    struct rd_arena *arena;
    const char *manifest;
    const char *id;
    struct rd_strings settings;
    int describe, header, probe; /* flags, which getopt_long() sets */
    const struct rd_toolchain *toolchain;
    const char *arch;
    struct rd_arch gpu;
    uint32_t driver;
    struct rd_device_figures device;
    const char *compute_mode;
    const char *cache_dir;
    const char *keep;               /* where to store the kernel */
    const char *unpack;             /* where to lay out MANIFEST, which is then a stored kernel */
    struct rd_stored_kernel stored; /* open once `unpack` has been carried out */
    struct rd_model_import model;
};

static bool parse_number(const char *text, uint32_t *out)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *out = (uint32_t)number;
    return end != text && !*end && number <= 10000000;
}

/* Figures that the list leaves out stay as they are. */
static bool parse_device(char *list, struct rd_device_figures *device)
{
    uint32_t *figures[] = {&device->processors, &device->processor_threads,
                           &device->processor_registers, &device->processor_shared_bytes,
                           &device->gpu_mib};
    bool valid = true;
    for (size_t i = 0; list && i < sizeof figures / sizeof *figures; i++)
        valid &= parse_number(strsep(&list, ","), figures[i]) &&
                 (*figures[i] || figures[i] == &device->gpu_mib);
    return valid && !list;
}

/* The values of getopt_long() for the options that are checked, or may be repeated. */
enum {
    TARGET = 1,
    SET,
    CAPABILITY,
    DRIVER,
    DEVICE,
};

static bool parse_option(struct request *r, int option, const char *value)
{
    switch (option) {
    case TARGET:
        r->toolchain = strcmp(value, "cpu") == 0 ? &rd_cpu_toolchain : &rd_cuda_toolchain;
        return !r->toolchain->is_gpu || strcmp(value, "cuda") == 0;
    case SET:
        rd_strings_add(&r->settings, "%s", value);
        return true;
    case CAPABILITY:
        return parse_number(value, &r->gpu.capability);
    case DRIVER:
        return parse_number(value, &r->driver);
    case DEVICE:
        return parse_device(rd_format(r->arena, "%s", value), &r->device);
    default:
        return option == 0;
    }
}

static int parse_arguments(int argc, char **argv, struct request *r, struct rd_error *err)
{
    /* The first options are kept as they are given, in these. */
    const char **texts[] = {&r->id,        &r->arch, &r->compute_mode,
                            &r->cache_dir, &r->keep, &r->unpack};
    const struct option options[] = {
        {"id", required_argument, NULL, 0},
        {"arch", required_argument, NULL, 0},
        {"compute-mode", required_argument, NULL, 0},
        {"cache-dir", required_argument, NULL, 0},
        {"keep", required_argument, NULL, 0},
        {"unpack", required_argument, NULL, 0},
        {"describe", no_argument, &r->describe, true},
        {"header", no_argument, &r->header, true},
        {"probe", no_argument, &r->probe, true},
        {"target", required_argument, NULL, TARGET},
        {"set", required_argument, NULL, SET},
        {"capability", required_argument, NULL, CAPABILITY},
        {"driver", required_argument, NULL, DRIVER},
        {"device", required_argument, NULL, DEVICE},
        {0},
    };
    opterr = 0;
    for (int option, index = 0; (option = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (!parse_option(r, option, optarg))
            return rd_fail(err, RINGD_E_INVALID, "bad argument '%s'; " USAGE, argv[optind - 1]);
        if (index < (int)(sizeof texts / sizeof *texts))
            *texts[index] = optarg;
    }
    if (optind != argc - !r->probe || r->describe + r->header + !!r->toolchain != 1 ||
        (r->probe && !r->toolchain))
        return rd_fail(err, RINGD_E_INVALID, USAGE);
    const char *arch = r->arch ? r->arch : getenv("RINGD_CUDA_ARCH");
    if (arch && (r->arch || *arch) && !rd_arch_parse(arch, &r->gpu))
        return rd_fail(err, RINGD_E_INVALID, "%s takes a name such as sm_90, not '%.80s'",
                       r->arch ? "--arch" : "RINGD_CUDA_ARCH", arch);
    r->manifest = argv[optind];
    return 0;
}

static void print(const struct request *r, json_object *result)
{
    if (r->stored.root)
        rd_stored_kernel_print(&r->stored, result);
    else
        puts(rd_json_text(result, false));
    json_object_put(result);
}

/* A compiler quotes source in whatever encoding it has, and JSON is UTF-8. */
static void set_text(struct rd_arena *arena, json_object *result, const char *key, const char *text)
{
    char *copy = rd_format(arena, "%s", text);
    size_t len = strlen(copy);
    for (size_t at = 0; (at += rd_utf8_prefix(copy + at, len - at)) < len;)
        copy[at] = '?';
    rd_json_set_string(result, key, copy);
}

static int print_error(const struct request *r, int status, const char *message)
{
    json_object *result = json_object_new_object();
    rd_json_set_string(result, "error", rd_status_name(status));
    rd_json_set_i64(result, "status", status);
    set_text(r->arena, result, "message", message);
    print(r, result);
    return status;
}

static json_object *new_result(const struct rd_manifest *manifest)
{
    json_object *result = json_object_new_object();
    json_object_object_add(result, "kernel", rd_description_to_json(&manifest->kernel));
    return result;
}

static void print_image(const struct request *r, const struct rd_job *job,
                        const struct rd_image *image, const char *constants)
{
    json_object *result = new_result(job->manifest);
    char *warnings = rd_tidy_log(r->arena, image->log);
    if (r->keep && !rd_cache_key(job, NULL).complete)
        warnings =
            rd_format(r->arena,
                      "warning: a header that a macro names is not stored, so the kernel may "
                      "not come back after a restart; name it in the #include itself\n%s",
                      warnings);
    rd_json_set_string(result, "image", image->path);
    if (constants)
        rd_json_set_string(result, "constants", constants);
    rd_json_set_bool(result, "cached", image->cached);
    rd_json_set_bool(result, "shareable", !image->has_variables);
    rd_json_set_string(result, "arch", job->arch);
    rd_json_set_u64(result, "registers", image->registers);
    rd_json_set_u64(result, "shared_bytes", image->shared_bytes);
    set_text(r->arena, result, "warnings", warnings);
    print(r, result);
}

static struct rd_job new_job(const struct request *r)
{
    struct rd_strings empty = {.arena = r->arena};
    return (struct rd_job){.arena = r->arena,
                           .toolchain = r->toolchain,
                           .root = r->stored.root,
                           .gpu = r->gpu,
                           .driver = r->driver,
                           .names = empty,
                           .texts = empty,
                           .search_dirs = empty,
                           .options = empty};
}

static int compile(const struct request *r, struct rd_manifest *manifest)
{
    struct rd_error err;
    /* A stored kernel's state comes from its snapshot, so its .npy files are not stored. */
    if ((!r->unpack && rd_manifest_check_files(manifest, &err)) ||
        (*r->compute_mode && rd_manifest_check_compute_mode(manifest, r->compute_mode, &err)))
        return print_error(r, err.status, err.text);

    struct rd_job job = new_job(r);
    struct rd_image image = {0};
    job.manifest = manifest;
    job.cache_dir = r->cache_dir;
    struct rd_data_file constants = {.path = manifest->constants};
    const char *cached_constants = NULL;
    if (constants.path) {
        if (!(cached_constants = rd_cache_file(r->arena, r->cache_dir, &constants, "bin", &err)))
            return print_error(r, err.status, err.text);
        manifest->kernel.constants_bytes = constants.bytes;
        manifest->kernel.constants_digest = rd_format(r->arena, "%s", constants.digest);
        /* A model is stored as it came, and imported again. */
        job.data_files = r->model.files ? r->model.files : &constants;
        job.data_file_count = r->model.files ? r->model.file_count : 1;
    }
    if (rd_generate(&job, &err) || job.toolchain->plan(&job, &err) ||
        (r->keep &&
         rd_stored_kernel_write(r->keep, &job, r->manifest, r->id, &r->settings, &err)) ||
        rd_cache_get(&job, &image, &err))
        return print_error(r, err.status,
                           err.status == RINGD_E_COMPILE ? rd_explain_failure(&job, image.log)
                                                         : err.text);
    print_image(r, &job, &image, cached_constants);
    return 0;
}

/* As a path that holds in any working directory. */
static int find_cache(struct request *r, struct rd_error *err)
{
    char spelled[PATH_MAX];
    if (r->cache_dir) /* which the broker has chosen with that variable in mind */
        unsetenv("RINGD_CACHE_DIR");
    if (rd_cache_dir(spelled, r->cache_dir, err))
        return err->status;
    r->model.cache_dir = r->cache_dir = rd_arena_keep(r->arena, realpath(spelled, NULL));
    return r->cache_dir ? 0 : rd_fail_errno(err, "%s", spelled);
}

static struct rd_manifest *load(struct request *r, struct rd_error *err)
{
    if (r->toolchain && find_cache(r, err))
        return NULL;
    if (r->unpack) {
        if (rd_stored_kernel_open(&r->stored, r->manifest, r->unpack, &r->settings, err))
            return NULL;
        r->manifest = r->stored.start;
        r->id = r->stored.id;
    }
    struct rd_manifest_options options = {.device = r->device,
                                          .id = r->id,
                                          .settings = (const char *const *)r->settings.items,
                                          .import = rd_import_cached,
                                          .import_context = &r->model};
    return rd_manifest_load(r->manifest, &options, err);
}

static int probe(const struct request *r)
{
    struct rd_job target = new_job(r);
    json_object *result = json_object_new_object();
    struct rd_error err;
    if (rd_probe(&target, result, &err)) {
        json_object_put(result);
        return print_error(r, err.status, err.text);
    }
    print(r, result);
    return 0;
}

int main(int argc, char **argv)
{
    struct rd_arena arena = {0};
    struct request request = {.arena = &arena,
                              .settings.arena = &arena,
                              .stored.arena = &arena,
                              .model.arena = &arena,
                              .device = rd_nominal_device(1),
                              .compute_mode = ""};
    struct rd_error err;
    struct rd_manifest *manifest = NULL;
    /* If the parent ignores it, the host compiler's exit status would be lost. */
    signal(SIGCHLD, SIG_DFL);
    int status = parse_arguments(argc, argv, &request, &err);
    if (!status && !request.probe)
        manifest = load(&request, &err);

    if (!status && request.probe)
        status = probe(&request);
    else if (!manifest)
        status = print_error(&request, err.status, err.text);
    else if (request.header)
        rd_write_caller_header(stdout, manifest->kernel.schema, manifest->kernel.id);
    else if (request.describe)
        print(&request, new_result(manifest));
    else
        status = compile(&request, manifest);
    rd_manifest_free(manifest);
    rd_model_close(&request.model);
    rd_stored_kernel_close(&request.stored);
    rd_arena_free(&arena);
    return fflush(stdout) || ferror(stdout) || status ? EXIT_FAILURE : EXIT_SUCCESS;
}
