/* ringctl doctor: its findings and their report, and the checks of compilers and limits. */
#include "client/ringctl/doctor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* A lane takes two descriptors in the broker, and the default limits allow 1,024 of them. */
#define WANTED_FILES 4096
#define WANTED_LOCKED_MIB 1024

static const char *const verdicts[] = {[FINE] = "ok", [WARNING] = "warning", [PROBLEM] = "problem"};

static void set_formatted(json_object *finding, const char *key, const char *format, va_list args)
{
    char *text = format_text(format, args);

    rd_json_set_string(finding, key, text);
    free(text);
}

void find(struct examination *exam, const char *check, enum verdict verdict, const char *format,
          ...)
{
    json_object *finding = json_object_new_object();
    va_list args;

    rd_json_set_string(finding, "check", check);
    rd_json_set_string(finding, "verdict", verdicts[verdict]);
    va_start(args, format);
    set_formatted(finding, "message", format, args);
    va_end(args);
    json_object_array_add(exam->findings, finding);
}

void remedy(struct examination *exam, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_formatted(json_object_array_get_idx(exam->findings, rd_json_length(exam->findings) - 1),
                  "remedy", format, args);
    va_end(args);
}

/* ---- Compilers ---- */

/* Asks ringd-compile what it would use for `target`. NULL, with the reason, if it has nothing. */
static json_object *probe(const struct examination *exam, const char *target, struct rd_error *err)
{
    char capability[16], driver[16];
    const char *argv[] = {NULL,       "--probe",  "--target", target, "--capability",
                          capability, "--driver", driver,     NULL};
    json_object *found = NULL;
    char *output;
    int how;

    snprintf(capability, sizeof capability, "%u", exam->capability);
    snprintf(driver, sizeof driver, "%u", exam->driver);
    if (!(output = compiler_output(argv, &how, err)))
        return NULL;
    rd_json_parse(output, strlen(output), &found, err);
    free(output);
    if (how == 0 && found)
        return found;
    rd_fail(err, RINGD_E_UNSUPPORTED, "%s",
            rd_json_string(found, "message", "ringd-compile failed without saying why"));
    json_object_put(found);
    return NULL;
}

/* A compiler's error is its cause and then, after a semicolon, what to do. */
static void find_error(struct examination *exam, const char *check, enum verdict verdict,
                       const char *text, const char *otherwise)
{
    const char *advice = strstr(text, "; ");

    find(exam, check, verdict, "%.*s", advice ? (int)(advice - text) : (int)strlen(text), text);
    remedy(exam, "%s", advice ? advice + 2 : otherwise);
}

static void examine_nvrtc(struct examination *exam)
{
    struct rd_error err;
    json_object *nvrtc = probe(exam, "cuda", &err);
    uint64_t version = rd_json_u64(nvrtc, "version", 0);

    if (!nvrtc && exam->capability) {
        find_error(exam, "nvrtc", PROBLEM, err.text, "install CUDA's toolkit, 12.0 or later");
    } else if (!nvrtc) {
        find(exam, "nvrtc", FINE, "none to use, and the CPU engine needs none");
    } else if (!exam->capability) {
        find(exam, "nvrtc", FINE, "NVRTC %u.%u", CUDA_VERSION(version));
    } else if (!rd_json_bool(nvrtc, "headers", false)) {
        find(exam, "nvrtc", WARNING, "NVRTC %u.%u has no headers, so handlers cannot use f16",
             CUDA_VERSION(version));
        remedy(exam, "install cuda-cudart-dev-%u-%u beside it", CUDA_VERSION(version));
    } else if (version > exam->driver) {
        find(exam, "nvrtc", WARNING,
             "NVRTC %u.%u is newer than the driver's CUDA %u.%u, so cubins load and PTX does not",
             CUDA_VERSION(version), CUDA_VERSION(exam->driver));
        remedy(exam, "update the driver, or set RINGD_CUDA_DIR to an older toolkit");
    } else {
        find(exam, "nvrtc", FINE, "NVRTC %u.%u makes %s for sm_%" PRIu64 ", which the driver loads",
             CUDA_VERSION(version), rd_json_bool(nvrtc, "ptx", false) ? "PTX" : "cubins",
             rd_json_u64(nvrtc, "capability", 0));
    }
    json_object_put(nvrtc);
}

