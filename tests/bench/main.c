/* ringd-bench: reads its options, runs the trials that the chosen rows need, and reports. */
#include <fnmatch.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/events.h"
#include "tests/bench/group.h"
#include "tests/bench/inference.h"
#include "tests/bench/messaging.h"
#include "tests/bench/mps.h"
#include "tests/bench/nats.h"
#include "tests/bench/report.h"
#include "tests/bench/trial.h"
#include "tests/bench/worker.h"

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: ringd-bench [--only ROWS] [--json [FILE]] [--backend auto|cuda|cpu] [--seed N]\n"
    "                   [--python PROGRAM] [--no-pytorch] [--no-compile]\n"
    "                   [--set KERNEL.NAME=VALUE]...\n"
    "\n"
    "Starts a ringd of its own, and measures it against baselines taken in the same run.\n"
    "A target is what ringd must reach, and a goal what tuning aims for. Missing one is\n"
    "reported; only a trial that fails, as on a wrong reply, makes the exit status 1.\n"
    "\n"
    "  --only ROWS    names or patterns, with commas between: call,stream*\n"
    "  --json [FILE]  also write JSON, to a file after each trial; without one, at the end, to\n"
    "                 standard output instead of the tables\n"
    "  --seed N       draw the models' shapes and arrays as the run that printed N did\n"
    "  --python PROGRAM\n"
    "                 the interpreter with NumPy and PyTorch; default python3\n"
    "  --no-pytorch   skip PyTorch's baselines, which take longest\n"
    "  --no-compile   do not try torch.compile for the ONNX models' baselines\n"
    "  --set KERNEL.NAME=VALUE\n"
    "                 a parameter for loading search, mlp or lstm, or one model: "
    "lstm_2x96.blocks=24\n"
    "\n"
    "The rows from search_100k on need NumPy. Their kernels are resident together, with echo;\n"
    "--only leaves out those that no chosen row needs.\n"
    "\n"
    "Rows:\n";

struct options {
    char *only;
    const char *json; /* "-" is standard output */
};

static int work(struct bench_worker *worker)
{
    if (worker->job->work >= BENCH_MODEL && worker->job->work <= BENCH_MANY_ALONE)
        return bench_model_client(worker);
    if (worker->job->work == BENCH_EVENTS)
        return bench_client_events(worker);
    if (worker->job->work >= BENCH_CHAIN && worker->job->work <= BENCH_TICKER)
        return bench_messaging_client(worker);
    if (worker->job->work == BENCH_NATS_SERVE)
        return bench_nats_serve(worker);
    if (worker->job->work == BENCH_NATS_CALL)
        return bench_nats_call(worker);
    if (worker->job->work == BENCH_INFER_SERVE)
        return bench_inference_serve(worker);
    if (worker->job->work == BENCH_INFER_CALL)
        return bench_inference_call(worker);
    if (worker->job->work == BENCH_NNG_SERVE)
        return bench_nng_serve(worker);
    return worker->job->work == BENCH_NNG_CALL ? bench_nng_call(worker) : bench_client(worker);
}

static void print_usage(FILE *to)
{
    fputs(usage, to);
    for (const struct bench_row *row = bench_rows; row->name; row++)
        fprintf(to, "  %-16s %s\n", row->name, bench_trials[bench_trial_index(row->trial)].what);
}

static bool parse_options(char **argv, struct options *options, struct bench_rig *rig)
{
    while (*argv) {
        const char *name = *argv++;
        char *value = *argv && strncmp(*argv, "--", 2) ? *argv++ : NULL;

        if (!strcmp(name, "--json"))
            options->json = value ? value : "-";
        else if (!strcmp(name, "--only") && value)
            options->only = value;
        else if (!strcmp(name, "--backend") && value)
            rig->daemon.backend = value;
        else if (!strcmp(name, "--seed") && value && !value[strspn(value, "0123456789")])
            rig->seed = (uint32_t)strtoul(value, NULL, 10);
        else if (!strcmp(name, "--python") && value)
            rig->script.python = value;
        else if (!strcmp(name, "--no-pytorch") && !value)
            rig->no_pytorch = true;
        else if (!strcmp(name, "--no-compile") && !value)
            rig->no_compile = true;
        else if (strcmp(name, "--set") || !value || !bench_rig_add_setting(rig, value))
            return false;
    }
    return true;
}

