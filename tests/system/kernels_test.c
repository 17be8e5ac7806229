/* A kernel's life: loaded, replaced, parked, paused and unloaded, while callers carry on. */
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#include <sys/stat.h>

static const struct {
    float a;
    ringd_span x;
    float values[3];
} scale_request = {2, {12, 3}, {1, 2.5f, -4}};

static void submit_scale(ringd_queue *queue)
{
    submit(queue, NULL, &scale_request, sizeof scale_request);
}

static void expect_scaled(ringd_queue *queue, float by)
{
    const struct {
        ringd_span y;
    } *reply = expect_reply(queue, 0, RINGD_OK)->data;
    const float *y = SPAN_DATA(reply, y);

    ASSERT_EQ(reply->y.len, 3);
    for (int i = 0; i < 3; i++)
        cr_assert(y[i] == by * scale_request.values[i], "y[%d] is %g, scaling by %g", i, y[i], by);
}

static const char *replaced(const char *whole, const char *part, const char *with)
{
    const char *at = strstr(whole, part);

    cr_assert(at, "no \"%s\" in %s", part, whole);
    return text("%.*s%s%s", (int)(at - whole), whole, with, at + strlen(part));
}

/* Writes a copy of the scale kernel with one change to its manifest or to its handler. */
static const char *edited_scale(const char *file, const char *part, const char *with)
{
    for (const char *const *name = LIST("scale.yaml", "scale.cu"); *name; name++) {
        const char *content = read_text(source_path(text("client/examples/scale/%s", *name)));

        write_text(*name, strcmp(*name, file) == 0 ? replaced(content, part, with) : content);
    }
    return temp_path("scale.yaml");
}

SYSTEM_TEST(kernels, a_loaded_kernel_answers_every_kind_of_caller)
{
    daemon_start_empty();
    cr_assert_str_eq(text_at(ringctl("load", manifest("scale")), "/kernel/id"), "scale");
    cr_assert_str_eq(text_at(ringctl("list"), "/kernels/0/id"), "scale");

    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "scale");

        submit_scale(queue);
        expect_scaled(queue, 2);
        ringd_close(queue);
    }
    EACH_SOCKET (via) {
        nng_socket socket = wire_dial(address_of(via));

        ASSERT_JSON(payload_of(wire_call(socket, "'kernel': 'scale'", "{'a': 3, 'x': [1, 0.5]}")),
                    "{'y': [3, 1.5]}");
        nng_close(socket);
    }
    ASSERT_JSON(ringctl("call", "scale", "{\"a\": 2, \"x\": [4]}"), "{'y': [8]}");
    ASSERT_EQ(int_at(kernel_status("scale"), "/messages"), 6);
}

SYSTEM_TEST(kernels, a_second_load_of_a_kernel_replaces_it_from_the_compile_cache)
{
    daemon_start("scale");
    json_object *again = ringctl("load", manifest("scale"));
    cr_assert(int_at(again, "/cached") && int_at(again, "/replaced"), "%s", json_text(again));
}

SYSTEM_TEST(kernels, a_bad_kernel_is_refused_by_file_line_and_cause_and_the_old_one_serves_on)
{
    const struct {
        const char *file, *part, *with, *place, *cause;
    } cases[] = {
        {"scale.yaml", "source: scale.cu", "source: a: b", "scale.yaml:2", ""},
        {"scale.yaml", "source: scale.cu", "source: gone.cu", "scale.yaml:2", "gone.cu"},
        {"scale.yaml", "messages:", "queue_capcity: 4\nmessages:", "scale.yaml:3",
         "queue_capacity"},
        {"scale.yaml", "messages:", "block: [64, 64]\nmessages:", "scale.yaml:3", "1024"},
        {"scale.yaml", "messages:", "types: {loop: {next: loop}}\nmessages:", "scale.yaml:3",
         "loop"},
        {"scale.yaml", "a: f32", "a: f33", "scale.yaml:6", "f33"},
        {"scale.yaml", "x: f32[]", "x: {type: f32, offset: 0}", "scale.yaml:7", "overlap"},
        {"scale.yaml",
         "    request:", "    handler: absent\n    request:", "scale.yaml:", "absent"},
        {"scale.cu", "in->a *", "in->typo *", "scale.cu:10", "typo"},
        {"scale.cu", "\n\n", "\n#include <nowhere.h>\n", "scale.cu:2", "nowhere.h"},
    };

    daemon_start("scale");
    ringd_queue *queue = open_queue(LANE, "scale");
    ASSERT_MENTIONS(ringctl_refused("load", temp_path("absent.yaml")), "absent.yaml");
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *refusal =
            ringctl_refused("load", edited_scale(cases[i].file, cases[i].part, cases[i].with));

        ASSERT_MENTIONS(refusal, cases[i].place);
        ASSERT_MENTIONS(refusal, cases[i].cause);
        submit_scale(queue);
        expect_scaled(queue, 2);
    }
    ringd_close(queue);
}

