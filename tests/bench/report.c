/* Holds each row's figure against its baseline, and prints the outcome. */
#include "tests/bench/report.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include <json.h>

static const struct {
    const char *key; /* in JSON */
    const char *name;
    const char *unit; /* in tables */
    double scale;
} figures[BENCH_FIGURES] = {
    [BENCH_P50] = {"p50_us", "p50", " us", 1},
    [BENCH_P99] = {"p99_us", "p99", " us", 1},
    [BENCH_P999] = {"p999_us", "p99.9", " us", 1},
    [BENCH_RATE] = {"per_second", "rate", " M/s", 1e-6},
    [BENCH_ANSWERED] = {"kernels_answered", "right", "", 1},
    [BENCH_SECONDS] = {"seconds", "time", " s", 1},
    [BENCH_WORST] = {"worst_us", "worst", " us", 1},
    [BENCH_OPENING] = {"opening_ms", "open", " ms", 1},
    [BENCH_STEPS] = {"neighbour_steps_per_second", "steps", "/s", 1},
    [BENCH_MEMORY] = {"resident_mib", "memory", " MiB", 1},
    [BENCH_CPU] = {"cpu_percent", "cpu", "%", 1},
    [BENCH_GPU_MEMORY] = {"gpu_mib", "GPU", " MiB", 1},
    [BENCH_RINGCTL_PEAK] = {"ringctl_peak_mib", "peak", " MiB", 1},
    [BENCH_BROKER_PEAK] = {"broker_peak_mib", "peak", " MiB", 1},
    [BENCH_ENGINE_PEAK] = {"engine_peak_mib", "peak", " MiB", 1},
};

static const char *const outcomes[] = {
    [BENCH_MEASURED] = "measured",
    [BENCH_SKIPPED] = "skipped",
    [BENCH_FAILED] = "failed",
};

/* A row's numbers; NAN for those that were not measured. */
struct score {
    enum bench_outcome outcome;
    double figure;
    double baseline;
    double bounded; /* the ratio, the difference or the figure: what the row's bounds are on */
};

static struct score score_row(const struct bench_report *report, const struct bench_row *row)
{
    const struct bench_result *own = &report->results[bench_trial_index(row->trial)];
    double figure = own->figures[row->figure];

    if (!row->baseline)
        return (struct score){own->outcome, figure, NAN, figure};

    const struct bench_result *base = &report->results[bench_trial_index(row->baseline)];
    double baseline = base->figures[row->figure];

    return (struct score){own->outcome > base->outcome ? own->outcome : base->outcome, figure,
                          baseline, row->difference ? figure - baseline : figure / baseline};
}

static bool is_ratio(const struct bench_row *row)
{
    return row->baseline && !row->difference;
}

static bool from_below(const struct bench_row *row)
{
    return row->figure == BENCH_RATE || row->figure == BENCH_ANSWERED;
}

static bool met(const struct bench_row *row, double bounded, double bound)
{
    return from_below(row) ? bounded >= bound : bounded <= bound;
}

/* ---- Tables ---- */

struct cell {
    char text[64];
};

/* Three digits, without an exponent. */
static struct cell number(double value, const char *unit)
{
    struct cell cell = {"-"};
    double size = fabs(value);
    int decimals = 0;

    while (decimals < 5 && size * pow(10, decimals) < 100)
        decimals++;
    if (!isnan(value))
        snprintf(cell.text, sizeof cell.text, "%.*f%s", decimals, value, unit);
    return cell;
}

static struct cell amount(enum bench_figure figure, double value)
{
    return number(value * figures[figure].scale, figures[figure].unit);
}

static struct cell verdict(const struct bench_row *row, double bounded, double bound)
{
    struct cell cell = {""};
    const char *word = met(row, bounded, bound) ? " met" : " MISSED";

    if (bound != 0)
        snprintf(cell.text, sizeof cell.text, "%s %s%g%s%s",
                 from_below(row) ? ">=" : "<=", row->difference ? "+" : "",
                 is_ratio(row) ? bound : bound * figures[row->figure].scale,
                 is_ratio(row) ? "x" : figures[row->figure].unit, isnan(bounded) ? "" : word);
    return cell;
}

void bench_print_heading(FILE *to, const struct bench_daemon *daemon, uint32_t seed)
{
    fprintf(to, "ringd %s, %s engine on %s, %ld host processors, seed %u\n", daemon->version,
            daemon->engine, daemon->device, sysconf(_SC_NPROCESSORS_ONLN), seed);
    if (!strcmp(daemon->engine, "cpu"))
        fputs(
            "The targets are meant for a GPU. The large indexes have a thousandth of their rows,\n"
            "and the thousand kernels are a hundred.\n",
            to);
    fprintf(to, "\n%-21s %-48s %8s %8s %8s %8s %8s\n", "trial", "", "p50 us", "p99", "p99.9", "M/s",
            "samples");
    fflush(to);
}

static void print_figures(FILE *to, const double *values)
{
    for (unsigned i = BENCH_P50; i <= BENCH_RATE; i++)
        fprintf(to, " %8s", number(values[i] * figures[i].scale, "").text);
}

