/*
 * The broker's `publish` message. Unlike its others, it is answered on whichever thread has the
 * frame. Each thread gathers consecutive frames to one topic into one batch of events.
 */
#ifndef RD_BROKER_EVENTS_PUBLISH_H
#define RD_BROKER_EVENTS_PUBLISH_H

#include "daemon/broker/auth/acl.h"
#include "daemon/broker/auth/identity.h"
#include "daemon/broker/events/topics.h"
#include "proto/wire/frame.h"

bool rd_is_publish(const struct rd_request_header *header);

/* What a frame asks to publish. */
struct rd_publication {
    char topic[RD_TOPIC_MAX + 1];
    const char *data; /* in its payload */
    size_t topic_len, len;
    bool raw;
};

int rd_publish_check(struct rd_acl *acl, const struct rd_identity *caller,
                     const struct rd_request_header *header, const void *payload,
                     struct rd_publication *request, struct rd_error *err);

/* Whether its publisher is to wait for a kernel that subscribes. */
bool rd_publish_is_awaited(struct rd_topics *topics, const struct rd_publication *request);

/* Gathers the event. `delivery` may be NULL, and `tag` may have no client. */
void rd_publish(struct rd_topics *topics, const struct rd_publication *request,
                struct rd_delivery *delivery, const struct rd_receipt_tag *tag);

/*
 * Emits what this thread has gathered. Call it before any other frame runs, before the replies are
 * sent or the payloads freed, and before the thread turns to something else.
 */
void rd_publish_flush(struct rd_topics *topics);

#endif
