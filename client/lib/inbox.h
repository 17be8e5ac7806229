/* An inbox: a caller's connection to one NATS server, and the subject that its replies come to. */
#ifndef RD_INBOX_H
#define RD_INBOX_H

#include "client/lib/target.h"
#include "proto/nats.h"

struct rd_inbox {
    natsConnection *connection;
    natsSubscription *replies;
    size_t max_payload;
    char name[48];
    char daemon[RD_NATS_NAME_MAX + 1]; /* empty: whichever serves the kernel */
};

/* Tries the target's servers in turn, from one at random. Close `inbox` whatever the status. */
int rd_inbox_open(struct rd_inbox *inbox, const struct rd_target *target, uint64_t deadline,
                  struct rd_error *err);

/* Any thread. Ends the connection, and with it every wait on it. */
void rd_inbox_hang_up(struct rd_inbox *inbox);
void rd_inbox_close(struct rd_inbox *inbox);

/* Waits while the server does not read. RINGD_E_UNAVAILABLE if none of it left. */
int rd_inbox_send(struct rd_inbox *inbox, const char *kernel, const void *frames, size_t len,
                  struct rd_error *err);

/* The next reply, to destroy; or NULL, with the outcome of what was sent to `kernel`. */
natsMsg *rd_inbox_receive(struct rd_inbox *inbox, const char *kernel, uint64_t deadline,
                          struct rd_error *err);

/* Asks the broker of a daemon that serves the payload's kernel. Put *reply whatever the status. */
int rd_inbox_ask(struct rd_inbox *inbox, const char *type, json_object *payload, uint64_t deadline,
                 json_object **reply, struct rd_error *err);

/* The same on a connection of its own. */
int rd_nats_ask(const struct rd_target *target, const char *type, json_object *payload,
                uint64_t deadline, json_object **reply, struct rd_error *err);

#endif
