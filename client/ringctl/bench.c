/* ringctl bench: one kernel's latency and pipelined rate, as a caller of the library sees them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/ringctl/prepared_call.h"
#include "proto/base/clock.h"
#include "proto/schema/codec.h"

#define DEFAULT_DURATION_US 1000000
#define MAX_SAMPLES (1u << 20)
#define MAX_DEPTH 512

struct bench {
    struct prepared_call prepared;
    uint64_t duration_ns;
    uint64_t answered; /* the id that the next reply must have */
    void *first;       /* the first reply, which the others are compared with */
    size_t first_len;
    uint64_t differing;
    json_object *result;
};

/* A reply that differs from the first may be right (a counter's, say), so it is only counted. */
static void check_reply(struct bench *bench, const ringd_reply *reply)
{
    struct rd_error err;

    if (reply->status)
        die(reply->status, "%s", reply->error);
    if (reply->id != bench->answered++)
        die(RINGD_E_BAD_FRAME, "reply %" PRIu64 " came in the place of %" PRIu64, reply->id,
            bench->answered - 1);
    if (bench->first && reply->len == bench->first_len &&
        !memcmp(reply->data, bench->first, reply->len))
        return;
    if (rd_codec_check(bench->prepared.types->reply, reply->data, reply->len, &err))
        die(err.status, "a reply: %s", err.text);

    if (bench->first) {
        bench->differing++;
    } else {
        bench->first = memcpy(must(malloc(reply->len + 1)), reply->data, reply->len);
        bench->first_len = reply->len;
    }
}

/* Calls for `span_ns`, at least once, and records how long each took. Returns their number. */
static size_t time_calls(struct bench *bench, uint64_t span_ns, uint64_t *samples)
{
    struct prepared_call *prepared = &bench->prepared;
    uint64_t end = rd_now_ns() + span_ns, after;
    size_t count = 0;

    do {
        const ringd_reply *reply;
        uint64_t before = rd_now_ns();
        int status = ringd_call(prepared->queue, &prepared->request, prepared->payload,
                                prepared->len, &reply, prepared->timeout_us);

        after = rd_now_ns();
        samples[count++] = after - before;
        prepared->request.id++;
        check(status);
        check_reply(bench, reply);
    } while (after < end && count < MAX_SAMPLES);
    return count;
}

static int ascending(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static void measure_latency(struct bench *bench)
{
    uint64_t *samples = must(malloc(MAX_SAMPLES * sizeof *samples));
    size_t count;

    time_calls(bench, bench->duration_ns / 10, samples); /* to warm up */
    count = time_calls(bench, bench->duration_ns, samples);
    qsort(samples, count, sizeof *samples, ascending);
    rd_json_set_u64(bench->result, "calls", count);
    rd_json_set_u64(bench->result, "p50_ns", samples[count / 2]);
    rd_json_set_u64(bench->result, "p99_ns", samples[count * 99 / 100]);
    rd_json_set_u64(bench->result, "p999_ns", samples[count * 999 / 1000]);
    free(samples);
}

static void fill_queue(struct prepared_call *prepared, size_t depth)
{
    while (ringd_outstanding(prepared->queue) < depth) {
        void *room;
        int status = ringd_reserve(prepared->queue, prepared->len, &room, 0);

        if (status == RINGD_E_FULL)
            return;
        check(status);
        memcpy(room, prepared->payload, prepared->len);
        check(ringd_submit(prepared->queue, &prepared->request, prepared->len));
        prepared->request.id++;
    }
}

static void drain_queue(struct bench *bench, size_t down_to)
{
    while (ringd_outstanding(bench->prepared.queue) > down_to) {
        const ringd_reply *reply;
        int status = ringd_poll(bench->prepared.queue, &reply, bench->prepared.timeout_us);

        if (status == RINGD_E_AGAIN)
            die(RINGD_E_TIMEOUT, "%s", ringd_status_text(RINGD_E_TIMEOUT));
        check(status);
        check_reply(bench, reply);
    }
}

static void measure_rate(struct bench *bench)
{
    /* A slow handler gets no more at once than it can finish soon after the time is up. */
    uint64_t depth = MIN(rd_json_u64(bench->result, "calls", 0) / 4 + 2, MAX_DEPTH);
    uint64_t began = rd_now_ns(), before = bench->answered, messages;

    do {
        fill_queue(&bench->prepared, depth);
        drain_queue(bench, ringd_outstanding(bench->prepared.queue) / 2);
    } while (rd_now_ns() - began < bench->duration_ns);
    drain_queue(bench, 0);

    messages = bench->answered - before;
    rd_json_set_u64(bench->result, "pipelined", messages);
    rd_json_set_u64(bench->result, "messages_per_s",
                    (uint64_t)((double)messages * 1e9 / (double)(rd_now_ns() - began)));
}

static double us_at(json_object *result, const char *key)
{
    return (double)rd_json_u64(result, key, 0) / 1e3;
}

static void show(json_object *result)
{
    say("%s.%s on the %s engine over a %s, %" PRIu64 " bytes in and %" PRIu64 " out",
        rd_json_string(result, "kernel", ""), rd_json_string(result, "type", ""),
        rd_json_string(result, "engine", ""), rd_json_string(result, "transport", ""),
        rd_json_u64(result, "request_bytes", 0), rd_json_u64(result, "reply_bytes", 0));
    say("one at a time  p50 %.1f us, p99 %.1f us, p99.9 %.1f us (%" PRIu64 " calls)",
        us_at(result, "p50_ns"), us_at(result, "p99_ns"), us_at(result, "p999_ns"),
        rd_json_u64(result, "calls", 0));
    say("pipelined      %" PRIu64 " messages a second (%" PRIu64 " messages)",
        rd_json_u64(result, "messages_per_s", 0), rd_json_u64(result, "pipelined", 0));
    say("replies        all well formed and in order; %" PRIu64 " differed from the first",
        rd_json_u64(result, "differing", 0));
}

int run_bench(const struct invocation *args)
{
    int64_t duration_us = read_time_us(args->option[OPTION_DURATION], DEFAULT_DURATION_US);
    struct bench bench = {.duration_ns = (uint64_t)duration_us * RD_US};
    struct prepared_call *prepared = &bench.prepared;

    prepared_call_open(prepared, args, args->operand[1], RINGD_QUEUE_IN_ORDER);

    bench.result = json_object_new_object();
    rd_json_set_string(bench.result, "kernel", args->operand[0]);
    rd_json_set_string(bench.result, "type", prepared->types->name);
    rd_json_set_string(bench.result, "engine", ringd_engine(prepared->conn));
    rd_json_set_string(bench.result, "transport", ringd_transport(prepared->queue));
    measure_latency(&bench);
    measure_rate(&bench);
    rd_json_set_u64(bench.result, "request_bytes", prepared->len);
    rd_json_set_u64(bench.result, "reply_bytes", bench.first_len);
    rd_json_set_u64(bench.result, "differing", bench.differing);

    prepared_call_close(prepared);
    free(bench.first);
    return print_result(bench.result, show);
}
