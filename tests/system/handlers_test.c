/* What a handler's author relies on: types, scopes, and the helpers of kernel.h. */
#include "tests/system/harness/wire_client.h"

SYSTEM_TEST(handlers, every_type_goes_through_a_kernel_and_back)
{
    daemon_start("types");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_JSON(
        payload_of(wire_call(
            socket, "'kernel': 'types'",
            "[[-128, -32768, -2147483648, 9223372036854775807, 1, 2, 3, 4], [false, 0.75, 1.5, "
            "0.1],"
            " [[1, 2], [3, 4, 5], [6, 7, 8, 9], [0.1, 0.2], [1, 2, 3], [4, 5, 6, 1e300]]]")),
        "{'i': {'a': 127, 'b': 32767, 'c': 2147483647, 'd': -9223372036854775808,"
        "       'e': 254, 'f': 65533, 'g': 4294967292, 'h': 18446744073709551611},"
        " 'f': {'flag': true, 'a': 1.5, 'b': 3, 'c': 0.2},"
        " 'v': {'a': [2, 1], 'b': [5, 4, 3], 'c': [9, 8, 7, 6],"
        "       'd': [0.2, 0.1], 'e': [3, 2, 1], 'f': [1e300, 6, 5, 4]}}");
    ASSERT_JSON(payload_of(wire_call(socket, "'kernel': 'types', 'type': 'spans'",
                                     "['ringd', 'abc', [[1, [2, 3]], {'at': [5, 6], 'tag': 4}],"
                                     " [[7, [8, 9]], [0, [1, 2]]], [[1, 2], [3, 4]]]")),
                "{'name': 'dgnir', 'blob': 'cba', 'wide': [[3, 4], [1, 2]],"
                " 'path': [{'tag': 4, 'at': [5, 6]}, {'tag': 1, 'at': [2, 3]}],"
                " 'ends': [{'tag': 0, 'at': [1, 2]}, {'tag': 7, 'at': [8, 9]}]}");
    nng_close(socket);
}

#define PLACED "'kernel': 'types', 'type': 'placed'"

SYSTEM_TEST(handlers, a_field_that_is_left_out_or_null_takes_its_default)
{
    daemon_start("types");
    nng_socket socket = wire_dial(address_of(IPC));
    ASSERT_JSON(payload_of(wire_call(socket, PLACED, "{'small': 255.0}")), "{'sum': 262}");
    ASSERT_JSON(payload_of(wire_call(socket, PLACED, "{'small': 1, 'far': null}")), "{'sum': 8}");
    nng_close(socket);
}

SYSTEM_TEST(handlers, a_number_outside_the_range_of_its_field_is_refused)
{
    daemon_start("types");
    nng_socket socket = wire_dial(address_of(IPC));
    assert_refused(wire_call(socket, PLACED, "{'small': 300}"), RINGD_E_BAD_PAYLOAD, "small");
    nng_close(socket);
}

SYSTEM_TEST(handlers, a_field_lies_at_the_offset_that_its_manifest_gives)
{
    const uint32_t packed[9] = {[0] = 1, [8] = 40};

    daemon_start("types");
    ringd_queue *queue = open_queue(LANE, "types");
    const uint32_t *reply = call(queue, REQUEST(queue, "placed", .id = 0), packed, sizeof packed);
    ASSERT_EQ(reply[2], 41);
    ringd_close(queue);
}

/* As in kernels/findings.yml. */
struct reductions {
    int64_t sum;
    double halves;
    int32_t least, most, parity;
    bool any, all;
};

struct atomics {
    int64_t sum;
    double halves;
    int32_t least, most;
    uint32_t some_bits, no_bits;
    float count;
    uint32_t swapped, winners;
    uint64_t exchanged, token;
};

struct survey {
    uint32_t size, blocks;
    uint64_t ranks;
    uint32_t broadcast, agreed;
    int64_t sum_of_warps, sum_of_blocks;
    uint32_t last_block, scratch_bytes, scratch_errors;
    struct reductions reduced;
    struct atomics atomic;
    ringd_span copy, reversed;
};

/* Numbers of both signs, or by turns only of one. */
static int32_t number(uint64_t id, uint32_t i)
{
    int32_t value = (int32_t)((id * 7919 + (uint64_t)i * i * 104729) % 200001) - 100000;

    return id % 5 == 0 ? abs(value) : id % 5 == 1 ? -abs(value) - 1 : value;
}

