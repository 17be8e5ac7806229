/*
 * Where a subscription's messages come from: a channel, which is connected again whenever it is
 * lost. Each message is a topic, a NUL, and frames of events. It may be of an unwanted topic.
 */
#ifndef RD_EVENT_READER_H
#define RD_EVENT_READER_H

#include "client/lib/transport/channel.h"

/* Returns once the other end lists the subscriber; or NULL. `prefixes` has a NUL after each. */
struct rd_event_reader *rd_event_reader_open(struct rd_endpoint *endpoint, const char *url,
                                             const struct rd_buffer *prefixes,
                                             struct rd_error *err);
void rd_event_reader_close(struct rd_event_reader *reader, bool inherited);

/* Never waits. The message is valid until the next call. After false, wait on the descriptor. */
bool rd_event_reader_take(struct rd_event_reader *reader, struct rd_incoming_message *message);
int rd_event_reader_fd(const struct rd_event_reader *reader);

bool rd_event_reader_is_connected(struct rd_event_reader *reader);

#endif