SYSTEM_TEST(kernels, a_command_for_a_kernel_that_is_not_loaded_is_refused_as_unknown)
{
    daemon_start_empty();
    for (const char *const *verb = LIST("unload", "pause", "resume", "describe"); *verb; verb++)
        ASSERT_MENTIONS(ringctl_refused(*verb, "absent"), "unknown_kernel");
}

SYSTEM_TEST(kernels, a_manifest_loads_with_a_bom_crlf_and_spaces_and_accents_in_its_paths)
{
    ASSERT_EQ(mkdir(temp_path("mes données"), 0700), 0);
    write_text("mes données/à l'échelle.cu",
               read_text(source_path("client/examples/scale/scale.cu")));
    const char *path = write_text("mes données/my scale.yaml",
                                  "\xef\xbb\xbfid: scale\r\nsource: à l'échelle.cu\r\n"
                                  "mode: Persistent\r\nqueue_capacity: \"16\"\r\nmessages:\r\n"
                                  "  - name: scale\r\n    request:\r\n      a: f32\r\n"
                                  "      x: f32[]\r\n    reply:\r\n      y: f32[]\r\n");

    daemon_start(path);
    ASSERT_EQ(int_at(ringctl("describe", "scale"), "/queue_capacity"), 16);
    ASSERT_JSON(ringctl("call", "scale", "[2, [4]]"), "{'y': [8]}");
}

SYSTEM_TEST(kernels, new_code_takes_over_open_queues_and_their_waiting_requests)
{
    ringd_queue *queues[TCP + 1];

    daemon_start("scale");
    ringctl("pause", "scale");
    EACH_TRANSPORT (via)
        submit_scale(queues[via] = open_queue(via, "scale"));
    EVENTUALLY(socket_messages_running() == 2, "the requests never arrived");
    ringctl("load", edited_scale("scale.cu", "in->a *", "10 * in->a *"));
    cr_assert_str_eq(text_at(kernel_status("scale"), "/state"), "paused");
    ringctl("resume", "scale");
    EACH_TRANSPORT (via) {
        expect_scaled(queues[via], 20);
        ringd_close(queues[via]);
    }
}

/* Leaves a request waiting on each transport, runs ringctl, and expects them all to fail. */
static void assert_callers_are_told(const char *verb, const char *argument, int status)
{
    ringd_queue *queues[TCP + 1];
    const ringd_reply *reply;

    daemon_start("scale");
    ringctl("pause", "scale");
    EACH_TRANSPORT (via)
        submit_scale(queues[via] = open_queue(via, "scale"));
    EVENTUALLY(socket_messages_running() == 2, "the requests never arrived");
    ringctl(verb, argument);
    EACH_TRANSPORT (via) {
        note("transport %d", via);
        expect_reply(queues[via], 0, status);
        ASSERT_STATUS(ringd_call(queues[via], NULL, &scale_request, sizeof scale_request, &reply,
                                 PATIENCE_US),
                      status);
        ringd_close(queues[via]);
    }
}

SYSTEM_TEST(kernels, a_change_of_types_is_told_to_callers_and_never_misread)
{
    assert_callers_are_told("load", edited_scale("scale.yaml", "a: f32", "a: i32"), RINGD_E_SCHEMA);
}

SYSTEM_TEST(kernels, unloading_answers_the_requests_that_wait)
{
    assert_callers_are_told("unload", "scale", RINGD_E_UNKNOWN_KERNEL);
    ASSERT_JSON(ringctl("list"), "{'kernels': []}");
}

static int echo_until_told(unsigned index)
{
    ringd_queue *queue = worker_queue("echo");
    const char *stop = temp_path("stop");
    _Alignas(16) char payload[512];
    const ringd_reply *reply;

    for (uint64_t id = index; id % 64 || access(stop, F_OK) != 0; id++) {
        size_t len = 8 + id % 500;

        echo_pack(payload, len, id);
        WORKER_CHECK(ringd_call(queue, NULL, payload, len, &reply, PATIENCE_US) == RINGD_OK);
        WORKER_CHECK(echo_matches(reply, len, id));
    }
    return 0;
}

