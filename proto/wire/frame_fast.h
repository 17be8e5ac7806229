/* The fast path of frame.c: headers exactly as the rd_frame_write functions write them. */
#ifndef RD_FRAME_FAST_H
#define RD_FRAME_FAST_H

#include "proto/wire/frame.h"

#define RD_FRAME_VERSION 1

/* False, with `header` undefined, unless all RD_HEADER_BYTES of `in` have that fixed layout. */
bool rd_fast_read_request(const uint8_t *in, struct rd_request_header *header);
bool rd_fast_read_reply(const uint8_t *in, struct rd_reply_header *header);
bool rd_fast_read_event(const uint8_t *in, struct rd_event_header *header);

/* Whether the last `len` bytes of a header, at `in`, are all zeros. */
bool rd_is_padding(const uint8_t *in, size_t len);

#endif
