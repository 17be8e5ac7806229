/* An inbox: a caller's connection to one NATS server, and the one subject that it hears. */
#ifndef RD_INBOX_H
#define RD_INBOX_H

#include "client/lib/target.h"
#include "proto/nats.h"

struct rd_inbox {
    natsConnection *connection;
    natsSubscription *subscription;
    size_t max_payload;
    char name[48 + RD_NATS_NAME_MAX];  /* the subject of its replies */
    char daemon[RD_NATS_NAME_MAX + 1]; /* empty: whichever serves the kernel */
};

/* Tries the servers of `url` in turn, from one at random. A failure leaves the inbox closed. */
int rd_inbox_dial(struct rd_inbox *inbox, const struct rd_target *target, const char *url,
                  uint64_t deadline, struct rd_error *err);

/* The same, and it hears the replies to what it sends. */
int rd_inbox_open(struct rd_inbox *inbox, const struct rd_target *target, uint64_t deadline,
                  struct rd_error *err);

/* The same, but it hears `subject`, as the server knows by the time that this returns. */
int rd_inbox_listen(struct rd_inbox *inbox, const struct rd_target *target, const char *url,
                    const char *subject, uint64_t deadline, struct rd_error *err);

/* Any thread. Ends the connection, and with it every wait on it. */
void rd_inbox_hang_up(struct rd_inbox *inbox);

/* One that is closed, or all zeros, is allowed. */
void rd_inbox_close(struct rd_inbox *inbox);

/* Waits until the server has all that was sent. RINGD_E_DENIED if it has refused any subject. */
int rd_inbox_flush(struct rd_inbox *inbox, uint64_t deadline, struct rd_error *err);

/* Waits while the server does not read. `reply_to` may be NULL. */
int rd_inbox_publish(struct rd_inbox *inbox, const char *subject, const char *reply_to,
                     const void *frames, size_t len, struct rd_error *err);

/* The same for a call. RINGD_E_UNAVAILABLE if none of it left. */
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
