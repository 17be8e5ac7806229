/*
 * The frames of control messages: those that the broker answers itself, as kernel `ringd`. Any
 * thread.
 */
#ifndef RD_BROKER_BASE_CONTROL_FRAME_H
#define RD_BROKER_BASE_CONTROL_FRAME_H

#include "proto/base/buffer.h"
#include "proto/base/error.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

/* The payload of one, checked against `keys`, for the caller to put; or NULL. */
json_object *rd_control_read(const struct rd_request_header *header, const void *payload,
                             const struct rd_json_key *keys, struct rd_error *err);

/* Appends an operation's outcome as the reply to `request`, and puts `result`. */
void rd_control_append(struct rd_buffer *out, const struct rd_request_header *request, int status,
                       const char *text, json_object *result);

#endif
