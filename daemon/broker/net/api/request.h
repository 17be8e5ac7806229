/*
 * One request to an HTTP or gRPC listener, whatever carried it. On its client's thread, it is:
 *
 * 1. given room for its body (rd_api_reserve);
 * 2. started, as a report, an infer or a plain call. `done` follows, perhaps on the loop's thread;
 * 3. finished, which leaves an error or a result for the transport to write as a response;
 * 4. answered, and once the response has gone, freed.
 *
 * One that is refused before step 2 is only freed.
 */
#ifndef RD_BROKER_NET_API_REQUEST_H
#define RD_BROKER_NET_API_REQUEST_H

#include "daemon/broker/net/api/client.h"
#include "daemon/broker/net/api/infer.h"
#include "daemon/broker/net/api/model.h"
#include "daemon/broker/net/api/reports.h"

struct rd_api_request {
    /* The transport sets these, and zeroes the rest. */
    struct rd_client *client;
    void (*done)(struct rd_api_request *request);

    uint8_t *body; /* freed at the start, once it has been read */
    size_t room;

    /* The outcome. An error that is there at the start is the answer. */
    struct rd_error error;
    struct rd_api_model model;
    struct rd_infer_result infer;
    json_object *report;
    const void *reply; /* of a plain call, as MessagePack */
    size_t reply_len;

    size_t cost, extra_cost; /* against the budget for requests */
    bool has_room, accepted, answered;
    struct rd_peer *peer; /* once it has started, unless it is a probe */
    size_t response_bytes;
    enum {
        RD_API_REPORT,
        RD_API_INFER,
        RD_API_CALL
    } kind;
    struct rd_report_query query;
    struct rd_task task;
    struct rd_buffer frames;
    struct rd_call_batch batch;
};

/*
 * Makes `body` that long, keeping what it holds. If the budget has no room, it fails; or with
 * `may_wait` it returns RINGD_E_AGAIN, and is to be repeated once the client's requester is woken.
 */
int rd_api_reserve(struct rd_api_request *request, uint64_t len, bool may_wait);

/* Decompresses the first `len` bytes of `body` in place. `room` is then the result's length. */
int rd_api_inflate(struct rd_api_request *request, size_t len);

/* The three ways to start. `model` and `version` may be empty. All arguments are copied. */
void rd_api_report(struct rd_api_request *request, const struct rd_report_query *query);
void rd_api_infer(struct rd_api_request *request, const char *model, const char *version,
                  const struct rd_infer_request *infer);

/* `header` names the kernel and the message. The payload is MessagePack. */
void rd_api_call(struct rd_api_request *request, struct rd_request_header header,
                 const struct rd_buffer *payload);

/* After `done`. Returns the status of `error`. */
int rd_api_finish(struct rd_api_request *request);

/* Frees the result, and counts the response as unsent. False if the client is to be closed. */
bool rd_api_answer(struct rd_api_request *request, size_t response_bytes);

/* Frees all but the struct itself. */
void rd_api_free(struct rd_api_request *request);

/* How the two transports spell one of our statuses, or a handler's. */
struct rd_api_codes {
    unsigned http, grpc;
};

struct rd_api_codes rd_api_codes_of(int status);

#endif
