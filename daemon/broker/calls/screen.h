/* Whether an exchange's next frame may start: limits, rights and resends. The exchange's thread. */
#ifndef RD_SCREEN_H
#define RD_SCREEN_H

#include "daemon/broker/calls/exchange.h"

/* Any thread. */
void rd_screen_set_limits(const struct rd_limits *limits);

/* Reads the next frame, and puts in the exchange's `error` what is already known against it. */
void rd_screen_read(struct rd_exchange *exchange);

/* Whatever starts is answered in full, so the limits on replies are limits on starting. */
int rd_screen_reply_room(struct rd_exchange *exchange, struct rd_error *err);

/* rd_run_check(), and the limit on nesting. */
int rd_screen_message(const struct rd_exchange *exchange, struct rd_error *err);

/*
 * Gets the frame its ticket if it needs one. With `answer`, the reply to a resend is appended and
 * the exchange's `last_failed` set, or its `error`.
 */
enum rd_sighting rd_screen_claim(struct rd_exchange *exchange, bool answer);

/* The frame has its reply from `start` on, or else did not run. Neither needs it to have a ticket.
 */
void rd_screen_settle(struct rd_exchange *exchange, size_t start);
void rd_screen_abandon(struct rd_exchange *exchange);

/* Before the replies go back to the exchange's owner, who counts them from then on. */
void rd_screen_end(struct rd_exchange *exchange);

#endif
