/* The example programs and ringctl, as a person at a terminal runs them. */
#include "tests/system/harness.h"

#define DEBIAN_IMAGES "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"

static const char *output_of(struct outcome outcome)
{
    cr_assert(outcome.status == 0, "exited %d: %s", outcome.status, outcome.all);
    return outcome.out;
}

SYSTEM_TEST(programs, the_scale_example_calls_through_its_generated_header)
{
    daemon_start("scale");
    EACH_TRANSPORT (via)
        ASSERT_MENTIONS(
            output_of(run_program(LIST(build_path("bin/example-scale"), address_of(via)))),
            text("over a %s: 2.5 5 7.5 10\n", via == LANE ? "lane" : "socket"));
}

SYSTEM_TEST(programs, the_histogram_example_counts_fashion_mnist_as_the_cpu_does)
{
    const char *chosen = getenv("RINGD_FASHION_MNIST"), *images = chosen ? chosen : DEBIAN_IMAGES;

    if (!chosen && access(images, R_OK) != 0)
        skip_test("needs Debian's dataset-fashion-mnist, or the file in RINGD_FASHION_MNIST");
    daemon_start("histogram");
    EACH_TRANSPORT (via)
        ASSERT_MENTIONS(
            output_of(
                run_program(LIST(build_path("bin/example-histogram"), address_of(via), images))),
            text("%s engine, over a %s: 10000 images, 7840000 pixels, 10000 histograms equal",
                 backend(), via == LANE ? "lane" : "socket"));
}

SYSTEM_TEST(programs, ringctl_shows_a_person_what_is_loaded)
{
    daemon_start("vector_add");
    const char *status = output_of(run_ringctl("status"));
    ASSERT_MENTIONS(status, backend());
    ASSERT_MENTIONS(status, "vector_add");
    ASSERT_MENTIONS(status, "running");
    EACH_TRANSPORT (via) {
        const char *url = address_of(via);

        ASSERT_MENTIONS(output_of(run_ringctl("list", "--url", url)), "vector_add");
        ASSERT_MENTIONS(output_of(run_ringctl("describe", "vector_add", "--url", url)), "f32[]");
        ASSERT_JSON(
            json_parse(output_of(run_ringctl("call", "vector_add", "[[1], [2]]", "--url", url))),
            "{'sum': [3]}");
    }
}

SYSTEM_TEST(programs, ringctl_takes_help_as_a_command)
{
    ASSERT_MENTIONS(output_of(run_ringctl("help")), "Commands:");
    ASSERT_MENTIONS(output_of(run_ringctl("help", "load")), "--reset-state");
}

SYSTEM_TEST(programs, the_library_has_the_daemons_version)
{
    ASSERT_MENTIONS(output_of(run_ringd("--version")), ringd_version());
    cr_assert_str_eq(ringd_version(), RINGD_VERSION);
}

SYSTEM_TEST(programs, the_library_has_its_own_words_for_each_kind_of_status)
{
    ASSERT_MENTIONS(ringd_status_text(7), "the handler");
    cr_assert_str_neq(ringd_status_text(RINGD_E_FULL), ringd_status_text(RINGD_E_TOO_BIG));
}

SYSTEM_TEST(programs, ringctl_compile_refuses_a_malformed_or_contradictory_architecture)
{
    ASSERT_MENTIONS(ringctl_refused("compile", "echo", "--arch", "hopper"), "such as sm_90");
    ASSERT_MENTIONS(ringctl_refused("compile", "echo", "--arch", "sm_90", "--cpu"), "not both");
}

SYSTEM_TEST(programs, ringctl_compile_gives_nvrtc_its_architecture_however_that_is_spelt)
{
    /* No NVRTC knows this one, so the answer comes without a compilation. */
    for (const char *const *arch = LIST("sm_30", "sm_30a", "compute_30", "3.0"); *arch; arch++) {
        const char *answer = ringctl_refused("compile", "echo", "--arch", *arch);

        if (strstr(answer, "libnvrtc.so"))
            skip_test("needs NVRTC");
        cr_assert(strstr(answer, "NVRTC") && strstr(answer, "sm_30"), "%s", answer);
    }
}

SYSTEM_TEST(programs, ringctl_refuses_a_bad_call_by_its_cause)
{
    daemon_start("counter");
    ASSERT_MENTIONS(ringctl_refused("call", "counter", "[1]"), "--key");
    ASSERT_MENTIONS(ringctl_refused("call", "counter", "--key", "1", "{\"bye\": 1}"), "bye");
    ASSERT_MENTIONS(ringctl_refused("call", "counter", "--key", "1", "{by"), "JSON");
    ASSERT_MENTIONS(ringctl_refused("call", "counter", "--type", "reset"), "unknown_type");
    ASSERT_MENTIONS(ringctl_refused("call", "absent"), "unknown_kernel");
    ASSERT_MENTIONS(ringctl_refused("stauts"), "status");
    ASSERT_JSON(ringctl("call", "counter", "--key", "1", "--type", "get"), "{'value': 0}");
}

SYSTEM_TEST(programs, ringctl_bench_without_a_request_sends_the_defaults)
{
    daemon_start("counter");
    /* A query whose k is 0 is refused. */
    ringctl("load", "search", "--set", "dim=4", "--set", "capacity=16");
    cr_assert(int_at(ringctl("bench", "search", "--duration", "10ms"), "/calls") > 0);
}

SYSTEM_TEST(programs, ringctl_bench_reports_the_calls_that_it_made)
{
    daemon_start("counter");
    json_object *report = ringctl("bench", "counter", "[1]", "--key", "1", "--duration", "100ms");
    int64_t served = int_at(ringctl("call", "counter", "--key", "1", "--type", "get"), "/value");

    cr_assert(int_at(report, "/calls") > 0 && int_at(report, "/calls") <= served,
              "%" PRId64 " were served: %s", served, json_text(report));
}

SYSTEM_TEST(programs, ringctl_loads_a_kernel_and_writes_its_header_under_another_id)
{
    daemon_start_empty();
    ringctl("load", "echo", "--id", "parrot");
    ASSERT_JSON(ringctl("call", "parrot", "[\"hi\"]"), "{'data': 'hi'}");
    ASSERT_MENTIONS(run_ringctl("header", "echo", "--id", "parrot").out, "parrot");
}

SYSTEM_TEST(programs, ringctl_refuses_a_setting_that_is_out_of_range_or_has_no_value)
{
    const char *shelf = manifest("shelf");

    daemon_start_empty();
    ASSERT_MENTIONS(ringctl_refused("compile", shelf, "--cpu", "--set", "capacity=0"), "capacity");
    ASSERT_EQ(run_ringctl("load", shelf, "--set", "capacity").status, 2);
}
