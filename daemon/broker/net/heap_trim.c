/*
 * Gives the heap's free pages back to the system after a burst of traffic. The loop's thread only.
 */
#include "daemon/broker/net/heap_trim.h"

#include <malloc.h>
#include <uv.h>

#define MIN_GROWTH_BYTES (8u << 20)

static size_t resident_bytes(void)
{
    size_t bytes = 0;

    uv_resident_set_memory(&bytes);
    return bytes;
}

/* While traffic explains a quarter of the growth, the pages would only be faulted in again. */
void rd_heap_trim(struct rd_heap_trim *heap, size_t in_flight)
{
    size_t resident = resident_bytes();

    if (resident < heap->baseline)
        heap->baseline = resident;
    if (resident - heap->baseline < MIN_GROWTH_BYTES + 4 * in_flight)
        return;
    malloc_trim(0);
    resident = resident_bytes();
    heap->baseline = resident > in_flight ? resident - in_flight : 0;
}
