/* Topics' names, events' headers, the router, and the outbox behind the listeners. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "daemon/broker/events/outbox.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"
#include "proto/wire/sp.h"

#define HALF_MIB (512u << 10)

static struct rd_topics topics;

static void init_topics(void)
{
    rd_topics_init(&topics);
}

TestSuite(topics, .init = init_topics);

Test(topics, a_name_is_parts_that_single_dots_divide)
{
    static const char *const good[] = {"a", "ringd", "Sensors/7:temp-in_C.x", "ringdx.a"};
    static const char *const bad[] = {"", ".a", "a.", "a..b", "a b", "a.*", "a.>", "\xc3\xa9"};
    char longest[RD_TOPIC_MAX + 1];
    struct rd_error err;

    for (size_t i = 0; i < sizeof good / sizeof *good; i++)
        cr_assert_eq(rd_topic_check(good[i], strlen(good[i]), &err), RINGD_OK, "%s", good[i]);
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        cr_assert_eq(rd_topic_check(bad[i], strlen(bad[i]), &err), RINGD_E_INVALID, "%s", bad[i]);
    memset(longest, 'x', sizeof longest);
    cr_assert(rd_topic_is_valid(longest, RD_TOPIC_MAX));
    cr_assert_not(rd_topic_is_valid(longest, RD_TOPIC_MAX + 1));
}

Test(topics, an_events_header_is_read_in_any_encoding)
{
    static const char compact[] = "\x85\xa5"
                                  "epoch\x07\xa3"
                                  "seq\xcd\x01\x00\xa5"
                                  "later\xc0\xa3"
                                  "len\x00\xa1"
                                  "v\x01";
    uint8_t frames[2 * RD_HEADER_BYTES] = {0};
    struct rd_batch batch = rd_batch_of(frames, sizeof frames);
    struct rd_event_header header = {.seq = 256, .epoch = 7};
    struct rd_error err;
    const void *payload;

    memcpy(frames, compact, sizeof compact);
    rd_frame_write_event(frames + RD_HEADER_BYTES, &header);
    while (!batch.done) {
        cr_assert_eq(rd_batch_next_event(&batch, &header, &payload, &err), 0, "%s", err.text);
        cr_assert(header.seq == 256 && header.epoch == 7 && !header.len && !header.raw);
    }
}

/* ---- The router ---- */

static struct rd_events emit(const char *topic, size_t count)
{
    static const struct rd_event empty[4];
    struct rd_events events = {.topic = topic, .raw = true, .event = empty, .count = count};

    rd_topics_emit(&topics, &events);
    return events;
}

Test(topics, skipped_numbers_are_a_gap_in_their_own_topic_only)
{
    uint64_t epoch = emit("a", 3).epoch;

    rd_topics_skip(&topics, "a", 10);
    cr_assert_eq(emit("b", 1).seq, 1);
    struct rd_events after = emit("a", 1);
    cr_assert(after.seq == 14 && after.epoch == epoch);

    struct rd_topics_counters counters = rd_topics_counters(&topics);
    cr_assert(counters.topics == 2 && counters.events[RD_FROM_CLIENT] == 5);
    cr_assert_eq(counters.skipped, 10);
}

static json_object *last_letter;

static void refuse_delivery(struct rd_event_sink *sink, const struct rd_events *events)
{
    struct rd_error err;

    (void)sink;
    if (strcmp(events->topic, RD_DEAD_LETTER_TOPIC) == 0)
        cr_assert_eq(rd_json_unpack(events->event->data, events->event->len, &last_letter, &err),
                     0);
    else
        rd_topics_dead_letter(&topics, &(struct rd_dead_letter){.status = RINGD_E_FULL,
                                                                .topic = events->topic,
                                                                .kernel = "k",
                                                                .has_key = true,
                                                                .count = events->count});
}

Test(topics, a_sink_can_report_what_it_could_not_deliver)
{
    struct rd_event_sink sink = {.deliver = refuse_delivery};

    rd_topics_add_sink(&topics, &sink);
    emit("a", 2);
    rd_topics_remove_sink(&topics, &sink);
    emit("a", 1);
    cr_assert_str_eq(rd_json_text(last_letter, false),
                     "{\"error\":\"full\",\"status\":-7,\"message\":\"the queue has no room\","
                     "\"count\":2,\"topic\":\"a\",\"kernel\":\"k\",\"key\":0}");
    cr_assert_eq(rd_topics_counters(&topics).dead_letters, 2);
    json_object_put(last_letter);
}

/* ---- The outbox ---- */

static struct rd_outbox outbox = {.most_bytes = 2u << 20,
                                  .messages = TAILQ_HEAD_INITIALIZER(outbox.messages)};
static unsigned disconnected;

static bool wants_all(const struct rd_outbox_cursor *cursor, const char *topic)
{
    return cursor && topic;
}

static void disconnect(struct rd_outbox_cursor *cursor)
{
    (void)cursor;
    disconnected++;
}

static void add(uint64_t seq, uint32_t len)
{
    void *zeros = calloc(1, len + 1);
    struct rd_event event = {zeros, len};
    struct rd_events events = {.topic = "t", .event = &event, .count = 1, .seq = seq, .epoch = 1};

    rd_outbox_add(&outbox, rd_pub_message_pack(&events, 0));
    free(zeros);
}

/* The number of the next event, or 0. */
static uint64_t take(struct rd_outbox_cursor *cursor)
{
    const size_t before = RD_SP_HEAD_BYTES + sizeof "t";
    struct rd_event_header header;
    struct rd_error err;
    const void *payload;

    if (!rd_outbox_take(&outbox, cursor))
        return 0;
    struct rd_batch batch =
        rd_batch_of(cursor->held[0]->wire + before, cursor->held[0]->size - before);
    cr_assert_eq(rd_batch_next_event(&batch, &header, &payload, &err), 0);
    return header.seq;
}

Test(outbox, a_slow_cursor_loses_the_oldest_and_a_quick_one_nothing)
{
    struct rd_outbox_cursor slow = {.wants = wants_all, .disconnect = disconnect}, quick = slow;

    rd_outbox_join(&outbox, &slow);
    rd_outbox_join(&outbox, &quick);
    for (uint64_t seq = 1; seq <= 10; seq++) {
        add(seq, HALF_MIB);
        cr_assert_eq(take(&quick), seq);
        cr_assert_leq(outbox.bytes, outbox.most_bytes);
    }
    for (uint64_t seq = 8; seq <= 10; seq++)
        cr_assert_eq(take(&slow), seq);
    cr_assert(take(&slow) == 0 && take(&quick) == 0);
    cr_assert(outbox.dropped == 7 && outbox.taken == 13 && outbox.bytes == 0 && !disconnected);
}

Test(outbox, stalled_writes_cannot_keep_memory_without_bound)
{
    struct rd_outbox_cursor stalled[5];

    for (unsigned i = 0; i < 5; i++) {
        stalled[i] = (struct rd_outbox_cursor){.wants = wants_all, .disconnect = disconnect};
        rd_outbox_join(&outbox, &stalled[i]);
        add(i + 1, RD_EVENT_MAX_BYTES);
        cr_assert_eq(take(&stalled[i]), i + 1);
        cr_assert_eq(disconnected, i == 4);
    }
    for (unsigned i = 0; i < 5; i++)
        rd_outbox_leave(&outbox, &stalled[i]);
    cr_assert(outbox.bytes == 0 && outbox.evicted_bytes == 0);
}
