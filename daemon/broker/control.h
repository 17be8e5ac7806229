/* The messages that the broker answers itself, as kernel `ringd`. The loop's thread only. */
#ifndef RD_CONTROL_H
#define RD_CONTROL_H

#include "daemon/broker/asker.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

struct rd_peer;

/* An asker that is a caller. */
struct rd_inquirer {
    struct rd_asker asker;
    struct rd_peer *peer;
};

/*
 * The frame need not outlive the call. Unless the peer is the admin's,
 * the answer comes before it returns.
 */
void rd_control_ask(const struct rd_request_header *header, const void *payload,
                    struct rd_inquirer *from);

/* The payload of such a message, checked against `keys`, for the caller to put; or NULL. */
json_object *rd_control_read(const struct rd_request_header *header, const void *payload,
                             const struct rd_json_key *keys, struct rd_error *err);

/* Appends what an asker was answered as the reply to `request`, and puts `result`. */
void rd_control_append(struct rd_buffer *out, const struct rd_request_header *request, int status,
                       const char *text, json_object *result);

#endif
