/* The CPU engine's toolchain: the host's C++ compiler, making a shared object. */
#include "daemon/compiler/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/process.h"

#define OUTPUT_FILE "kernel.so"

static void add_words(struct rd_strings *list, const char *words)
{
    for (size_t len; words += strspn(words, " \t"), (len = strcspn(words, " \t")); words += len)
        rd_strings_add(list, "%.*s", (int)len, words);
}

/* $CXX may be several words, as in "ccache g++". */
static void add_compiler(struct rd_strings *command)
{
    const char *chosen = getenv("CXX");
    add_words(command, chosen ? chosen : "");
    if (!command->count)
        rd_strings_add(command, "c++");
}

/* Sets *output to all that the compiler printed. If it fails, so does this: RINGD_E_COMPILE. */
static int run(const struct rd_strings *command, const char *folder, char **output,
               struct rd_error *err)
{
    char **argv = command->items;
    pid_t pid;
    int outcome, pipe = rd_process_start(argv, folder, RD_PROCESS_ERRORS, &pid);
    if (pipe < 0)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "the CPU engine needs a C++ compiler, and %s cannot be run (%s); install "
                       "g++ or set CXX",
                       argv[0], strerror(errno));
    struct rd_text text;
    *output = rd_read_fd(command->arena, pipe, &text)
                  ? text.data
                  : rd_format(command->arena, "%s", strerror(errno));
    if (waitpid(pid, &outcome, 0) < 0)
        return rd_fail_errno(err, "waiting for %s", argv[0]);
    if (WIFSIGNALED(outcome))
        return rd_fail(err, RINGD_E_SYSTEM, "%s died: %s", argv[0], strsignal(WTERMSIG(outcome)));
    return outcome ? rd_fail(err, RINGD_E_COMPILE, "%s failed", argv[0]) : 0;
}

static int identify(struct rd_job *job, struct rd_error *err)
{
    struct rd_strings command = {.arena = job->arena};
    char *banner = NULL;
    struct utsname system;
    add_compiler(&command);
    rd_strings_add(&command, "--version");
    int status = run(&command, "/", &banner, err);
    if (status == RINGD_E_COMPILE)
        status = rd_fail(err, RINGD_E_UNSUPPORTED, "%s --version failed; check CXX: %s",
                         command.items[0], banner);
    uname(&system);
    job->version = rd_format(job->arena, "%s %s", system.machine, status ? "" : banner);
    return status;
}

/* The rest of `extra_options` are NVRTC's own. */
static void add_macros(struct rd_strings *command, const char **options)
{
    for (const char *option; options && (option = *options); options++) {
        if (rd_starts_with(option, "-D") || rd_starts_with(option, "-U"))
            rd_strings_add(command, "%s", option);
        else if (rd_starts_with(option, "--define-macro="))
            rd_strings_add(command, "-D%s", strchr(option, '=') + 1);
        else if (rd_starts_with(option, "--undefine-macro="))
            rd_strings_add(command, "-U%s", strchr(option, '=') + 1);
    }
}

/*
 * The host's vector instructions. As options they are part of the cache's key, which -march=native
 * would hide. Products and sums stay unfused, so that results do not depend on the host.
 */
static void add_vector_instructions(struct rd_strings *command)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    add_words(command, "-mavx2 -mfma -mf16c -ffp-contract=off");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl"))
        add_words(command, "-mavx512f -mavx512vl");
#else
    (void)command;
#endif
}

static int plan(struct rd_job *job, struct rd_error *err)
{
    const struct rd_compile_options *o = &job->manifest->kernel.compile;
    struct rd_strings *command = &job->options;
    snprintf(job->arch, sizeof job->arch, "cpu");
    job->extension = "so";
    /* The log is read by diagnose.c, which knows English. */
    setenv("LC_ALL", "C", 1);
    /* These would bring in headers that the cache's key does not see. */
    unsetenv("CPATH");
    unsetenv("CPLUS_INCLUDE_PATH");

    add_compiler(command);
    add_words(command, "-x c++ -std=c++17 -shared -fPIC -fvisibility=hidden -fno-exceptions "
                       "-fno-rtti -fno-strict-aliasing -Werror=return-type -Wl,--no-undefined "
                       "-fdiagnostics-color=never -pipe -iquote . -I . -o " OUTPUT_FILE);
    add_words(command, o->preset >= RD_PRESET_PERFORMANCE ? "-O3 -DNDEBUG" : "-O2");
    add_vector_instructions(command);
    if (o->preset == RD_PRESET_DEBUG)
        add_words(command, "-g");
    /* Not -ffast-math: it links in code that changes the floating-point mode of the whole engine.
     */
    if (o->fast_math)
        add_words(command, "-fno-math-errno -fno-trapping-math -fno-signed-zeros "
                           "-fassociative-math -freciprocal-math");
    for (size_t i = 0; i < job->search_dirs.count; i++)
        rd_strings_add(command, "%s%s", i ? "-I" : "-iquote", job->search_dirs.items[i]);
    add_macros(command, o->extra_options);
    add_words(command, RD_MAIN_FILE);
    return identify(job, err);
}

/* A linker gives a missing function's place only from line tables, which cost time to make. */
static int run_with_lines(const struct rd_job *job, const char *folder, char **log,
                          struct rd_error *err)
{
    struct rd_strings command = {.arena = job->arena};
    for (size_t i = 0; i < job->options.count; i++)
        rd_strings_add(&command, "%s", job->options.items[i]);
    rd_strings_add(&command, "-gdwarf-4");
    rd_strings_add(&command, "-g1");
    return run(&command, folder, log, err);
}

static int compile_in(const struct rd_job *job, const char *folder, struct rd_image *image,
                      struct rd_error *err)
{
    for (size_t i = 0; i < job->names.count; i++)
        if (rd_write_file(job->arena, folder, job->names.items[i], job->texts.items[i],
                          strlen(job->texts.items[i]), err))
            return err->status;
    int status = run(&job->options, folder, &image->log, err);
    if (status == RINGD_E_COMPILE && strstr(image->log, "undefined reference to"))
        status = run_with_lines(job, folder, &image->log, err);
    if (status)
        return status;
    char *path = rd_format(job->arena, "%s/" OUTPUT_FILE, folder);
    status = rd_read_file(job->arena, path, &image->bytes) ? 0 : rd_fail_errno(err, "%s", path);
    image->has_variables = rd_shared_object_has_variables(&image->bytes);
    return status;
}

static int compile(const struct rd_job *job, struct rd_image *image, struct rd_error *err)
{
    /* Named so that the cache sweeps it up if this process is killed. */
    char *folder =
        rd_format(job->arena, "%s/%s.work.XXXXXX", job->cache_dir, rd_cache_key(job, NULL).hex);
    if (!mkdtemp(folder))
        return rd_fail_errno(err, "cannot write to the cache, %s", job->cache_dir);
    setenv("TMPDIR", folder, 1); /* so that only the cache needs room */
    int status = compile_in(job, folder, image, err);
    rd_remove_tree(folder);
    return status;
}

const struct rd_toolchain rd_cpu_toolchain = {
    .shims = rd_cpu_shims,
    .plan = plan,
    .compile = compile,
};
