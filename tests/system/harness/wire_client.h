/*
 * A client made only of an NNG REQ socket and msgpack-c, sharing no code with ringd. Headers and
 * payloads are written, and come back, as JSON; bin comes back as a string.
 */
#ifndef RD_TEST_WIRE_CLIENT_H
#define RD_TEST_WIRE_CLIENT_H

#include <nng/nng.h>

#include "tests/system/harness.h"

#define HEADER_BYTES 256

struct bytes {
    const void *data;
    size_t len;
};

#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})

struct frame {
    int status;
    json_object *header;
    json_object *payload; /* NULL if it is raw */
    struct bytes bytes;   /* of the payload */
};

struct frames {
    size_t count;
    struct frame *frame;
};

struct bytes pack(const char *json);
struct bytes join(struct bytes first, struct bytes second);

/* A header exactly as given, padded, and then the payload. */
struct bytes frame_from(struct bytes header, struct bytes payload);

/* A frame whose header has `v` and `len` besides the members in `keys`. */
struct bytes frame_of(const char *keys, struct bytes payload);

nng_socket wire_dial(const char *url);
struct frames wire_parse(struct bytes message);
struct frames wire_exchange(nng_socket socket, struct bytes message);

/* The two halves of an exchange. */
void wire_submit(nng_socket socket, struct bytes message);
struct frames wire_receive(nng_socket socket);

/* Sends a message that gets a single frame back. */
struct frame wire_send(nng_socket socket, struct bytes message);
struct frame wire_call(nng_socket socket, const char *keys, const char *payload);

/* How many messages of open connections the daemon has taken, and not yet answered. */
int64_t socket_messages_running(void);

/* The payload of a reply that must be a success. */
json_object *payload_of(struct frame reply);

/* Asserts that the reply is this error, and that its message mentions `cause`. */
void assert_refused(struct frame reply, int status, const char *cause);

#endif