static bool choose_rows(char *patterns, bool *chosen)
{
    for (const char *pattern; (pattern = strsep(&patterns, ","));) {
        bool known = false;

        for (size_t i = 0; bench_rows[i].name; i++)
            if (!fnmatch(pattern, bench_rows[i].name, 0))
                known = chosen[i] = true;
        if (!known) {
            fprintf(stderr, "ringd-bench: no row matches '%s'; --help lists them\n", pattern);
            return false;
        }
    }
    return true;
}

static bool wanted(const struct bench_trial *trial, const bool *chosen)
{
    for (size_t i = 0; bench_rows[i].name; i++) {
        const struct bench_row *row = &bench_rows[i];

        if (chosen[i] && (!strcmp(row->trial, trial->name) ||
                          (row->baseline && !strcmp(row->baseline, trial->name))))
            return true;
    }
    return false;
}

static void expect_trials(struct bench_rig *rig, struct bench_report *report)
{
    for (size_t i = 0; bench_trials[i].name; i++) {
        struct bench_result *result = &report->results[i];

        if (!wanted(&bench_trials[i], report->chosen))
            continue;
        bench_rig_expect(rig, &bench_trials[i]);
        bench_clear_figures(result);
        result->outcome = BENCH_SKIPPED;
        rd_fail(&result->why, RINGD_E_CANCELLED, "the run ended before it");
    }
}

/* Whether `json` is a file, which is then empty again. */
static bool start_over(FILE *json)
{
    return json && json != stdout && !fseek(json, 0, SEEK_SET) && !ftruncate(fileno(json), 0);
}

/* Returns whether none failed. */
static bool run_trials(struct bench_rig *rig, struct bench_report *report, FILE *tables, FILE *json)
{
    struct bench_daemon *daemon = &rig->daemon;
    struct rd_error err;
    bool succeeded = true;

    /* To learn the engine. If it does not start, the baselines are still worth having. */
    if (bench_daemon_start(daemon, "echo", &err)) {
        fprintf(stderr, "ringd-bench: %s\n", err.text);
        bench_daemon_stop(daemon, true);
    }
    bench_print_heading(tables, daemon, rig->seed);
    expect_trials(rig, report);
    for (size_t i = 0; bench_trials[i].name && !bench_interrupted(); i++) {
        if (!wanted(&bench_trials[i], report->chosen))
            continue;
        report->results[i] = (struct bench_result){0};
        bench_run_trial(&bench_trials[i], rig, &report->results[i]);
        bench_print_trial(tables, &bench_trials[i], &report->results[i]);
        succeeded &= report->results[i].outcome != BENCH_FAILED;
        if (!bench_interrupted() && start_over(json)) {
            bench_print_json(json, report, daemon);
            fflush(json);
        }
    }
    bench_script_stop(&rig->script);
    bench_daemon_stop(daemon, false);
    return succeeded;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

/* Thousands of lanes take more descriptors than the usual soft limit allows. */
static void raise_file_limit(void)
{
    struct rlimit limit;

    if (!getrlimit(RLIMIT_NOFILE, &limit)) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int run(struct bench_rig *rig, struct bench_report *report, FILE *json)
{
    static char directory[] = "/tmp/ringd-bench-XXXXXX"; /* short, as it starts sockets' paths */
    FILE *tables = json == stdout ? stderr : stdout;

    if (!mkdtemp(directory) || setenv("RINGD_RUNTIME_DIR", directory, 1)) {
        perror("ringd-bench: making a runtime directory");
        return EXIT_FAILURE;
    }
    rig->daemon.directory = rig->script.directory = directory;
    raise_file_limit();
    bench_supervise();
    bench_leave_mps();

    bool succeeded = run_trials(rig, report, tables, json);

    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    if (bench_interrupted())
        return EXIT_FAILURE;
    bench_print_rows(tables, report);
    start_over(json);
    if (json)
        bench_print_json(json, report, &rig->daemon);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    static struct bench_report report;
    static struct bench_rig rig = {.daemon.backend = "auto", .script.python = "python3"};
    struct options options = {.only = (char[]){"*"}};
    FILE *json = NULL;

    if (argc == 3 && !strcmp(argv[1], "--worker"))
        return bench_worker_main(argv[2], work);
    if (argc == 2 && !strcmp(argv[1], "--help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    rig.seed = (uint32_t)rd_now_ns();
    if (!parse_options(argv + 1, &options, &rig)) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (!choose_rows(options.only, report.chosen))
        return EXIT_USAGE;
    if (options.json && !(json = strcmp(options.json, "-") ? fopen(options.json, "we") : stdout)) {
        perror(options.json);
        return EXIT_FAILURE;
    }

    int status = run(&rig, &report, json);

    if (json && fclose(json)) {
        perror(options.json);
        return EXIT_FAILURE;
    }
    return status;
}
