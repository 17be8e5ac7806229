/* Where and when the daemon listens for scrapes. */
#include "tests/system/harness/http.h"

SYSTEM_TEST(metrics_listener,
            a_reload_opens_and_closes_the_metrics_listener_and_a_bad_one_is_counted)
{
    daemon_start_empty();
    write_text("ringd.yaml", METRICS_CONFIG "kernels: []");
    kill(daemon_pid(), SIGHUP);
    EVENTUALLY(http_get("/readyz").status == 200, "it never listened");
    AWAIT_METRIC("ringd_reloads_total{outcome='ok'}", 1);
    cr_assert(!strstr(scrape(), "ringd_tls_"), "it has no certificate to tell of");

    write_text("ringd.yaml", "metrics: {listen: nowhere}");
    kill(daemon_pid(), SIGHUP);
    AWAIT_METRIC("ringd_reload_failed", 1);
    AWAIT_METRIC("ringd_reloads_total{outcome='failed'}", 1);

    write_text("ringd.yaml", "kernels: []");
    kill(daemon_pid(), SIGHUP);
    EVENTUALLY(!json_object_object_get(ringctl("status"), "metrics"), "it kept its listener");
    EVENTUALLY(http_get("/readyz").status == 0, "it still listens");
}

SYSTEM_TEST(metrics_listener,
            a_metrics_listener_needs_an_http_url_and_keeps_to_loopback_unless_insecure)
{
    static const char *const cases[][2] = {
        {"{listen: 'http://0.0.0.0:0'}", "`insecure: true` under `metrics`"},
        {"{listen: 'http://0.0.0.0:0'}\ninsecure: true", "`insecure: true` under `metrics`"},
        {"{listen: 'http://0.0.0.0:0', insecure: true}", "is valid"},
        {"{listen: 'tcp://127.0.0.1:0'}", "check.yaml:2: listen: expected http://HOST:PORT"},
        {"{listen: 'http://127.0.0.1:65536'}", "expected http://HOST:PORT"},
        {"{insecure: true}", "listen"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *config =
            write_text("check.yaml", text("kernels: []\nmetrics: %s", cases[i][0]));
        struct outcome check = run_ringd("--check", "--config", config);

        ASSERT_MENTIONS(check.all, cases[i][1]);
        ASSERT_EQ(check.status == 0, !strcmp(cases[i][1], "is valid"));
    }
}

SYSTEM_TEST(metrics_listener, there_is_no_metrics_listener_unless_one_is_configured)
{
    daemon_start_empty();
    cr_assert(!json_object_object_get(ringctl("status"), "metrics"));
}

SYSTEM_TEST(metrics_listener, a_metrics_port_that_is_taken_stops_the_start)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []");
    const char *url = text_at(ringctl("status"), "/metrics");
    const char *config = write_text("second.yaml", text("metrics: {listen: '%s'}", url));
    struct outcome second = run_ringd("--config", config, "--runtime-dir", temp_path("run2"),
                                      "--state-dir", temp_path("state2"));

    ASSERT_EQ(second.status, 1);
    ASSERT_MENTIONS(second.all, text("cannot listen on %s", url));
    ASSERT_EQ(http_get("/healthz").status, 200);
}

SYSTEM_TEST(metrics_listener, the_metrics_listener_answers_an_unknown_path_with_404)
{
    daemon_start_configured(METRICS_CONFIG "kernels: []");
    ASSERT_EQ(http_get("/elsewhere").status, 404);
}