static void examine_host_compiler(struct examination *exam)
{
    struct rd_error err;
    json_object *compiler = probe(exam, "cpu", &err);

    if (compiler)
        find(exam, "host_compiler", FINE, "%s", rd_json_string(compiler, "name", "?"));
    else if (exam->capability)
        find(exam, "host_compiler", FINE, "none to use, and the CUDA engine needs none");
    else
        find_error(exam, "host_compiler", PROBLEM, err.text, "install g++");
    json_object_put(compiler);
}

/* ---- Limits ---- */

/* The daemon's if it has said, and else what one started from here would have. */
static uint64_t limit_of(const struct examination *exam, const char *key, rlim_t own)
{
    return rd_json_u64(rd_json_member(exam->daemon, "rlimits", json_type_object), key, own);
}

static void examine_limits(struct examination *exam)
{
    const char *whose = exam->daemon ? "the daemon" : "a daemon started from here";
    struct rlimit own_files = {0}, own_locked = {0};
    uint64_t files, locked;

    getrlimit(RLIMIT_NOFILE, &own_files);
    getrlimit(RLIMIT_MEMLOCK, &own_locked);
    files = limit_of(exam, "open_files", own_files.rlim_max);
    locked = limit_of(exam, "locked_bytes", own_locked.rlim_cur);

    find(exam, "open_files", files < WANTED_FILES ? WARNING : FINE, "%s may open %" PRIu64 " files",
         whose, files);
    if (files < WANTED_FILES)
        remedy(exam, "allow %d or more, with LimitNOFILE= in the unit or `nofile` in limits.conf",
               WANTED_FILES);

    if (locked == RLIM_INFINITY) {
        find(exam, "locked_memory", FINE, "%s may lock any amount", whose);
    } else if (!exam->capability) {
        find(exam, "locked_memory", FINE, "the CPU engine locks none");
    } else {
        bool low = locked >> 20 < WANTED_LOCKED_MIB;

        find(exam, "locked_memory", low ? WARNING : FINE,
             "%s may lock %" PRIu64 " MiB, and each lane pins about 6", whose, locked >> 20);
        if (low)
            remedy(exam, "if opening a queue fails to pin memory, set LimitMEMLOCK=infinity in the "
                         "unit, or `memlock unlimited` in limits.conf");
    }
}

/* ---- The report ---- */

static unsigned count(json_object *findings, enum verdict verdict)
{
    unsigned found = 0;

    for (size_t i = 0; i < rd_json_length(findings); i++)
        found += !strcmp(rd_json_string(json_object_array_get_idx(findings, i), "verdict", ""),
                         verdicts[verdict]);
    return found;
}

static void show_report(json_object *report)
{
    json_object *findings = rd_json_member(report, "findings", json_type_array);
    unsigned problems = count(findings, PROBLEM), warnings = count(findings, WARNING);

    for (size_t i = 0; i < rd_json_length(findings); i++) {
        json_object *finding = json_object_array_get_idx(findings, i);
        const char *advice = rd_json_string(finding, "remedy", NULL);

        say("%-8s %-14s %s", rd_json_string(finding, "verdict", ""),
            rd_json_string(finding, "check", ""), rd_json_string(finding, "message", ""));
        if (advice)
            say("%23s to mend it: %s", "", advice);
    }
    putchar('\n');
    say("%u problem%s, %u warning%s", problems, problems == 1 ? "" : "s", warnings,
        warnings == 1 ? "" : "s");
}

int run_doctor(const struct invocation *args)
{
    struct examination exam = {.findings = json_object_new_array()};
    json_object *report = json_object_new_object();
    unsigned problems;

    examine_daemon(&exam);
    examine_state(&exam, args->option[OPTION_STATE_DIR]);
    examine_gpu(&exam);
    examine_nvrtc(&exam);
    examine_host_compiler(&exam);
    examine_limits(&exam);
    json_object_put(exam.daemon);

    problems = count(exam.findings, PROBLEM);
    rd_json_set_u64(report, "problems", problems);
    rd_json_set_u64(report, "warnings", count(exam.findings, WARNING));
    json_object_object_add(report, "findings", exam.findings);
    print_result(report, show_report);
    return problems ? RINGD_E_SYSTEM : RINGD_OK;
}
