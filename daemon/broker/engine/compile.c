/* Runs of ringd-compile, a few at a time and each within its limits. The loop's thread only. */
#include "daemon/broker/engine/compile.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/dir_check.h"
#include "proto/base/paths.h"
#include "proto/base/process.h"
#include "proto/base/stopwatch.h"

#define MAX_OUTPUT_BYTES (8u << 20)
#define MAX_ARGS 256
#define WATCH_MS 50
#define SPARE_CACHE "cache" /* in the runtime directory, which is usually in memory */

struct rd_compile_job {
    struct rd_compile_queue *compiler;
    json_object *recipe;
    const char *manifest;
    const struct rd_engine_target *target;
    struct rd_completion *completion;
    pid_t pid;
    uv_signal_t child; /* SIGCHLD, until it has exited */
    uv_pipe_t pipe;
    uv_timer_t timer;
    struct rd_stopwatch took;
    unsigned handles;
    bool uses_spare_cache;
    int outcome; /* as waitpid() gives it */
    struct rd_buffer output;
    struct rd_error failure; /* ours, which takes the place of whatever it printed */
    TAILQ_ENTRY(rd_compile_job) link;
};

static void start_waiting(struct rd_compile_queue *compiler);

int rd_compile_open(struct rd_compile_queue *compiler, struct rd_loop *loop,
                    struct rd_state_dir *state_dir, struct rd_error *err)
{
    compiler->loop = loop;
    compiler->state_dir = state_dir;
    TAILQ_INIT(&compiler->waiting);
    TAILQ_INIT(&compiler->running);
    compiler->free_slots = get_nprocs() + 1;
    return rd_installed_path(compiler->program, RD_COMPILE_PROGRAM, err);
}

static void finish(struct rd_compile_job *job)
{
    bool killed = WIFSIGNALED(job->outcome);
    json_object *result = NULL;
    int status;

    if (!job->failure.status) {
        if (job->output.len)
            rd_json_parse((char *)job->output.data, job->output.len, &result, &job->failure);
        /* For an output that is neither a kernel nor an error. */
        rd_fail(&job->failure, RINGD_E_COMPILE, "%s: ringd-compile %s %d; see the daemon's log",
                job->manifest, killed ? "died of signal" : "exited with status",
                killed ? WTERMSIG(job->outcome) : WEXITSTATUS(job->outcome));
    }
    if (!job->outcome && rd_json_member(result, "kernel", json_type_object))
        rd_complete(job->completion, json_object_get(result));
    else if ((status = (int)rd_json_i64(result, "status", 0)) < 0)
        job->completion->done(job->completion, status, rd_json_string(result, "message", ""), NULL);
    else
        rd_complete_error(job->completion, &job->failure);
    json_object_put(result);
    rd_buffer_free(&job->output);
    json_object_put(job->recipe);
    free(job);
}

/* By its words, as it has removed what it wrote, and the host's compiler gives no status. */
static bool found_cache_full(const struct rd_compile_job *job)
{
    const char *cause = strerror(ENOSPC);

    return job->outcome && job->target && !job->failure.status && job->output.len &&
           memmem(job->output.data, job->output.len, cause, strlen(cause));
}

/* The child's handle closes at its exit and the pipe's at its end, and then the timer's. */
static void on_closed(uv_handle_t *handle)
{
    struct rd_compile_job *job = handle->data;
    struct rd_compile_queue *compiler = job->compiler;

    if (--job->handles == 1)
        uv_close((uv_handle_t *)&job->timer, on_closed);
    if (job->handles)
        return;
    TAILQ_REMOVE(&compiler->running, job, link);
    compiler->free_slots++;
    if (!job->uses_spare_cache && found_cache_full(job)) {
        job->uses_spare_cache = true;
        rd_buffer_clear(&job->output);
        TAILQ_INSERT_HEAD(&compiler->waiting, job, link);
    } else {
        finish(job);
    }
    start_waiting(compiler);
}

static void close_once(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void abandon(struct rd_compile_job *job)
{
    /* The whole group, as the host's compiler is a child of the child. */
    if (!uv_is_closing((uv_handle_t *)&job->child))
        kill(-job->pid, SIGKILL);
    close_once(&job->pipe);
}

/* The second number in statm. */
static uint64_t resident_pages(pid_t process)
{
    char path[32], text[64] = "";
    ssize_t len;
    int file;

    snprintf(path, sizeof path, "/proc/%d/statm", process);
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    len = read(file, text, sizeof text - 1);
    close(file);
    return len > 0 ? strtoull(strchrnul(text, ' '), NULL, 10) : 0;
}

/* Of a child and its own children. */
static uint64_t group_resident_bytes(pid_t group)
{
    DIR *processes = opendir("/proc");
    const struct dirent *entry;
    uint64_t pages = 0;

    if (!processes)
        return 0;
    while ((entry = readdir(processes))) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);

        if (process > 0 && getpgid(process) == group)
            pages += resident_pages(process);
    }
    closedir(processes);
    return pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* Memory is watched, as an rlimit would count what is only reserved, and end in a bare crash. */
