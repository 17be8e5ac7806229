/*
 * NATS subjects, addresses and connections, for the library and the broker. A connection is to one
 * server and never reconnects by itself, so that nothing is sent late and each server is verified
 * by its own name. Any thread.
 */
#ifndef RD_NATS_H
#define RD_NATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/nats/libnats.h"

#define RD_NATS_CALLS "ringd.call."
#define RD_NATS_EVENTS "ringd.event."
#define RD_NATS_GROUP "ringd"

#define RD_NATS_NAME_MAX 63
#define RD_NATS_SUBJECT_BYTES 160
#define RD_NATS_MAX_SERVERS 16

/* The most that an error reply takes, with its header, when it replaces one too large for NATS. */
#define RD_NATS_ERROR_BYTES 512u

struct rd_nats_server {
    bool tls;
    uint16_t port;
    char host[256]; /* IPv6 without its brackets */
};

struct rd_nats_address {
    unsigned count;
    struct rd_nats_server servers[RD_NATS_MAX_SERVERS];
    char user[256];     /* empty if `password` is a token */
    char password[512]; /* empty if there is neither */
    char daemon[RD_NATS_NAME_MAX + 1];
};

/* Paths, but for `server_name`. Each may be NULL. */
struct rd_nats_files {
    const char *credentials;
    const char *ca, *cert, *key, *server_name;
};

struct rd_nats_dialing {
    const struct rd_nats_address *address;
    const struct rd_nats_server *server;
    const struct rd_nats_files *files;
    const char *name; /* for the server's monitoring */
    int64_t timeout_ms;
    natsConnectionHandler on_close; /* both may be NULL */
    natsErrHandler on_error;
    void *arg; /* for both */
};

/* RINGD_E_INVALID unless it is 1 to RD_NATS_NAME_MAX of A-Z a-z 0-9 _ -. */
int rd_nats_check_name(const char *name, struct rd_error *err);

/* Where `kernel` is called: on the daemon of that name, or on any if it is empty. */
void rd_nats_subject(char subject[RD_NATS_SUBJECT_BYTES], const char *kernel, const char *daemon);

/*
 * The narrowest subject that covers all `prefixes`, which are NUL-terminated and end to end. One
 * subject is used because two could both match an event, and deliver it twice.
 */
void rd_nats_events_subject(char subject[RD_NATS_SUBJECT_BYTES], const char *prefixes, size_t len);

/*
 * Adds what [tls+]nats://[USER:PASSWORD@|TOKEN@]HOST[:PORT][,HOST[:PORT]]...[/DAEMON] says to
 * `address`. No error repeats the URL, which may hold a secret.
 */
int rd_nats_parse(struct rd_nats_address *address, const char *url, struct rd_error *err);

/* Loads nats.c, and reads the files as connecting would. */
int rd_nats_check(const struct rd_nats_dialing *dialing, struct rd_error *err);

/* RINGD_E_DENIED if trying again is of no use. */
int rd_nats_connect(const struct rd_nats_dialing *dialing, natsConnection **connection,
                    struct rd_error *err);

#endif
