/* ringd-compile: reads a manifest and compiles its kernel, for the broker and for ringctl. */
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/bundle.h"
#include "daemon/compiler/cache.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"
#include "proto/base/text.h"
#include "proto/schema/c_header.h"

#define USAGE                                                                                   \
    "usage: ringd-compile MANIFEST (--describe | --header | --target cpu|cuda) [--id ID] "      \
    "[--set NAME=VALUE]... [--capability 90 | --arch sm_90] [--driver 13000] "                  \
    "[--device PROCESSORS[,THREADS,REGISTERS,SHARED]] [--compute-mode MODE] [--cache-dir DIR] " \
    "[--keep FILE | --unpack DIR]; or --probe in place of MANIFEST"

struct request {
    const char *manifest;
    const char *id;
    struct rd_strings settings;
    bool describe;
    bool header;
    bool probe;
    const struct rd_toolchain *toolchain;
    const char *arch;
    struct rd_arch gpu;
    uint32_t driver;
    struct rd_device_figures device;
    const char *compute_mode;
    const char *cache_dir;
    const char *keep;   /* where to store the kernel */
    const char *unpack; /* where to lay out MANIFEST, which is then a stored kernel */
};

static struct rd_bundle bundle;

static bool parse_number(const char *text, uint32_t *out)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *out = (uint32_t)number;
    return end != text && !*end && number <= 10000000;
}

/* Figures that the list leaves out stay as they are. */
static bool parse_device(const char *text, struct rd_device_figures *device)
{
    uint32_t *figures[] = {&device->processors, &device->processor_threads,
                           &device->processor_registers, &device->processor_shared_bytes};
    char *copy = rd_format("%s", text), *rest = copy;
    bool valid = true;
    for (size_t i = 0; rest && i < sizeof figures / sizeof *figures; i++)
        valid &= parse_number(strsep(&rest, ","), figures[i]) && *figures[i];
    valid &= !rest;
    free(copy);
    return valid;
}

static bool parse_option(struct request *r, int letter, const char *value)
{
    switch (letter) {
    case 'd':
        return r->describe = true;
    case 'h':
        return r->header = true;
    case 'P':
        return r->probe = true;
    case 't':
        r->toolchain = strcmp(value, "cpu") == 0 ? &rd_cpu_toolchain : &rd_cuda_toolchain;
        return !r->toolchain->is_gpu || strcmp(value, "cuda") == 0;
    case 'c':
        return parse_number(value, &r->gpu.capability);
    case 'a':
        r->arch = value;
        return true;
    case 'v':
        return parse_number(value, &r->driver);
    case 'p':
        return parse_device(value, &r->device);
    case 'm':
        r->compute_mode = value;
        return true;
    case 'i':
        r->id = value;
        return true;
    case 's':
        rd_strings_add(&r->settings, "%s", value);
        return true;
    case 'k':
        r->keep = value;
        return true;
    case 'u':
        r->unpack = value;
        return true;
    case 'o':
        r->cache_dir = value;
        return true;
    default:
        return false;
    }
}

