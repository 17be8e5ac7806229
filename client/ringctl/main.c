/* ringctl: the table of commands, the command line, and the help made from both. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/ringctl/ringctl.h"
#include "proto/base/suggest.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TAKES(NAME) (1u << OPTION_##NAME)
#define ALWAYS_TAKEN (TAKES(JSON) | TAKES(HELP))
#define URL_OPTIONS                                                                           \
    (TAKES(URL) | TAKES(TLS_CA) | TAKES(TLS_CERT) | TAKES(TLS_KEY) | TAKES(TLS_SERVER_NAME) | \
     TAKES(NATS_CREDENTIALS))
#define MESSAGE_OPTIONS (URL_OPTIONS | TAKES(TYPE) | TAKES(KEY) | TAKES(TIMEOUT))
#define RECIPE_OPTIONS (TAKES(ID) | TAKES(SET))

#define EXIT_USAGE 2
#define bad_usage(...) exit_with(EXIT_USAGE, RINGD_E_INVALID, __VA_ARGS__)
#define SUMMARY_COLUMN 23

/* getopt_long()'s value for our first option, clear of every character. */
#define FIRST_OPTION 256

static const struct command {
    const char *name;
    const char *operands;
    unsigned least, most;
    unsigned options;
    int (*run)(const struct invocation *args);
    const char *summary;
} commands[] = {
    {"status", "", 0, 0, 0, run_status,
     "Show the daemon, its engine and what each kernel is doing"},
    {"top", "", 0, 0, TAKES(INTERVAL) | TAKES(VIEWS), run_top,
     "Watch each kernel's and each caller's rate, errors, queue and latency"},
    {"doctor", "", 0, 0, TAKES(STATE_DIR), run_doctor,
     "Check the daemon, GPU, compilers, permissions and limits, and say what to mend"},
    {"list", "", 0, 0, URL_OPTIONS, run_list, "List the loaded kernels"},
    {"describe", "KERNEL", 1, 1, URL_OPTIONS, run_describe,
     "Show a kernel's messages and settings"},
    {"load", "MANIFEST", 1, 1,
     RECIPE_OPTIONS | TAKES(RESET_STATE) | TAKES(KEEP_STATE) | TAKES(TAKE_FILES), run_load,
     "Load a kernel, or a built-in by name, replacing one of the same id"},
    {"unload", "KERNEL", 1, 1, TAKES(DISCARD_STATE), run_unload, "Unload a kernel"},
    {"pause", "KERNEL", 1, 1, 0, run_pause, "Take a kernel off the device; its requests wait"},
    {"resume", "KERNEL", 1, 1, 0, run_resume, "Let a paused kernel serve again"},
    {"call", "KERNEL [JSON]", 1, 2, MESSAGE_OPTIONS | TAKES(PROFILE) | TAKES(EPOCH), run_call,
     "Send one request (- reads it from standard input) and print the reply"},
    {"bench", "KERNEL [JSON]", 1, 2, MESSAGE_OPTIONS | TAKES(DURATION), run_bench,
     "Measure latency and rate with a request, or with its defaults and zeros"},
    {"state", "put|get KERNEL NAME FILE [NAME FILE]...", 4, UINT_MAX, 0, run_state,
     "Replace a kernel's arrays with .npy files, all at once, or save them as such"},
    {"sub", "[PREFIX]...", 0, UINT_MAX, URL_OPTIONS | TAKES(EVENTS) | TAKES(EVENT_COUNT), run_sub,
     "Print the events of the topics that start with these, or of all"},
    {"publish", "TOPIC DATA", 2, 2, URL_OPTIONS | TAKES(RAW), run_publish,
     "Publish one event, given as JSON (- reads it from standard input)"},
    {"snapshot", "KERNEL", 1, 1, 0, run_snapshot,
     "Save a kernel's state now, as the checkpoint that restore goes back to"},
    {"restore", "KERNEL", 1, 1, TAKES(FROM) | TAKES(DISCARD_STATE), run_restore,
     "Take a kernel's state back to its checkpoint, or else its previous snapshot"},
    {"reload", "", 0, 0, 0, run_reload, "Have the daemon read its configuration again"},
    {"new", "NAME", 1, 1, 0, run_new, "Write NAME.yaml and NAME.cu, a kernel to start from"},
    {"compile", "MANIFEST", 1, 1, RECIPE_OPTIONS | TAKES(ARCH) | TAKES(CPU), run_compile,
     "Compile a kernel, with no daemon or GPU"},
    {"header", "MANIFEST", 1, 1, RECIPE_OPTIONS, run_header,
     "Print the C header for a kernel's callers"},
};

static const struct {
    const char *spelling, *placeholder, *help;
} options[] = {
#define X(NAME, spelling, placeholder, help) {spelling, placeholder, help},
    OPTIONS(X)
#undef X
};

