/* The broker's own messages: frames whose payloads are JSON values. */
#ifndef RD_JSON_FRAME_H
#define RD_JSON_FRAME_H

#include "proto/base/json.h"
#include "proto/wire/frame.h"

/* Appends a request of `type` ("ping") to the broker itself. A NULL `payload` is an empty map. */
void rd_json_append_request(struct rd_buffer *out, const char *type, json_object *payload);

/* Appends the successful reply to `request`. A NULL `payload` is an empty map. */
void rd_json_append_reply(struct rd_buffer *out, const struct rd_request_header *request,
                          json_object *payload);

/*
 * Reads the first frame of `data` as a reply, and returns its status. *payload is set in every
 * case, and must be put: after an error reply it is {"error", "message"}, whose message is whole
 * where `err` may have cut it short; after a malformed reply it is NULL.
 */
int rd_json_read_reply(const void *data, size_t len, json_object **payload, struct rd_error *err);

#endif
