/* What `call` and `bench` start from: an open queue, and one request packed for it. */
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

/*
 * Packs `json`: text, "-" for standard input, or NULL for defaults and zeros. Reports any failure.
 * Close it whatever the status.
 */
int prepared_call_open(struct prepared_call *prepared, const struct invocation *args,
                       const char *json, uint32_t queue_flags);
void prepared_call_close(struct prepared_call *prepared);

/* What the options and the environment say about connecting to `url`, which may be NULL. */
ringd_connect_options connect_options(const struct invocation *args, const char *url);

/* The rest report their failures too. */

/* Reads the whole number given to an option. Leaves *number alone if `text` is NULL. */
int read_number(const char *option, const char *text, uint64_t *number);

/* Connects as --url and the options that go with it say. */
int connect_to_daemon(const struct invocation *args, ringd_conn **conn);

/* Connects, and gets the description of `kernel`, or the list of kernels if that is NULL. */
int look_up(const struct invocation *args, const char *kernel, ringd_conn **conn,
            json_object **answer);

/* The same for a kernel, into a description of zeros. Release it whatever the status. */
int look_up_kernel(const struct invocation *args, ringd_conn **conn, struct rd_description *kernel);

/* Reads an option such as "2s" or "0.5ms". Leaves *us alone if `text` is NULL. */
int read_time(const char *text, int64_t *us);

/* Reports libringd's last error, unless `status` is RINGD_OK. */
int check(int status);

int payload_to_json(const struct rd_type *type, const void *payload, size_t len,
                    json_object **value, struct rd_error *err);

#endif