static void print_overview(FILE *out)
{
    fputs("Usage: ringctl COMMAND [OPTION]...\n\nCommands:\n", out);
    for (size_t i = 0; i < COUNT(commands); i++) {
        int used = fprintf(out, "  %s %s", commands[i].name, commands[i].operands);
        bool fits = used < SUMMARY_COLUMN;

        fprintf(out, "%s%*s%s\n", fits ? "" : "\n", SUMMARY_COLUMN - (fits ? used : 0), "",
                commands[i].summary);
    }
    fputs("\nEach takes --json and --help. RINGD_RUNTIME_DIR chooses among local daemons.\n", out);
}

static void print_help(const struct command *command)
{
    printf("Usage: ringctl %s [OPTION]...%s%s\n\n%s.\n\nOptions:\n", command->name,
           command->most ? " " : "", command->operands, command->summary);
    for (unsigned i = 0; i < OPTION_COUNT; i++)
        if ((command->options | ALWAYS_TAKEN) & 1u << i)
            printf("  --%s %-*s  %s\n", options[i].spelling, 20 - (int)strlen(options[i].spelling),
                   options[i].placeholder ? options[i].placeholder : "", options[i].help);
}

static void add_word(struct invocation *args, const char *word)
{
    if (!args->command && !strcmp(word, "help"))
        args->option[OPTION_HELP] = "";
    else if (!args->command)
        args->command = word;
    else
        args->operand[args->operand_count++] = word;
}

static void add_setting(struct invocation *args, const char *setting, struct rd_error *err)
{
    args->option[OPTION_SET] = args->settings[args->setting_count++] = setting;
    if (*setting == '=' || !strchr(setting, '='))
        rd_fail(err, RINGD_E_INVALID, "--set takes NAME=VALUE, not '%s'", setting);
}

/* Reads all of the line even after a mistake, so that a later --json shapes the error. */
static void parse(int argc, char **argv, struct invocation *args)
{
    struct option table[OPTION_COUNT + 1] = {0};
    struct rd_error err = {0};
    int found;

    for (int i = 0; i < OPTION_COUNT; i++)
        table[i] = (struct option){options[i].spelling,
                                   options[i].placeholder ? required_argument : no_argument, NULL,
                                   FIRST_OPTION + i};
    for (int at = optind; (found = getopt_long(argc, argv, "-:h", table, NULL)) != -1;
         at = optind) {
        if (found == 1)
            add_word(args, optarg);
        else if (found == 'h')
            args->option[OPTION_HELP] = "";
        else if (found == FIRST_OPTION + OPTION_SET)
            add_setting(args, optarg, &err);
        else if (found >= FIRST_OPTION)
            args->option[found - FIRST_OPTION] = optarg ? optarg : "";
        else if (found == ':')
            rd_fail(&err, RINGD_E_INVALID, "%s needs a value", argv[at]);
        else
            rd_fail(&err, RINGD_E_INVALID, "there is no option %s; see --help", argv[at]);
    }
    while (optind < argc)
        add_word(args, argv[optind++]);

    output_json = args->option[OPTION_JSON];
    if (err.status)
        bad_usage("%s", err.text);
}

static const struct command *find_command(const char *name)
{
    struct rd_suggestion suggestion = {.word = name};

    for (size_t i = 0; i < COUNT(commands); i++) {
        if (!strcmp(commands[i].name, name))
            return &commands[i];
        rd_suggest(&suggestion, commands[i].name);
    }
    bad_usage("there is no command '%s'%s", name,
              suggestion.best ? suggestion.hint : "; see ringctl --help");
}

static void check_usage(const struct command *command, const struct invocation *args)
{
    for (unsigned i = 0; i < OPTION_COUNT; i++)
        if (args->option[i] && !((command->options | ALWAYS_TAKEN) & 1u << i))
            bad_usage("%s does not take --%s; see ringctl %s --help", command->name,
                      options[i].spelling, command->name);
    if (args->operand_count < command->least || args->operand_count > command->most ||
        (command->run == run_state && !state_operands_fit(args)))
        bad_usage("usage: ringctl %s [OPTION]... %s", command->name, command->operands);
}

static int run(int argc, char **argv, struct invocation *args)
{
    const struct command *command;

    if (argc == 2 && !strcmp(argv[1], "--version")) {
        puts("ringctl " RINGD_VERSION);
        return EXIT_SUCCESS;
    }
    parse(argc, argv, args);
    if (!args->command) {
        print_overview(args->option[OPTION_HELP] ? stdout : stderr);
        return args->option[OPTION_HELP] ? EXIT_SUCCESS : EXIT_USAGE;
    }
    command = find_command(args->command);
    if (args->option[OPTION_HELP]) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    check_usage(command, args);
    return command->run(args) ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct invocation args = {
        .operand = must(calloc((size_t)argc + 1, sizeof *args.operand)),
        .settings = must(calloc((size_t)argc + 1, sizeof *args.settings)),
    };
    int code = run(argc, argv, &args);

    free(args.operand);
    free(args.settings);
    return flush_output(code);
}
