/*
 * Gives the heap's free pages back to the system after a burst of traffic. By itself glibc does so
 * only at the top of each arena, where one small block that is still in use keeps all below it. The
 * loop's thread only.
 */
#ifndef RD_BROKER_NET_HEAP_TRIM_H
#define RD_BROKER_NET_HEAP_TRIM_H

#include <stddef.h>

/* Starts zeroed. */
struct rd_heap_trim {
    size_t baseline; /* resident bytes after the last trim, less those that were in flight */
};

/* Call it about once a second, with the bytes of the requests and replies that are in flight. */
void rd_heap_trim(struct rd_heap_trim *heap, size_t in_flight);

#endif
