/* ringctl compile and header, which run ringd-compile and need no daemon. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "client/ringctl/ringctl.h"
#include "proto/base/paths.h"
#include "proto/base/process.h"

#define MAX_OPTIONS 4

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
    int fd;

    *how = 0;
    if (rd_installed_path(program, RD_COMPILE_PROGRAM, err))
        return NULL;
    argv[0] = program;
    if ((fd = rd_process_start((char *const *)argv, NULL, 0, &child)) < 0) {
        rd_fail_errno(err, "cannot run %s", program);
        return NULL;
    }
    pipe = must(fdopen(fd, "r"));
    if (getdelim(&output, &size, '\0', pipe) < 0) {
        free(output);
        output = must(strdup(""));
    }
    fclose(pipe);
    waitpid(child, how, 0);
    return output;
}

/* Gives what the compiler printed, to free(), or dies with its error. */
static char *run_compiler(const struct invocation *args, const char *const options[MAX_OPTIONS])
{
    const char **argv = command_line(args, options);
    json_object *error;
    struct rd_error err;
    int how;
    char *output = compiler_output(argv, &how, &err);

    free(argv);
    if (!output)
        die_with(&err);
    if (how == 0)
        return output;
    if (WIFSIGNALED(how))
        die(RINGD_E_SYSTEM, "the compiler died: %s", strsignal(WTERMSIG(how)));
    rd_json_parse(output, strlen(output), &error, &err);
    die((int)rd_json_i64(error, "status", RINGD_E_SYSTEM), "%s",
        rd_json_string(error, "message", "the compiler failed without saying why"));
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
    const char *options[MAX_OPTIONS] = {"--target", args->option[OPTION_CPU] ? "cpu" : "cuda",
                                        arch ? "--arch" : NULL, arch};
    char *output;
    json_object *compiled;
    struct rd_error err;

    if (arch && args->option[OPTION_CPU])
        die(RINGD_E_INVALID, "give --arch or --cpu, not both");
    output = run_compiler(args, options);
    if (rd_json_parse(output, strlen(output), &compiled, &err))
        die_with(&err);
    free(output);
    return print_result(compiled, show_compiled);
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
    json_object *result = json_object_new_object();

    rd_json_set_string(result, "header", output);
    free(output);
    return print_result(result, show_header);
}
