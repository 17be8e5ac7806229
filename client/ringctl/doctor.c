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

void add_finding(struct doctor_report *report, const char *check, enum verdict verdict,
                 const char *format, ...)
{
    json_object *finding = json_object_new_object();
    va_list args;

    rd_json_set_string(finding, "check", check);
    rd_json_set_string(finding, "verdict", verdicts[verdict]);
    va_start(args, format);
    set_formatted(finding, "message", format, args);
    va_end(args);
    json_object_array_add(report->findings, finding);
    report->counts[verdict]++;
}

void add_remedy(struct doctor_report *report, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_formatted(json_object_array_get_idx(report->findings, rd_json_length(report->findings) - 1),
                  "remedy", format, args);
    va_end(args);
}

/* ---- Compilers ---- */

/* Asks ringd-compile what it would use for `target`. NULL, with the reason, if it has nothing. */
static json_object *probe(const struct doctor_report *report, const char *target,
                          struct rd_error *err)
{
    char capability[16], driver[16];
    const char *argv[] = {NULL,       "--probe",  "--target", target, "--capability",
                          capability, "--driver", driver,     NULL};
    json_object *found = NULL;
    char *output;
    int how;

    snprintf(capability, sizeof capability, "%u", report->capability);
    snprintf(driver, sizeof driver, "%u", report->driver);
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
static void add_error(struct doctor_report *report, const char *check, enum verdict verdict,
                      const char *text, const char *otherwise)
{
    const char *advice = strstr(text, "; ");

    add_finding(report, check, verdict, "%.*s", advice ? (int)(advice - text) : (int)strlen(text),
                text);
    add_remedy(report, "%s", advice ? advice + 2 : otherwise);
}

static void check_nvrtc(struct doctor_report *report)
{
    struct rd_error err;
    json_object *nvrtc = probe(report, "cuda", &err);
    uint64_t version = rd_json_u64(nvrtc, "version", 0);

    if (!nvrtc && report->capability) {
        add_error(report, "nvrtc", PROBLEM, err.text, "install CUDA's toolkit, 12.0 or later");
    } else if (!nvrtc) {
        add_finding(report, "nvrtc", FINE, "none to use, and the CPU engine needs none");
    } else if (!report->capability) {
        add_finding(report, "nvrtc", FINE, "NVRTC %u.%u", CUDA_VERSION(version));
    } else if (!rd_json_bool(nvrtc, "headers", false)) {
        add_finding(report, "nvrtc", WARNING,
                    "NVRTC %u.%u has no headers, so handlers cannot use f16",
                    CUDA_VERSION(version));
        add_remedy(report, "install cuda-cudart-dev-%u-%u beside it", CUDA_VERSION(version));
    } else if (version > report->driver) {
        add_finding(
            report, "nvrtc", WARNING,
            "NVRTC %u.%u is newer than the driver's CUDA %u.%u, so cubins load and PTX does not",
            CUDA_VERSION(version), CUDA_VERSION(report->driver));
        add_remedy(report, "update the driver, or set RINGD_CUDA_DIR to an older toolkit");
    } else {
        add_finding(report, "nvrtc", FINE,
                    "NVRTC %u.%u makes %s for sm_%" PRIu64 ", which the driver loads",
                    CUDA_VERSION(version), rd_json_bool(nvrtc, "ptx", false) ? "PTX" : "cubins",
                    rd_json_u64(nvrtc, "capability", 0));
    }
    json_object_put(nvrtc);
}

static void check_host_compiler(struct doctor_report *report)
{
    struct rd_error err;
    json_object *compiler = probe(report, "cpu", &err);

    if (compiler)
        add_finding(report, "host_compiler", FINE, "%s", rd_json_string(compiler, "name", "?"));
    else if (report->capability)
        add_finding(report, "host_compiler", FINE, "none to use, and the CUDA engine needs none");
    else
        add_error(report, "host_compiler", PROBLEM, err.text, "install g++");
    json_object_put(compiler);
}

/* ---- Limits ---- */

/* The daemon's own limit if it reported one, and else what a daemon started here would inherit. */
static uint64_t limit_of(const struct doctor_report *report, const char *key, rlim_t own)
{
    return rd_json_u64(rd_json_member(report->daemon, "rlimits", json_type_object), key, own);
}

static void check_limits(struct doctor_report *report)
{
    const char *whose = report->daemon ? "the daemon" : "a daemon started from here";
    struct rlimit own_files = {0}, own_locked = {0};
    uint64_t files, locked;

    getrlimit(RLIMIT_NOFILE, &own_files);
    getrlimit(RLIMIT_MEMLOCK, &own_locked);
    files = limit_of(report, "open_files", own_files.rlim_max);
    locked = limit_of(report, "locked_bytes", own_locked.rlim_cur);

    add_finding(report, "open_files", files < WANTED_FILES ? WARNING : FINE,
                "%s may open %" PRIu64 " files", whose, files);
    if (files < WANTED_FILES)
        add_remedy(report,
                   "allow %d or more, with LimitNOFILE= in the unit or `nofile` in limits.conf",
                   WANTED_FILES);

    if (locked == RLIM_INFINITY) {
        add_finding(report, "locked_memory", FINE, "%s may lock any amount", whose);
    } else if (!report->capability) {
        add_finding(report, "locked_memory", FINE, "the CPU engine locks none");
    } else {
        bool low = locked >> 20 < WANTED_LOCKED_MIB;

        add_finding(report, "locked_memory", low ? WARNING : FINE,
                    "%s may lock %" PRIu64 " MiB, and each lane pins about 6", whose, locked >> 20);
        if (low)
            add_remedy(report,
                       "if opening a queue fails to pin memory, set LimitMEMLOCK=infinity in the "
                       "unit, or `memlock unlimited` in limits.conf");
    }
}

/* ---- The report ---- */

static void show_report(json_object *report)
{
    json_object *findings = rd_json_member(report, "findings", json_type_array);
    uint64_t problems = rd_json_u64(report, "problems", 0);
    uint64_t warnings = rd_json_u64(report, "warnings", 0);

    for (size_t i = 0; i < rd_json_length(findings); i++) {
        json_object *finding = json_object_array_get_idx(findings, i);
        const char *advice = rd_json_string(finding, "remedy", NULL);

        say("%-8s %-14s %s", rd_json_string(finding, "verdict", ""),
            rd_json_string(finding, "check", ""), rd_json_string(finding, "message", ""));
        if (advice)
            say("%23s to mend it: %s", "", advice);
    }
    putchar('\n');
    say("%" PRIu64 " problem%s, %" PRIu64 " warning%s", problems, problems == 1 ? "" : "s",
        warnings, warnings == 1 ? "" : "s");
}

int run_doctor(const struct invocation *args)
{
    struct doctor_report report = {.findings = json_object_new_array()};
    json_object *result = json_object_new_object();

    check_daemon(&report);
    check_state(&report, args->option[OPTION_STATE_DIR]);
    check_gpu(&report);
    check_nvrtc(&report);
    check_host_compiler(&report);
    check_limits(&report);
    json_object_put(report.daemon);

    rd_json_set_u64(result, "problems", report.counts[PROBLEM]);
    rd_json_set_u64(result, "warnings", report.counts[WARNING]);
    json_object_object_add(result, "findings", report.findings);
    print_result(result, show_report);
    return report.counts[PROBLEM] ? RINGD_E_SYSTEM : RINGD_OK;
}