static void check_numbers(const struct survey *got, uint64_t id, uint32_t n)
{
    const int32_t *copy = SPAN_DATA(got, copy), *reversed = SPAN_DATA(got, reversed);
    struct reductions want = {.least = INT32_MAX, .most = -INT32_MAX, .all = true};
    uint32_t bits = 0;

    ASSERT_EQ(got->copy.len, n);
    ASSERT_EQ(got->reversed.len, n);
    for (uint32_t i = 0; i < n; i++) {
        int32_t x = number(id, i);

        if (copy[i] != x || reversed[n - 1 - i] != x)
            cr_assert_fail("x[%u] is %d: copied %d, reversed %d", i, x, copy[i],
                           reversed[n - 1 - i]);
        want.sum += x;
        want.least = x < want.least ? x : want.least;
        want.most = x > want.most ? x : want.most;
        want.parity ^= x;
        want.any |= x < 0;
        want.all &= x < 0;
        bits |= 1u << (x & 31);
    }
    ASSERT_EQ(got->reduced.sum, want.sum);
    ASSERT_EQ(got->reduced.halves * 2, want.sum);
    ASSERT_EQ(got->reduced.least, want.least);
    ASSERT_EQ(got->reduced.most, want.most);
    ASSERT_EQ(got->reduced.parity, want.parity);
    ASSERT_EQ(got->reduced.any, want.any);
    ASSERT_EQ(got->reduced.all, want.all);
    ASSERT_EQ(got->sum_of_warps, want.sum);
    ASSERT_EQ(got->sum_of_blocks, want.sum);

    ASSERT_EQ(got->atomic.sum, want.sum);
    ASSERT_EQ(got->atomic.halves * 2, want.sum);
    ASSERT_EQ(got->atomic.count, n);
    ASSERT_EQ(got->atomic.least, want.least < 0 ? want.least : 0);
    ASSERT_EQ(got->atomic.most, want.most > 0 ? want.most : 0);
    ASSERT_EQ(got->atomic.some_bits, bits);
    ASSERT_EQ(got->atomic.no_bits, ~bits);
    ASSERT_EQ(got->atomic.winners, n > 0);
    ASSERT_EQ(got->atomic.exchanged + got->atomic.token, (uint64_t)n * (n + 1) / 2);
}

static int64_t product(json_object *kernel, const char *key)
{
    return int_at(kernel, text("/%s/0", key)) * int_at(kernel, text("/%s/1", key)) *
           int_at(kernel, text("/%s/2", key));
}

static void check_group(const struct survey *got, json_object *kernel, const char *scope)
{
    int64_t block = on_gpu() ? product(kernel, "block") : 1;
    int64_t scratch = int_at(kernel, "/shared_memory_bytes");
    int64_t size = strcmp(scope, "grid") == 0               ? block * got->blocks
                   : strcmp(scope, "block") == 0            ? block
                   : strcmp(scope, "warp") == 0 && on_gpu() ? 32
                                                            : 1;

    if (on_gpu())
        ASSERT_EQ(got->blocks, product(kernel, "grid"));
    if (strcmp(scope, "grid") == 0)
        ASSERT_EQ(got->last_block, got->blocks - 1);
    cr_assert(got->blocks > 1);
    ASSERT_EQ(got->size, size);
    ASSERT_EQ(got->ranks, size * (size - 1) / 2);
    ASSERT_EQ(got->broadcast, 1000);
    ASSERT_EQ(got->agreed, size);
    ASSERT_EQ(got->scratch_bytes, size >= block ? scratch : scratch / (block / size) / 16 * 16);
    ASSERT_EQ(got->scratch_errors, 0);
}

/* Pipelines runs of every scope that the kernel has, so that groups run side by side. */
static void survey_with(const char *id)
{
    enum {
        RUN = 20,
        SURVEYS = 8 * RUN
    };
    const uint32_t lengths[] = {0, 1, 31, 33, 40, 41, 257, 1000, 5000};
    json_object *kernel = ringctl("describe", id), *messages = json_at(kernel, "/messages");
    ringd_queue *queue = open_queue(LANE, id);
    ringd_request request = RINGD_INIT(ringd_request);
    void *room;

    for (; request.id < SURVEYS; request.id++) {
        uint32_t n = lengths[request.id % COUNT(lengths)];
        size_t len = sizeof(ringd_span) + n * sizeof(int32_t);

        ASSERT_OK(ringd_reserve(queue, len, &room, PATIENCE_US));
        *(ringd_span *)room = (ringd_span){sizeof(ringd_span), n};
        for (uint32_t i = 0; i < n; i++)
            ((int32_t *)room)[2 + i] = number(request.id, i);
        request.type = (uint32_t)(request.id / RUN % json_object_array_length(messages));
        ASSERT_OK(ringd_submit(queue, &request, len));
    }
    for (uint64_t i = 0; i < SURVEYS; i++) {
        const char *scope =
            text_at(messages, text("/%zu/scope", i / RUN % json_object_array_length(messages)));
        uint32_t n = lengths[i % COUNT(lengths)];

        note("survey %" PRIu64 " of %u numbers, %s scope, block %s, grid %s", i, n, scope,
             text_at(kernel, "/block"), text_at(kernel, "/grid"));
        const struct survey *got = expect_reply(queue, i, RINGD_OK)->data;
        check_group(got, kernel, scope);
        check_numbers(got, i, n);
    }
    ringd_close(queue);
}

SYSTEM_TEST(handlers, every_helper_of_kernel_h_agrees_with_the_host_in_every_scope)
{
    daemon_start("group");
    survey_with("group");
}