static void on_watch(uv_timer_t *timer)
{
    struct rd_compile_job *job = timer->data;
    struct rd_compile_queue *compiler = job->compiler;

    if (rd_stopwatch_read(&job->took, 2 * RD_MS * WATCH_MS) >= compiler->limit.compile_ms * RD_MS)
        rd_fail(&job->failure, RINGD_E_LIMIT, "%s: compiling took over %u ms (limits.compile_ms)",
                job->manifest, compiler->limit.compile_ms);
    else if (group_resident_bytes(job->pid) > compiler->limit.compile_bytes)
        rd_fail(&job->failure, RINGD_E_LIMIT,
                "%s: compiling took over %" PRIu64 " bytes of memory (limits.compile_bytes)",
                job->manifest, compiler->limit.compile_bytes);
    else
        return;
    uv_timer_stop(timer);
    abandon(job);
}

static void on_child_signal(uv_signal_t *child, int signal)
{
    struct rd_compile_job *job = child->data;

    (void)signal;
    if (waitpid(job->pid, &job->outcome, WNOHANG) == job->pid)
        close_once(child);
}

static void on_allocate(uv_handle_t *pipe, size_t suggested, uv_buf_t *buffer)
{
    struct rd_compile_job *job = pipe->data;

    (void)suggested;
    *buffer = uv_buf_init(job->compiler->chunk, sizeof job->compiler->chunk);
}

static void on_output(uv_stream_t *pipe, ssize_t len, const uv_buf_t *buffer)
{
    struct rd_compile_job *job = pipe->data;

    if (len < 0) {
        close_once(pipe);
        return;
    }
    rd_buffer_append(&job->output, buffer->base, (size_t)len);
    if (job->output.failed || job->output.len > MAX_OUTPUT_BYTES) {
        rd_fail(&job->failure, RINGD_E_COMPILE, "%s: the compiler printed over %u bytes",
                job->manifest, MAX_OUTPUT_BYTES);
        abandon(job);
    }
}

struct command_line {
    char *args[MAX_ARGS + 1];
    unsigned count;
    bool overflowed;
};

__attribute__((format(printf, 2, 3))) static void add_word(struct command_line *line,
                                                           const char *format, ...)
{
    va_list args;
    char *word;

    va_start(args, format);
    if (line->count < MAX_ARGS && vasprintf(&word, format, args) >= 0)
        line->args[line->count++] = word;
    else
        line->overflowed = true;
    va_end(args);
}

static void add_option(struct command_line *line, const char *name, const char *value)
{
    if (value)
        add_word(line, "%s=%s", name, value);
}

static void add_recipe(struct command_line *line, json_object *recipe)
{
    json_object *params = rd_json_member(recipe, "params", json_type_object);

    add_word(line, "%s", rd_json_string(recipe, "path", ""));
    add_option(line, "--id", rd_json_string(recipe, "id", NULL));
    add_option(line, "--keep", rd_json_string(recipe, "keep", NULL));
    add_option(line, "--unpack", rd_json_string(recipe, "unpack", NULL));
    if (!params)
        return;
    json_object_object_foreach (params, name, value) {
        add_word(line, "--set");
        add_word(line, "%s=%s", name, json_object_get_string(value));
    }
}

static int find_cache(char cache[PATH_MAX], const struct rd_compile_job *job, struct rd_error *err)
{
    if (!job->uses_spare_cache)
        return rd_cache_dir(cache, job->compiler->cache_dir, err);
    if (rd_path_join(cache, job->compiler->runtime_dir, SPARE_CACHE, err))
        return err->status;
    if (mkdir(cache, 0700) < 0 && errno != EEXIST)
        return rd_fail_errno(err, "the compile cache is full, and %s cannot be made", cache);
    return rd_dir_check_own("the compile cache", cache, err);
}

static int add_target(struct command_line *line, const struct rd_compile_job *job,
                      struct rd_error *err)
{
    const struct rd_engine_target *target = job->target;
    char cache[PATH_MAX], absolute[PATH_MAX];