SYSTEM_TEST(kernels, one_kernel_serves_on_while_it_and_others_are_loaded_and_unloaded)
{
    daemon_start("echo");
    pid_t caller = start_worker(echo_until_told, 0);
    EVENTUALLY(int_at(kernel_status("echo"), "/messages") > 0, "the caller never began");

    for (int round = 0; round < 5; round++) {
        ringctl("load", manifest("scale"));
        ringctl("load", manifest("scale"));
        ASSERT_JSON(ringctl("call", "scale", "[2, [4]]"), "{'y': [8]}");
        ringctl("unload", "scale");
        ringctl("load", manifest("echo"));
    }
    write_text("stop", "");
    ASSERT_EQ(reap(caller), 0);
    ASSERT_EQ(int_at(ringctl("status"), "/engine/restarts"), 0);
}

SYSTEM_TEST(kernels, a_paused_kernel_keeps_its_requests_while_others_serve)
{
    daemon_start("work", "echo");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work"), *other = open_queue(via, "echo");

        ringctl("pause", "work");
        cr_assert_str_eq(text_at(kernel_status("work"), "/state"), "paused");
        submit_job(queue, "change", 1, (struct job){0});
        assert_echoes(other, 64);
        assert_no_reply(queue);

        ringctl("resume", "work");
        expect_reply(queue, 1, RINGD_OK);
        ringd_close(queue);
        ringd_close(other);
    }
}

SYSTEM_TEST(kernels, the_launch_hook_runs_before_the_first_message_and_again_on_resuming)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");
    uint32_t launches = look(queue).launches;

    cr_assert(launches > 0, "the hook did not run before the first message");
    ringctl("pause", "work");
    submit_job(queue, "change", 1, (struct job){0});
    ringctl("resume", "work");
    struct seen seen = seen_in(expect_reply(queue, 1, RINGD_OK));
    cr_assert(seen.launches > launches, "the hook did not run again");
    cr_assert(seen.launches <= int_at(kernel_status("work"), "/launches"), "it ran too often");
    ringd_close(queue);
}

static const char *sleepy_echo(void)
{
    return variant("echo", "mode: event_driven\nidle_ms: 1");
}

SYSTEM_TEST(kernels, an_event_driven_kernel_parks_and_is_woken_by_any_caller)
{
    daemon_start(sleepy_echo());
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        for (int round = 0; round < 2; round++) {
            await_kernel_state("echo", "parked");
            int64_t launches = int_at(kernel_status("echo"), "/launches");
            assert_echoes(queue, 1000);
            cr_assert(int_at(kernel_status("echo"), "/launches") > launches);
        }
        ringd_close(queue);
    }
}

SYSTEM_TEST(kernels, the_limits_on_a_payload_may_be_raised_to_sixteen_mebibytes)
{
    const size_t len = (16 << 20) - HEADER_BYTES;
    char *payload = allocate(len);

    echo_pack(payload, len, 1);
    daemon_start(variant("echo", "max_input_bytes: 16777216\nmax_output_bytes: 16777216"));
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "echo");

        cr_assert(memcmp(call(queue, NULL, payload, len), payload, len) == 0);
        assert_echoes(queue, 64);
        ringd_close(queue);
    }
}

SYSTEM_TEST(kernels, under_compute_sanitizer_no_kernel_stops_without_the_others)
{
    setenv("RINGD_MEMCHECK", "1", 1);
    daemon_start("work", "scale");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");
    const ringd_reply *reply;
    uint32_t looks = 1;

    look(watcher); /* by now it runs with both lanes */
    int64_t launches = int_at(kernel_status("work"), "/launches");

    submit_job(queue, "look", 1, (struct job){.hold_us = 300000});
    EVENTUALLY(look(watcher).ticket > looks++, "the job never started");
    ringctl("pause", "scale");
    ASSERT_STATUS(ringd_poll(queue, &reply, 0), RINGD_OK);
    ASSERT_EQ(look(watcher).ticket, looks + 1);
    cr_assert(int_at(kernel_status("work"), "/launches") > launches,
              "work ran on through the pause of scale");
    ringd_close(queue);
    ringd_close(watcher);
}

SYSTEM_TEST(kernels, under_a_watchdog_a_busy_kernel_is_relaunched_and_loses_nothing)
{
    setenv("RINGD_RELAUNCH_MS", "30", 1);
    daemon_start("echo");
    ringd_queue *queue = open_queue(LANE, "echo");
    int64_t launches = int_at(kernel_status("echo"), "/launches");
    uint64_t give_up = rd_now_ns() + PATIENCE_US * RD_US;

    while (int_at(kernel_status("echo"), "/launches") < launches + 5) {
        cr_assert(rd_now_ns() < give_up, "it was not relaunched");
        for (int i = 0; i < 200; i++)
            assert_echoes(queue, 100 + i);
    }
    ringd_close(queue);
}
