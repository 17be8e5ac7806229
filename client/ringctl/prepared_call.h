/*
 * What `call` and `bench` start from: an open queue, and one request packed for it. Each function
 * ends the program if it fails.
 */
#ifndef RD_PREPARED_CALL_H
#define RD_PREPARED_CALL_H

#include <ringd/ringd.h>

#include "client/ringctl/ringctl.h"
#include "proto/schema/description.h"

struct prepared_call {
    ringd_conn *conn;
    ringd_queue *queue;
    struct rd_description kernel;
    const struct rd_message_description *message;
    const struct rd_message *types;
    ringd_request request;
    void *payload;
    size_t len;
    int64_t timeout_us;
};

/* Packs `json`: text, "-" for standard input, or NULL for defaults and zeros. */
void prepared_call_open(struct prepared_call *prepared, const struct invocation *args,
                        const char *json, uint32_t queue_flags);
void prepared_call_close(struct prepared_call *prepared);

/* What the options and the environment say about connecting to `url`, which may be NULL. */
ringd_connect_options connect_options(const struct invocation *args, const char *url);

/* Connects as --url and the options that go with it say. */
ringd_conn *connect_to_daemon(const struct invocation *args);

/* The description of `kernel`, or the list of kernels if that is NULL; to put. */
json_object *look_up(ringd_conn *conn, const char *kernel);

/* Each reads an option, or gives `fallback` if `text` is NULL. A time is as "0.5ms". */
uint64_t read_number(const char *option, const char *text, uint64_t fallback);
int64_t read_time_us(const char *text, int64_t fallback);

/* Dies with libringd's last error, unless `status` is RINGD_OK. */
void check(int status);

/* To put. `what` starts the error. */
json_object *payload_to_json(const struct rd_type *type, const void *payload, size_t len,
                             const char *what);

#endif
