/*
 * The courier: the thread that keeps the daemon connected to NATS and subscribed as it is told, and
 * that sends for threads which must not wait on a server.
 */
#ifndef RD_COURIER_H
#define RD_COURIER_H

#include "daemon/broker/nats/nats_config.h"

/* A NATS message on its way out. */
struct rd_inbox_header;

/* ---- The loop's thread ---- */

/* Each handler runs on a subscription's own thread. */
int rd_courier_start(natsMsgHandler on_call, natsMsgHandler on_event, struct rd_error *err);

/* Holds `config`, which may be NULL for none, and takes over `subjects`: strings end to end. */
void rd_courier_instruct(struct rd_nats_config *config, struct rd_buffer *subjects);

/* Returns whether nats.c has stopped, so that no handler runs any more. */
bool rd_courier_stop(void);

struct rd_courier_facts {
    char server[272];        /* HOST:PORT; empty while there is none */
    struct rd_error trouble; /* why not */
    unsigned subscriptions;
    size_t unsent_bytes;
};

/* ---- Any thread ---- */

void rd_courier_facts(struct rd_courier_facts *facts);

/* The latest server's limit on a message. */
size_t rd_courier_max_payload(void);

/* A letter with `len` bytes at *body to fill; NULL if too much is waiting already. */
struct rd_inbox_header *rd_letter_new(const char *subject, size_t len, void **body);

/* It goes once there is a connection, and never twice. */
void rd_courier_post(struct rd_inbox_header *letter);

#endif
