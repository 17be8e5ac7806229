/*
 * The resend window: the outcomes of recent frames that had a `client` and an `id`, by the user
 * that sent them, so that a copy gets the first one's reply and does not run. Any thread.
 */
#ifndef RD_RESENDS_H
#define RD_RESENDS_H

#include "daemon/broker/guard/accounts.h"
#include "proto/wire/frame.h"

/* A claim to run a frame. It must be settled or abandoned. */
struct rd_ticket;

enum rd_sighting {
    RD_FIRST,    /* it may run, on the ticket; which is NULL if the window is turned off */
    RD_RUNNING,  /* ask again after the next call of `settled` */
    RD_ANSWERED, /* the first one's reply is appended, and its status given */
    RD_REFUSED,  /* see the error */
};

struct rd_resend {
    struct rd_account *user;
    uint64_t client, id;
    uint64_t fingerprint;
};

/* `settled` is called, on any thread, when a ticket that somebody waits for has ended. */
void rd_resends_open(void (*settled)(void));
void rd_resends_set_limits(const struct rd_limits *limits);
void rd_resends_close(void);

static inline bool rd_may_be_resent(const struct rd_request_header *header)
{
    return header->client && header->has_id;
}

struct rd_resend rd_resend_of(struct rd_account *user, const struct rd_request_header *header,
                              const void *payload);

/* Without `replies`, it only claims: anything but RD_FIRST comes as RD_RUNNING. */
enum rd_sighting rd_resend_claim(const struct rd_resend *frame, struct rd_ticket **ticket,
                                 struct rd_buffer *replies, int *status, struct rd_error *err);

/* Keeps the whole reply frame, from `start` on, of a frame that ran or may have. */
void rd_ticket_settle(struct rd_ticket *ticket, int status, const struct rd_buffer *replies,
                      size_t start);

/* For a frame that never ran, so that its resend may. */
void rd_ticket_abandon(struct rd_ticket *ticket);

#endif