SYSTEM_TEST(handlers, blocks_and_grids_may_have_three_dimensions_and_a_short_warp)
{
    daemon_start("odd_group");
    survey_with("odd_group");
}

SYSTEM_TEST(handlers, a_block_may_be_smaller_than_a_warp)
{
    daemon_start(variant("odd_group", "grid: [20]\nblock: [3, 2]"));
    survey_with("odd_group");
}

SYSTEM_TEST(handlers, a_block_may_have_1024_threads)
{
    daemon_start(variant("group", "grid: [2, 3]\nblock: [32, 32]\nshared_memory_bytes: 16384"));
    survey_with("group");
}

SYSTEM_TEST(handlers, large_scratch_works_beside_a_kernel_on_every_processor)
{
    daemon_start("group");
    ringctl("load", variant("odd_group", "shared_memory_bytes: 65536"));
    survey_with("odd_group");
    survey_with("group");
}

SYSTEM_TEST(handlers, a_reply_over_the_limit_is_refused_in_every_scope)
{
    enum {
        NUMBERS = 10000
    }; /* which it sends back twice */
    const size_t len = sizeof(ringd_span) + NUMBERS * sizeof(int32_t);
    ringd_span *payload = allocate(len);
    const ringd_reply *reply;

    *payload = (ringd_span){sizeof *payload, NUMBERS};
    daemon_start("group");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "group");

        for (const char *const *type = LIST("on_thread", "on_warp", "on_block", "on_grid"); *type;
             type++)
            ASSERT_STATUS(ringd_call(queue, REQUEST(queue, *type, .id = 0), payload, len, &reply,
                                     PATIENCE_US),
                          RINGD_E_TOO_BIG);
        ringd_close(queue);
    }
}

static void assert_covered(const char *id, const uint32_t extent[3], const uint32_t tile[3])
{
    ringd_queue *queue = open_queue(LANE, id);

    for (const char *const *type = LIST("by_points", "by_tiles"); *type; type++) {
        const ringd_span *span = call(queue, REQUEST(queue, *type, .id = 0), NULL, 0);
        const uint32_t *marks = (const void *)((const char *)span + span->offset);

        ASSERT_EQ(span->len, extent[0] * extent[1] * extent[2]);
        for (uint32_t i = 0; i < span->len; i++) {
            uint32_t x = i % extent[0], y = i / extent[0] % extent[1],
                     z = i / extent[0] / extent[1];
            uint32_t corner = i - x % tile[0] - (y % tile[1] + z % tile[2] * extent[1]) * extent[0];

            cr_assert(marks[i] == corner + 1, "%s %s: (%u, %u, %u) has %u, not %u", id, *type, x, y,
                      z, marks[i], corner + 1);
        }
    }
    ringd_close(queue);
}

SYSTEM_TEST(handlers, tiles_cover_each_point_of_an_extent_once)
{
    daemon_start("tiles", variant("tiles", "id: plane\nthreads: [100, 45]\ngrid: 4"),
                 variant("tiles", "id: line\nthreads: 1000"));
    assert_covered("tiles", (uint32_t[]){37, 21, 11}, (uint32_t[]){8, 8, 8});
    assert_covered("plane", (uint32_t[]){100, 45, 1}, (uint32_t[]){16, 16, 1});
    assert_covered("line", (uint32_t[]){1000, 1, 1}, (uint32_t[]){256, 1, 1});
}

SYSTEM_TEST(handlers, under_the_debug_preset_printf_reaches_the_daemons_log)
{
    daemon_start("debug");
    ASSERT_JSON(ringctl("call", "debug", "[[5, 6, 77], 2, 3]"), "{'value': 77}");
    EVENTUALLY(strstr(daemon_log(), "picked 77"), "printf did not reach the daemon's output");
}

SYSTEM_TEST(handlers, under_the_debug_preset_an_index_out_of_bounds_fails_its_call_with_its_line)
{
    daemon_start("debug");
    ASSERT_MENTIONS(ringctl_refused("call", "debug", "[[5, 6, 77], 3, 3]"), "bounds");
    EVENTUALLY(strstr(daemon_log(), "debug.cu:6: index 3 is outside x"), "no place was given");
    ASSERT_MENTIONS(ringctl_refused("call", "debug", "[[5, 6, 77], 2, 4]"), "bounds");
    EVENTUALLY(strstr(daemon_log(), "debug.cu:7: index 4 is outside table"), "no place was given");
    ASSERT_JSON(ringctl("call", "debug", "[[5], 0, 0]"), "{'value': 5}");
}

SYSTEM_TEST(handlers, what_needs_a_gpu_is_refused_by_name_on_the_cpu)
{
    setenv("RINGD_TEST_BACKEND", "cpu", 1);
    daemon_start_empty();
    ASSERT_MENTIONS(ringctl_refused("load", manifest("cooperative")), "cooperative_groups");

    const char *refusal = ringctl_refused("load", manifest("raw"));
    ASSERT_MENTIONS(refusal, "__ballot_sync");
    ASSERT_MENTIONS(refusal, "CPU");
}