    if (find_cache(cache, job, err))
        return err->status;
    if (!realpath(cache, absolute)) /* the compiler may run in another directory */
        return rd_fail_errno(err, "cannot find the cache %s", cache);
    add_option(line, "--cache-dir", absolute);
    add_option(line, "--target", target->name);
    add_option(line, "--compute-mode", target->hello.compute_mode);
    if (target->hello.capability)
        add_word(line, "--capability=%u", target->hello.capability);
    if (target->hello.driver)
        add_word(line, "--driver=%u", target->hello.driver);
    return 0;
}

static int write_command_line(struct command_line *line, const struct rd_compile_job *job,
                              struct rd_error *err)
{
    struct rd_compile_queue *compiler = job->compiler;
    /* A state's shape may depend on the device, so with none it is read for the last one. */
    struct rd_device_figures device =
        job->target ? job->target->hello.figures : rd_state_dir_device(compiler->state_dir);
    struct stat file;

    /* The compiler says what else is wrong with the file. A bare name is a built-in's. */
    if (strpbrk(job->manifest, "/.") && !rd_json_string(job->recipe, "unpack", NULL) &&
        !rd_is_model_name(job->manifest) && stat(job->manifest, &file) == 0 &&
        S_ISREG(file.st_mode) && file.st_size > compiler->limit.manifest_bytes)
        return rd_fail(err, RINGD_E_LIMIT,
                       "%s: a manifest has at most %u bytes (limits.manifest_bytes)", job->manifest,
                       compiler->limit.manifest_bytes);
    add_word(line, "%s", compiler->program);
    add_recipe(line, job->recipe);
    add_word(line, "--device=%u,%u,%u,%u,%u", device.processors, device.processor_threads,
             device.processor_registers, device.processor_shared_bytes, device.gpu_mib);
    if (!job->target)
        add_word(line, "--describe");
    else if (add_target(line, job, err))
        return err->status;
    if (line->overflowed)
        return rd_fail(err, RINGD_E_LIMIT, "%s: too many parameters", job->manifest);
    return 0;
}

/* Most loads have no relative path, and must not fail for a directory that is closed to us. */
static const char *directory_of(const struct rd_compile_job *job)
{
    const char *directory = rd_json_string(job->recipe, "directory", NULL);

    return directory && access(directory, X_OK) != 0 ? "/" : directory;
}

/* Not uv_spawn(), whose fork takes the longer the more kernels are loaded. */
static void start(struct rd_compile_job *job, char **args)
{
    int output;

    TAILQ_INSERT_TAIL(&job->compiler->running, job, link);
    job->compiler->free_slots--;
    uv_pipe_init(&job->compiler->loop->uv, &job->pipe, false);
    uv_timer_init(&job->compiler->loop->uv, &job->timer);
    uv_signal_init(&job->compiler->loop->uv, &job->child);
    job->child.data = job->pipe.data = job->timer.data = job;
    job->handles = 3;
    uv_signal_start(&job->child, on_child_signal, SIGCHLD);
    if ((output = rd_process_start(args, directory_of(job), RD_PROCESS_APART, &job->pid)) < 0) {
        rd_fail_errno(&job->failure, "cannot start ringd-compile");
        close_once(&job->child);
        close_once(&job->pipe);
        return;
    }
    uv_pipe_open(&job->pipe, output);
    uv_read_start((uv_stream_t *)&job->pipe, on_allocate, on_output);
    job->took = rd_stopwatch_start();
    uv_timer_start(&job->timer, on_watch, 1, WATCH_MS);
}

static void start_waiting(struct rd_compile_queue *compiler)
{
    struct rd_compile_job *job;

    while ((compiler->free_slots > 0 || compiler->closed) &&
           (job = TAILQ_FIRST(&compiler->waiting))) {
        struct command_line line = {0};

        TAILQ_REMOVE(&compiler->waiting, job, link);
        if (compiler->closed ? rd_fail_stopping(&job->failure)
                             : write_command_line(&line, job, &job->failure))
            finish(job);
        else
            start(job, line.args);
        while (line.count)
            free(line.args[--line.count]);
    }
}

void rd_compile(struct rd_compile_queue *compiler, json_object *recipe,
                const struct rd_engine_target *target, struct rd_completion *completion)
{
    struct rd_compile_job *job = rd_operation_alloc(completion, sizeof *job);

    if (!job)
        return;
    job->recipe = json_object_get(recipe);
    job->manifest = rd_json_string(recipe, "path", "");
    job->compiler = compiler;
    job->target = target;
    job->completion = completion;
    TAILQ_INSERT_TAIL(&compiler->waiting, job, link);
    start_waiting(compiler);
}

void rd_compile_close(struct rd_compile_queue *compiler)
{
    struct rd_compile_job *job;

    compiler->closed = true;
    TAILQ_FOREACH (job, &compiler->running, link) {
        rd_fail_stopping(&job->failure);
        abandon(job);
    }
    start_waiting(compiler);
}
