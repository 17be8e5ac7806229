/* The metrics agree with Prometheus, with the alert rules and with the manual. */
#include "tests/system/harness/certificates.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/wire_client.h"

#define ALERTS "config/alerts.yaml"

/* Where ./dev puts it, or else the system's. */
static const char *find_promtool(void)
{
    static char path[4096];
    const char *own = source_path(".deps/promtool");

    snprintf(path, sizeof path, "%s", access(own, X_OK) == 0 ? own : "/usr/bin/promtool");
    if (access(path, X_OK) != 0)
        skip_test("needs promtool, which ./dev test installs");
    return path;
}

static void assert_passes(const char *const *argv)
{
    struct outcome outcome = run_program(argv);

    cr_assert(outcome.status == 0, "%s", outcome.all);
}

SYSTEM_TEST(metric_names, promtool_passes_the_metrics)
{
    const char *promtool = find_promtool();

    daemon_start_monitored("work", tls_section(certify("server")));
    wire_call(wire_dial(address_of(TCP)), "'kernel': 'absent'", "{}");
    assert_passes(LIST("sh", "-c", "exec \"$0\" check metrics <\"$1\"", promtool,
                       write_text("metrics", scrape())));
}

SYSTEM_TEST(metric_names, promtool_passes_the_alert_rules)
{
    assert_passes(LIST(find_promtool(), "check", "rules", source_path(ALERTS)));
}

/* Calls `check` with each word of `source` that looks like a metric's name, and counts them. */
static unsigned each_name(const char *source, void (*check)(const char *name, const char *with),
                          const char *with)
{
    unsigned count = 0;

    for (size_t len; *source; source += len ? len : 1) {
        len = strspn(source, "abcdefghijklmnopqrstuvwxyz_");
        if (!strncmp(source, "ringd_", 6) || !strncmp(source, "process_", 8)) {
            check(text("%.*s", (int)len, source), with);
            count++;
        }
    }
    return count;
}

static void check_served(const char *name, const char *metrics)
{
    cr_assert(strstr(metrics, text("\n%s{", name)) || strstr(metrics, text("\n%s ", name)),
              "the alert rules name %s, which /metrics lacks", name);
}

static const char *start_and_scrape_every_metric(void)
{
    const char *metrics;

    daemon_start_monitored("work", tls_section(certify("server")));
    EVENTUALLY(value_in(metrics = scrape(), "ringd_device_memory_size_bytes") > 0, "no sample");
    return metrics;
}

SYSTEM_TEST(metric_names, the_alert_rules_name_only_metrics_that_exist)
{
    const char *metrics = start_and_scrape_every_metric();

    cr_assert(each_name(read_text(source_path(ALERTS)), check_served, metrics) > 10);
}

SYSTEM_TEST(metric_names, the_manual_names_every_metric)
{
    const char *manual = read_text(source_path("docs/monitoring.md"));
    const char *metrics = start_and_scrape_every_metric();

    ASSERT_MENTIONS(metrics, "# TYPE ");
    for (const char *at = metrics; (at = strstr(at, "# TYPE "));) {
        at += strlen("# TYPE ");
        ASSERT_MENTIONS(manual, text("`%.*s`", (int)strcspn(at, " "), at));
    }
}
