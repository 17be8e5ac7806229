/* Finds NVRTC and the toolkit's headers, and calls it. */
#include "daemon/compiler/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* From nvrtc.h, whose numbers and signatures are its ABI. */
enum {
    NVRTC_ERROR_INVALID_OPTION = 5,
    NVRTC_ERROR_COMPILATION = 6,
};

#define NVRTC_CALLS(X)                                                          \
    X(int, Version, (int *major, int *minor))                                   \
    X(const char *, GetErrorString, (int result))                               \
    X(int, GetNumSupportedArchs, (int *count))                                  \
    X(int, GetSupportedArchs, (int *archs))                                     \
    X(int, CreateProgram,                                                       \
      (void **, const char *, const char *, int, char *const *, char *const *)) \
    X(int, CompileProgram, (void *program, int count, char *const *options))    \
    X(int, DestroyProgram, (void **program))                                    \
    X(int, GetProgramLogSize, (void *program, size_t *size))                    \
    X(int, GetProgramLog, (void *program, char *log))                           \
    X(int, GetPTXSize, (void *program, size_t *size))                           \
    X(int, GetPTX, (void *program, char *ptx))                                  \
    X(int, GetCUBINSize, (void *program, size_t *size))                         \
    X(int, GetCUBIN, (void *program, char *cubin))

static struct {
#define MEMBER(result, name, parameters) result(*name) parameters;
    NVRTC_CALLS(MEMBER)
#undef MEMBER
} nvrtc;

/* With a NULL `root`, wherever the loader looks. */
static void *open_in(struct rd_arena *arena, const char *root)
{
    static const char *const folders[] = {"lib64", "lib"};
    static const char *const names[] = {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"};
    void *library = NULL;
    for (size_t i = 0; !library && i < 2 * sizeof names / sizeof *names; i++)
        library = dlopen(root ? rd_format(arena, "%s/%s/%s", root, folders[i % 2], names[i / 2])
                              : names[i / 2],
                         RTLD_LAZY);
    return library;
}

/* NVIDIA's NVRTC package, without the rest of the toolkit, makes no /usr/local/cuda. */
static void *open_in_newest_toolkit(struct rd_arena *arena)
{
    void *library = NULL;
    glob_t found;
    if (glob("{/opt/cuda,/usr/local/cuda-*}", GLOB_BRACE | GLOB_ONLYDIR, NULL, &found))
        return NULL;
    for (size_t i = found.gl_pathc; !library && i > 0; i--)
        library = open_in(arena, found.gl_pathv[i - 1]);
    globfree(&found);
    return library;
}

static void *open_library(struct rd_arena *arena, struct rd_error *err)
{
    const char *chosen = getenv("RINGD_CUDA_DIR");
    if (chosen && *chosen) {
        void *library = open_in(arena, chosen);
        if (!library)
            rd_fail(err, RINGD_E_UNSUPPORTED,
                    "RINGD_CUDA_DIR is %s, but no NVRTC (libnvrtc.so) loads from its lib64 or lib",
                    chosen);
        return library;
    }
    void *library = open_in(arena, "/usr/local/cuda");
    if (!library)
        library = open_in(arena, NULL);
    if (!library && RD_BUILD_CUDA_DIR[0] != '\0')
        library = open_in(arena, RD_BUILD_CUDA_DIR);
    if (!library)
        library = open_in_newest_toolkit(arena);
    if (!library)
        rd_fail(err, RINGD_E_UNSUPPORTED,
                "compiling for a GPU needs NVRTC (libnvrtc.so), which was not found; install the "
                "CUDA toolkit, or set RINGD_CUDA_DIR to it");
    return library;
}

/* Headers must be NVRTC's own release, so they are looked for around it. */
static void find_headers(struct rd_arena *arena, const char *folder, struct rd_nvrtc_info *info)
{
    static const char *const places[] = {"../include", "../../include"};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        char *probe = rd_format(arena, "%s/%s/cuda_fp16.h", folder, places[i]);
        if (access(probe, R_OK) == 0 && realpath(rd_folder_of(arena, probe), info->include_dir))
            return;
    }
    info->include_dir[0] = '\0';
}