static int parse_arguments(int argc, char **argv, struct request *r, struct rd_error *err)
{
    static const struct option options[] = {
        {"describe", no_argument, NULL, 'd'},
        {"header", no_argument, NULL, 'h'},
        {"probe", no_argument, NULL, 'P'},
        {"target", required_argument, NULL, 't'},
        {"set", required_argument, NULL, 's'},
        {"id", required_argument, NULL, 'i'},
        {"capability", required_argument, NULL, 'c'},
        {"arch", required_argument, NULL, 'a'},
        {"driver", required_argument, NULL, 'v'},
        {"device", required_argument, NULL, 'p'},
        {"compute-mode", required_argument, NULL, 'm'},
        {"cache-dir", required_argument, NULL, 'o'},
        {"keep", required_argument, NULL, 'k'},
        {"unpack", required_argument, NULL, 'u'},
        {0},
    };
    opterr = 0;
    for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (!parse_option(r, letter, optarg))
            return rd_fail(err, RINGD_E_INVALID, "bad argument '%s'; " USAGE, argv[optind - 1]);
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

static void print(json_object *result)
{
    if (bundle.root)
        rd_bundle_print(&bundle, result);
    else
        puts(rd_json_text(result, false));
    json_object_put(result);
}

/* A compiler quotes source in whatever encoding it has, and JSON is UTF-8. */
static void set_text(json_object *result, const char *key, const char *text)
{
    char *copy = rd_format("%s", text);
    size_t len = strlen(copy);
    for (size_t at = 0; (at += rd_utf8_prefix(copy + at, len - at)) < len;)
        copy[at] = '?';
    rd_json_set_string(result, key, copy);
    free(copy);
}

static int print_error(int status, const char *message)
{
    json_object *result = json_object_new_object();
    rd_json_set_string(result, "error", rd_status_name(status));
    rd_json_set_i64(result, "status", status);
    set_text(result, "message", message);
    print(result);
    return status;
}

static json_object *new_result(const struct rd_manifest *manifest)
{
    json_object *result = json_object_new_object();
    json_object_object_add(result, "kernel", rd_description_to_json(&manifest->kernel));
    return result;
}

static char *warnings_of(const struct request *r, const struct rd_job *job, const char *log)
{
    char *own = rd_tidy_log(log);
    if (!r->keep || rd_cache_key(job).complete)
        return own;
    char *all = rd_format("warning: a header that a macro names is not stored, so the kernel may "
                          "not come back after a restart; name it in the #include itself\n%s",
                          own);
    free(own);
    return all;
}

static void print_image(const struct request *r, const struct rd_job *job,
                        const struct rd_image *image, bool cached)
{
    json_object *result = new_result(job->manifest);
    char *warnings = warnings_of(r, job, image->log);
    rd_json_set_string(result, "image", image->path);
    rd_json_set_bool(result, "cached", cached);
    rd_json_set_string(result, "arch", job->arch);
    rd_json_set_u64(result, "registers", image->registers);
    rd_json_set_u64(result, "shared_bytes", image->shared_bytes);
    set_text(result, "warnings", warnings);
    print(result);
    free(warnings);
}

static int build(const struct request *r, struct rd_job *job, struct rd_image *image, bool *cached,
                 struct rd_error *err)
{
    if (rd_generate(job, err) || job->toolchain->plan(job, err) ||
        (r->keep && rd_bundle_write(r->keep, job, r->manifest, r->id, &r->settings, err)))
        return err->status;
    struct rd_cache_key key = rd_cache_key(job);
    *cached = rd_cache_find(job, &key, image);
    if (*cached)
        return 0;
    if (job->toolchain->compile(job, image, err))
        return err->status;
    return rd_cache_store(job, &key, image, err);
}

static void release(struct rd_job *job, struct rd_image *image)
{
    for (int i = 0; i < RD_GENERATED_COUNT; i++)
        free(job->generated[i].data);
    free(job->sources);
    free(job->version);
    rd_strings_free(&job->search_dirs);
    rd_strings_free(&job->options);
    free(image->bytes.data);
    free(image->path);
    free(image->log);
}

static int compile(const struct request *r, const struct rd_manifest *manifest)
{
    struct rd_error err;
    char spelled[PATH_MAX], cache_dir[PATH_MAX];
    /* A stored kernel's state comes from its snapshot, so its .npy files are not stored. */
    if ((!r->unpack && rd_manifest_check_files(manifest, &err)) ||
        (*r->compute_mode && rd_manifest_check_compute_mode(manifest, r->compute_mode, &err)) ||
        rd_cache_dir(spelled, r->cache_dir, &err) ||
        (!realpath(spelled, cache_dir) && rd_fail_errno(&err, "%s", spelled)))
        return print_error(err.status, err.text);

    struct rd_job job = {.manifest = manifest,
                         .toolchain = r->toolchain,
                         .cache_dir = cache_dir,
                         .gpu = r->gpu,
                         .driver = r->driver};
    struct rd_image image = {0};
    bool cached = false;
    int status = build(r, &job, &image, &cached, &err);
    char *explained = status == RINGD_E_COMPILE ? rd_explain_failure(&job, image.log) : NULL;
    if (status)
        print_error(status, explained ? explained : err.text);
    else
        print_image(r, &job, &image, cached);
    free(explained);
    release(&job, &image);
    return status;
}

static struct rd_manifest *load(struct request *r, struct rd_error *err)
{
    if (r->unpack) {
        if (rd_bundle_open(&bundle, r->manifest, r->unpack, &r->settings, err))
            return NULL;
        r->manifest = bundle.start;
        r->id = bundle.id;
    }
    struct rd_manifest_options options = {
        .device = r->device, .id = r->id, .settings = (const char *const *)r->settings.items};
    return rd_manifest_load(r->manifest, &options, err);
}

static int probe(const struct request *r)
{
    struct rd_job target = {.toolchain = r->toolchain, .gpu = r->gpu, .driver = r->driver};
    json_object *result = json_object_new_object();
    struct rd_error err;
    if (rd_probe(&target, result, &err)) {
        json_object_put(result);
        return print_error(err.status, err.text);
    }
    print(result);
    return 0;
}

int main(int argc, char **argv)
{
    struct request request = {.device = rd_nominal_device(1), .compute_mode = ""};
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
        status = print_error(err.status, err.text);
    else if (request.header)
        rd_write_caller_header(stdout, manifest->kernel.schema, manifest->kernel.id);
    else if (request.describe)
        print(new_result(manifest));
    else
        status = compile(&request, manifest);
    rd_manifest_free(manifest);
    rd_bundle_close(&bundle);
    rd_strings_free(&request.settings);
    return fflush(stdout) || ferror(stdout) || status ? EXIT_FAILURE : EXIT_SUCCESS;
}