void bench_print_trial(FILE *to, const struct bench_trial *trial, const struct bench_result *result)
{
    fprintf(to, "%-21s %-48s", trial->name, trial->what);
    if (result->outcome == BENCH_MEASURED) {
        print_figures(to, result->figures);
        fprintf(to, " %8zu%s%s\n", result->samples, *result->note ? "  " : "", result->note);
    } else {
        fprintf(to, " %s: %s\n", outcomes[result->outcome], result->why.text);
    }
    for (size_t i = 0; i < result->point_count; i++) {
        fprintf(to, "%-23s offered %-38s", "", amount(BENCH_RATE, result->points[i].offered).text);
        print_figures(to, result->points[i].figures);
        fputc('\n', to);
    }
    fflush(to);
}

void bench_print_rows(FILE *to, const struct bench_report *report)
{
#define COLUMNS "%-16s %-16s %-6s %11s  %-21s %11s %9s  %-18s %s\n"
    fprintf(to, "\n" COLUMNS, "row", "trial", "figure", "", "baseline", "", "ratio", "target",
            "goal");
    for (size_t i = 0; bench_rows[i].name; i++) {
        const struct bench_row *row = &bench_rows[i];

        if (!report->chosen[i])
            continue;

        struct score score = score_row(report, row);
        struct cell against = {""};

        if (score.outcome != BENCH_MEASURED)
            snprintf(against.text, sizeof against.text, "%s", outcomes[score.outcome]);
        else if (row->baseline)
            against =
                row->difference ? amount(row->figure, score.bounded) : number(score.bounded, "x");
        fprintf(to, COLUMNS, row->name, row->trial, figures[row->figure].name,
                amount(row->figure, score.figure).text, row->baseline ? row->baseline : "",
                row->baseline ? amount(row->figure, score.baseline).text : "", against.text,
                verdict(row, score.bounded, row->target).text,
                verdict(row, score.bounded, row->goal).text);
    }
#undef COLUMNS
}

/* ---- JSON ---- */

static void add_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_object_new_string(text));
}

static void add_number(json_object *object, const char *key, double value)
{
    char digits[32];

    snprintf(digits, sizeof digits, "%.6g", value);
    if (isfinite(value))
        json_object_object_add(object, key, json_object_new_double_s(value, digits));
}

static json_object *add_object(json_object *object, const char *key)
{
    json_object *member = json_object_new_object();

    json_object_object_add(object, key, member);
    return member;
}

static void add_series(json_object *trial, const struct bench_result *result)
{
    json_object *series = json_object_new_array();

    json_object_object_add(trial, "series", series);
    for (size_t i = 0; i < result->point_count; i++) {
        json_object *point = json_object_new_object();

        json_object_array_add(series, point);
        add_number(point, "offered_per_second", result->points[i].offered);
        for (unsigned k = BENCH_P50; k <= BENCH_RATE; k++)
            add_number(point, figures[k].key, result->points[i].figures[k]);
    }
}

static void add_trial(json_object *trials, const struct bench_trial *trial,
                      const struct bench_result *result)
{
    json_object *object = add_object(trials, trial->name);

    add_text(object, "what", trial->what);
    add_text(object, "outcome", outcomes[result->outcome]);
    if (result->outcome != BENCH_MEASURED) {
        add_text(object, "why", result->why.text);
        return;
    }
    if (*result->note)
        add_text(object, "note", result->note);
    json_object_object_add(object, "samples", json_object_new_int64((int64_t)result->samples));
    for (unsigned i = 0; i < BENCH_FIGURES; i++)
        add_number(object, figures[i].key, result->figures[i]);
    if (result->point_count)
        add_series(object, result);
}

static void add_bound(json_object *parent, const char *key, const struct bench_row *row,
                      double bounded, double bound)
{
    if (bound == 0)
        return;

    json_object *object = add_object(parent, key);

    add_number(object, from_below(row) ? "at_least" : "at_most", bound);
    if (!isnan(bounded))
        json_object_object_add(object, "met", json_object_new_boolean(met(row, bounded, bound)));
}

static void add_row(json_object *rows, const struct bench_row *row, struct score score)
{
    json_object *object = add_object(rows, row->name);

    add_text(object, "outcome", outcomes[score.outcome]);
    add_text(object, "trial", row->trial);
    add_text(object, "figure", figures[row->figure].key);
    add_number(object, "value", score.figure);
    if (row->baseline) {
        add_text(object, "baseline", row->baseline);
        add_number(object, "baseline_value", score.baseline);
        add_number(object, row->difference ? "difference" : "ratio", score.bounded);
    }
    add_bound(object, "target", row, score.bounded, row->target);
    add_bound(object, "goal", row, score.bounded, row->goal);
}

void bench_print_json(FILE *to, const struct bench_report *report,
                      const struct bench_daemon *daemon)
{
    json_object *root = json_object_new_object();

    add_text(root, "version", daemon->version);
    add_text(root, "engine", daemon->engine);
    add_text(root, "device", daemon->device);
    add_number(root, "host_processors", (double)sysconf(_SC_NPROCESSORS_ONLN));

    json_object *trials = add_object(root, "trials"), *rows = add_object(root, "rows");

    for (size_t i = 0; bench_trials[i].name; i++)
        if (report->results[i].outcome != BENCH_UNWANTED)
            add_trial(trials, &bench_trials[i], &report->results[i]);
    for (size_t i = 0; bench_rows[i].name; i++)
        if (report->chosen[i])
            add_row(rows, &bench_rows[i], score_row(report, &bench_rows[i]));
    fprintf(to, "%s\n",
            json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY |
                                                     JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(root);
}
