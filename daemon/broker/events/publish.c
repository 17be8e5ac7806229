/* Turns clients' `publish` frames into batches of events. Any thread. */
#include "daemon/broker/events/publish.h"

#include <msgpack.h>

#include "proto/base/msgpack_reader.h"

#define BATCH_EVENTS 512

/* In the order that a payload given as an array has them. */
enum field {
    TOPIC,
    DATA,
    RAW,
    FIELDS
};

static const char *const field_names[FIELDS] = {"topic", "data", "raw"};

/* Scratch space of the thread, not state of a broker: it is empty between two steps of a batch. */
static _Thread_local struct {
    char topic[RD_TOPIC_MAX + 1];
    bool raw;
    struct rd_delivery *delivery;
    size_t count;
    struct rd_event event[BATCH_EVENTS];
    struct rd_receipt_tag tags[BATCH_EVENTS];
} gathered;

bool rd_is_publish(const struct rd_request_header *header)
{
    return strcmp(header->type_name, "publish") == 0 &&
           strcmp(header->kernel, RD_BROKER_KERNEL) == 0;
}

/* Returns the field that the map's next key names, or a status. */
static int read_key(struct rd_reader *reader, struct rd_error *err)
{
    char shown[RD_VALUE_TEXT];
    msgpack_object key;

    if (rd_reader_next(reader, &key, err))
        return err->status;
    for (int field = 0; field < FIELDS; field++)
        if (rd_value_is_word(&key, field_names[field]))
            return field;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "there is no field %s; it takes topic, data and raw",
                   rd_value_describe(&key, shown));
}

static int take_apart(struct rd_reader reader, msgpack_object values[FIELDS], struct rd_error *err)
{
    msgpack_object whole;
    bool is_map;

    if (rd_reader_next(&reader, &whole, err))
        return err->status;
    is_map = whole.type == MSGPACK_OBJECT_MAP;
    if (!is_map && (whole.type != MSGPACK_OBJECT_ARRAY || whole.via.array.size > FIELDS))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the payload must be a map of topic and data");
    for (uint32_t i = 0; i < (is_map ? whole.via.map.size : whole.via.array.size); i++) {
        int field = is_map ? read_key(&reader, err) : (int)i;

        if (field < 0 || rd_reader_next(&reader, &values[field], err) ||
            rd_reader_skip(&reader, &values[field], err))
            return err->status;
    }
    return rd_reader_end(&reader, err);
}

static int refuse(const msgpack_object values[FIELDS], enum field field, const char *wanted,
                  struct rd_error *err)
{
    char shown[RD_VALUE_TEXT];

    if (values[field].type == MSGPACK_OBJECT_NIL)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "field '%s' is missing", field_names[field]);
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "field '%s' must be %s, not %s", field_names[field],
                   wanted, rd_value_describe(&values[field], shown));
}

static int read_request(const struct rd_request_header *header, const void *payload,
                        struct rd_publication *request, struct rd_error *err)
{
    msgpack_object values[FIELDS] = {0};
    const char *topic;

    request->raw = true;
    if (header->raw)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "ringd's own messages are MessagePack, never raw");
    if (take_apart(rd_reader_of_payload(payload, header->len), values, err))
        return err->status;
    if (!rd_value_bytes(&values[TOPIC], &topic, &request->topic_len))
        return refuse(values, TOPIC, "a string", err);
    if (!rd_value_bytes(&values[DATA], &request->data, &request->len))
        return refuse(values, DATA, "bytes", err);
    if (values[RAW].type != MSGPACK_OBJECT_NIL && !rd_value_bool(&values[RAW], &request->raw))
        return refuse(values, RAW, "true or false", err);
    if (rd_topic_check(topic, request->topic_len, err))
        return err->status;
    *(char *)mempcpy(request->topic, topic, request->topic_len) = '\0';
    return rd_event_check(request->data, request->len, request->raw, err);
}

int rd_publish_check(struct rd_acl *acl, const struct rd_identity *caller,
                     const struct rd_request_header *header, const void *payload,
                     struct rd_publication *request, struct rd_error *err)
{
    if (read_request(header, payload, request, err) ||
        rd_acl_check(acl, caller, RD_MAY_PUBLISH, request->topic, err))
        return rd_error_prefix(err, "publish: ");
    return 0;
}

bool rd_publish_is_awaited(struct rd_topics *topics, const struct rd_publication *request)
{
    /* That spares a run of events the router's lock. */
    if (gathered.count && strcmp(gathered.topic, request->topic) == 0)
        return gathered.delivery;
    return rd_topics_count_awaited_sinks(topics, request->topic) > 0;
}

void rd_publish(struct rd_topics *topics, const struct rd_publication *request,
                struct rd_delivery *delivery, const struct rd_receipt_tag *tag)
{
    if (gathered.count == BATCH_EVENTS || gathered.raw != request->raw ||
        strcmp(gathered.topic, request->topic) != 0) {
        rd_publish_flush(topics);
        memcpy(gathered.topic, request->topic, request->topic_len + 1);
        gathered.raw = request->raw;
    }
    gathered.delivery = delivery;
    gathered.tags[gathered.count] = *tag;
    gathered.event[gathered.count++] = (struct rd_event){request->data, (uint32_t)request->len};
}

void rd_publish_flush(struct rd_topics *topics)
{
    if (!gathered.count)
        return;
    rd_topics_emit(topics, &(struct rd_events){.topic = gathered.topic,
                                               .source = RD_FROM_CLIENT,
                                               .raw = gathered.raw,
                                               .event = gathered.event,
                                               .count = gathered.count,
                                               .delivery = gathered.delivery,
                                               .tags = gathered.tags});
    gathered.count = 0;
}