static int locate(struct rd_arena *arena, void *library, struct rd_nvrtc_info *info,
                  struct rd_error *err)
{
    struct link_map *map;
    struct stat about;
    char path[PATH_MAX];
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) || !realpath(map->l_name, path) ||
        stat(path, &about))
        return rd_fail_errno(err, "cannot tell where NVRTC is");
    snprintf(info->build, sizeof info->build, "%lld.%lld", (long long)about.st_size,
             (long long)about.st_mtime);

    /* NVRTC opens this by its bare name, which works outside the loader's path once it is in. */
    char *folder = rd_folder_of(arena, path);
    char *builtins = rd_format(arena, "%s/libnvrtc-builtins.so.%u.%u", folder, info->version / 1000,
                               info->version % 1000 / 10);
    dlopen(builtins, RTLD_LAZY);
    find_headers(arena, folder, info);
    return 0;
}

int rd_nvrtc_load(struct rd_arena *arena, struct rd_nvrtc_info *info, struct rd_error *err)
{
    void *library = open_library(arena, err);
    if (!library)
        return err->status;
#define LOOK_UP(result, name, parameters)                  \
    *(void **)&nvrtc.name = dlsym(library, "nvrtc" #name); \
    complete = complete && nvrtc.name;
    bool complete = true;
    NVRTC_CALLS(LOOK_UP)
#undef LOOK_UP

    int major, minor;
    if (!complete || nvrtc.Version(&major, &minor) || major < 12)
        return rd_fail(err, RINGD_E_UNSUPPORTED, "the installed NVRTC is older than CUDA 12.0");
    info->version = (uint32_t)(major * 1000 + minor * 10);
    if (nvrtc.GetNumSupportedArchs(&info->arch_count) || info->arch_count < 1 ||
        info->arch_count > RD_MAX_ARCHS || nvrtc.GetSupportedArchs(info->archs))
        return rd_fail(err, RINGD_E_SYSTEM, "NVRTC does not list its architectures");
    return locate(arena, library, info, err);
}

static struct rd_text fetch(struct rd_arena *arena, void *program,
                            int (*get_size)(void *, size_t *), int (*get)(void *, char *))
{
    struct rd_text text = {0};
    get_size(program, &text.len);
    text.data = rd_arena_allocate(arena, text.len + 1);
    get(program, text.data);
    return text;
}

/* Told to be verbose, NVRTC leaves ptxas's errors out of its log. Another compile shows them. */
static char *fetch_terse_log(const struct rd_job *job, void *program)
{
    struct rd_strings options = {.arena = job->arena};
    for (size_t i = 0; i < job->options.count; i++)
        if (strcmp(job->options.items[i], RD_PTXAS_VERBOSE) != 0)
            rd_strings_add(&options, "%s", job->options.items[i]);
    nvrtc.CompileProgram(program, (int)options.count, options.items);
    return fetch(job->arena, program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog).data;
}

int rd_nvrtc_compile(const struct rd_job *job, bool ptx, struct rd_image *image,
                     struct rd_error *err)
{
    /* A file in memory looks for its "headers" in the working directory first. */
    if (chdir("/"))
        return rd_fail_errno(err, "chdir");
    void *program;
    int result = nvrtc.CreateProgram(&program, "#include \"" RD_MAIN_FILE "\"\n", "ringd.cu",
                                     (int)job->names.count, job->texts.items, job->names.items);
    if (result)
        return rd_fail(err, RINGD_E_SYSTEM, "NVRTC: %s", nvrtc.GetErrorString(result));
    result = nvrtc.CompileProgram(program, (int)job->options.count, job->options.items);
    image->log = fetch(job->arena, program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog).data;
    if (result == NVRTC_ERROR_COMPILATION && strstr(image->log, "ptxas info"))
        image->log = fetch_terse_log(job, program);
    if (!result) {
        image->bytes = fetch(job->arena, program, nvrtc.GetPTXSize, nvrtc.GetPTX);
        image->has_variables = rd_ptx_has_variables(job->arena, image->bytes.data);
    }
    if (!result && !ptx)
        image->bytes = fetch(job->arena, program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN);
    nvrtc.DestroyProgram(&program);

    if (result == NVRTC_ERROR_INVALID_OPTION || (!result && image->bytes.len <= 1)) {
        rd_yaml_fail(rd_compile_key(job->manifest, "extra_options"), err, "%.*s",
                     result ? (int)strcspn(image->log, "\n") : INT_MAX,
                     result ? image->log : "with these, NVRTC makes no code");
        return err->status = RINGD_E_BAD_MANIFEST;
    }
    if (!result)
        return 0;
    return rd_fail(err, result == NVRTC_ERROR_COMPILATION ? RINGD_E_COMPILE : RINGD_E_SYSTEM,
                   "NVRTC: %s: %s", nvrtc.GetErrorString(result), image->log);
}
