/* Many kernels in one daemon, and kernels that share their code. */
#include <sys/resource.h>

#include "tests/system/harness/http.h"
#include "tests/system/harness/messaging.h"

/* More than eight bits count. */
#define MANY 300

static void start_with_copies(const char *kernel)
{
    const char **kernels = allocate((MANY + 1) * sizeof *kernels);

    for (unsigned i = 0; i < MANY; i++)
        kernels[i] = write_text(text("copy%u.yaml", i),
                                text("extends: %s\nid: copy%u\n", manifest(kernel), i));
    daemon_start_with(kernels);
}

static int64_t add_to(const char *kernel, int by)
{
    return int_at(ringctl("call", kernel, text("{\"by\": %d}", by)), "/value");
}

SYSTEM_TEST(capacity, hundreds_of_kernels_keep_their_own_states_through_the_death_of_the_engine)
{
    start_with_copies("accumulator");
    for (int i = 0; i < MANY; i += 23)
        ASSERT_EQ(add_to(text("copy%d", i), i), i);
    kill_engine();
    for (int i = 0; i < MANY; i += 23)
        ASSERT_EQ(add_to(text("copy%d", i), 1), i + 1);
    ASSERT_EQ(json_object_array_length(json_at(ringctl("status"), "/kernels")), MANY);
}

SYSTEM_TEST(capacity, kernels_that_load_after_hundreds_of_others_forward_and_name_a_sender)
{
    start_with_copies("accumulator");
    ringctl("load", manifest("ledger"));
    ringctl("load", manifest("relay"));

    ringd_subscription *letters = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    submit_addition(relay, 7, HONEST, 1);
    ASSERT_EQ(*(const int64_t *)expect_reply(relay, 1, RINGD_OK)->data, 7);
    relay_run(relay, "notes", 0, (struct run){0, 1, FAIL});
    cr_assert_str_eq(text_at(next_event_json(letters, 0), "/from"), "relay");
}

static unsigned count_modules(void)
{
    const char *count = text("ls -l /proc/%d/fd | grep -c ringd-kernel", engine_pid());

    return (unsigned)strtoul(run_program(LIST("sh", "-c", count)).out, NULL, 10);
}

SYSTEM_TEST(capacity, kernels_that_differ_only_in_id_share_one_module_until_the_last_goes)
{
    if (on_gpu())
        skip_test("counts the CPU engine's shared objects");
    daemon_start_empty();
    ringctl("load", manifest("accumulator"), "--id", "first");
    ASSERT_JSON(json_at(ringctl("load", manifest("accumulator"), "--id", "second"), "/cached"),
                "true");
    ASSERT_EQ(count_modules(), 1);
    ringctl("unload", "first", "--discard-state");
    ASSERT_EQ(add_to("second", 2), 2);
    ringctl("unload", "second", "--discard-state");
    ASSERT_EQ(count_modules(), 0);
}

SYSTEM_TEST(capacity, kernels_that_differ_only_in_id_do_not_share_the_variables_of_their_source)
{
    daemon_start("tally");
    ringctl("load", manifest("tally"), "--id", "other");
    ASSERT_EQ(add_to("tally", 5), 5);
    ASSERT_EQ(add_to("other", 1), 1);
    ASSERT_EQ(add_to("tally", 5), 10);
}

SYSTEM_TEST(capacity, a_load_of_code_that_is_there_already_waits_for_no_other_kernel)
{
    daemon_start("accumulator", "ledger", "forwarder");
    ringd_queue *slow = lane_to("forwarder");

    submit(slow, REQUEST(slow, "add_or_wait"), &(uint32_t){14000}, sizeof(uint32_t));
    assert_no_reply(slow);
    ringctl("load", manifest("accumulator"), "--id", "second");
    ASSERT_EQ(add_to("second", 2), 2);
    assert_no_reply(slow);
    daemon_stop(SIGKILL);
}

SYSTEM_TEST(capacity, a_load_past_the_limit_on_open_files_is_refused_and_the_rest_serve_on)
{
    const struct rlimit few = {128, 128};
    struct outcome load = {0};
    unsigned count = 0;

    daemon_start("accumulator");
    ASSERT_EQ(prlimit(daemon_pid(), RLIMIT_NOFILE, &few, NULL), 0);
    while (!load.status && count < few.rlim_cur)
        load = run_ringctl("load", manifest("accumulator"), "--id", text("copy%u", count++));
    ASSERT_MENTIONS(load.all, "of the daemon's 128 are free");
    ASSERT_EQ(add_to("copy0", 3), 3);
    ASSERT_EQ(int_at(ringctl("status"), "/engine/restarts"), 0);
}

SYSTEM_TEST(capacity, status_top_and_the_metrics_say_that_a_paused_kernel_is_held)
{
    daemon_start_monitored("accumulator", "");
    cr_assert_str_eq(text_at(kernel_status("accumulator"), "/placement"), "resident");
    ringctl("pause", "accumulator");
    cr_assert_str_eq(text_at(kernel_status("accumulator"), "/placement"), "held");
    cr_assert_str_eq(text_at(ringctl("top", "--interval", "10ms"), "/kernels/0/placement"), "held");
    ASSERT_EQ(value_in(scrape(), "ringd_kernel_placement{kernel='accumulator',placement='held'}"),
              1);
}

SYSTEM_TEST(capacity, a_list_of_kernels_that_is_too_long_for_a_local_packet_comes_whole)
{
    const char *messages = "", *handlers = "#include <ringd/kernel.h>\n";

    for (unsigned i = 0; i < 16; i++) {
        const char *name = text("a_message_with_a_long_name_%03u", i);

        messages = text("%s  - {name: %s, request: {}}\n", messages, name);
        handlers = text("%sRINGD_HANDLER int %s(ringd_ctx *, const void *, void *) { return 0; }\n",
                        handlers, name);
    }
    write_text("wordy.cu", handlers);
    start_with_copies(write_text("wordy.yaml", text("id: wordy\nsource: wordy.cu\nscope: thread\n"
                                                    "grid: 1\nmessages:\n%s",
                                                    messages)));
    ASSERT_EQ(json_object_array_length(json_at(ringctl("list"), "/kernels")), MANY);
}
