/* ringctl compile and header, which run ringd-compile and need no daemon. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ringctl/ringctl.h"
#include "proto/base/paths.h"

#define MAX_OPTIONS 4

/* Returns the pipe that carries the child's output, or NULL with errno. */
static FILE *start(const char *const *argv, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    int ends[2], cause;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    cause = posix_spawn(child, argv[0], &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!cause)
        return must(fdopen(ends[0], "r"));
    close(ends[0]);
    errno = cause;
    return NULL;
}

static void report_failure(const char *output, int how)
{
    json_object *error = NULL;
    struct rd_error ignored;

    if (WIFSIGNALED(how)) {
        fail(RINGD_E_SYSTEM, "the compiler died: %s", strsignal(WTERMSIG(how)));
        return;
    }
    rd_json_parse(output, strlen(output), &error, &ignored);
    fail((int)rd_json_i64(error, "status", RINGD_E_SYSTEM), "%s",
         rd_json_string(error, "message", "the compiler failed without saying why"));
    json_object_put(error);
}

/* For compiler_output(), and to free(). */
static const char **command_line(const struct invocation *args,
                                 const char *const options[MAX_OPTIONS])
{
    const char **argv = must(calloc(4 + 2 * args->setting_count + MAX_OPTIONS + 1, sizeof *argv));
    const char **next = argv + 1;

    *next++ = args->operand[0];
    if (args->option[OPTION_ID]) {
        *next++ = "--id";
        *next++ = args->option[OPTION_ID];
    }
    for (const char **setting = args->settings; *setting; setting++) {
        *next++ = "--set";
        *next++ = *setting;
    }
    memcpy(next, options, MAX_OPTIONS * sizeof *options);
    return argv;
}

char *compiler_output(const char **argv, int *how, struct rd_error *err)
{
    static char program[PATH_MAX];
    char *output = NULL;
    size_t size = 0;
    FILE *pipe;
    pid_t child;

    *how = 0;
    if (rd_installed_path(program, RD_COMPILE_PROGRAM, err))
        return NULL;
    argv[0] = program;
    if (!(pipe = start(argv, &child))) {
        rd_fail_errno(err, "cannot run %s", program);
        return NULL;
    }
    if (getdelim(&output, &size, '\0', pipe) < 0) {
        free(output);
        output = must(strdup(""));
    }
    fclose(pipe);
    waitpid(child, how, 0);
    return output;
}

/* Gives what the compiler printed, to free(), or NULL after reporting why. */
static char *run_compiler(const struct invocation *args, const char *const options[MAX_OPTIONS])
{
    const char **argv = command_line(args, options);
    struct rd_error err;
    int how;
    char *output = compiler_output(argv, &how, &err);

    free(argv);
    if (!output) {
        fail_with(&err);
        return NULL;
    }
    if (how == 0)
        return output;
    report_failure(output, how);
    free(output);
    return NULL;
}

static void show_compiled(json_object *compiled)
{
    const char *id = rd_json_string(rd_json_member(compiled, "kernel", json_type_object), "id", "");
    const char *arch = rd_json_string(compiled, "arch", "?");
    uint64_t registers = rd_json_u64(compiled, "registers", 0);

    print_diagnostics(rd_json_string(compiled, "warnings", ""));
    if (registers)
        say("compiled %s for %s: %" PRIu64 " registers, %" PRIu64 " bytes of shared memory", id,
            arch, registers, rd_json_u64(compiled, "shared_bytes", 0));
    else
        say("compiled %s for %s", id, arch);
}

int run_compile(const struct invocation *args)
{
    const char *arch = args->option[OPTION_ARCH];
    const char *options[MAX_OPTIONS] = {"--target", args->option[OPTION_CPU] ? "cpu" : "cuda"};
    char *output;
    json_object *compiled;
    struct rd_error err;
    int status;

    if (arch && args->option[OPTION_CPU])
        return fail(RINGD_E_INVALID, "give --arch or --cpu, not both");
    if (arch) {
        options[2] = "--arch";
        options[3] = arch;
    }
    if (!(output = run_compiler(args, options)))
        return RINGD_E_COMPILE;
    status = rd_json_parse(output, strlen(output), &compiled, &err);
    free(output);
    return status ? fail_with(&err) : print_result(compiled, show_compiled);
}

/* Printed unescaped, as it holds only names that the compiler has checked. */
static void show_header(json_object *result)
{
    fputs(rd_json_string(result, "header", ""), stdout);
}

int run_header(const struct invocation *args)
{
    const char *options[MAX_OPTIONS] = {"--header"};
    char *output = run_compiler(args, options);
    json_object *result;

    if (!output)
        return RINGD_E_COMPILE;
    result = json_object_new_object();
    rd_json_set_string(result, "header", output);
    free(output);
    return print_result(result, show_header);
}
