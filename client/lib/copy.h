/* Copying a request that a GPU is about to read across PCIe. */
#ifndef RD_COPY_H
#define RD_COPY_H

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "proto/wire/lane.h"

/*
 * Fetching many lines out of a core's cache costs a device more than memory does. But a smaller
 * request is read again, to make its preview.
 */
#define RD_UNCACHED_BYTES (RD_PREVIEW_BYTES + 1)

/* `to` is aligned to 16, and does not overlap `from`. */
static inline void rd_copy_past_cache(void *to, const void *from, size_t len)
{
    size_t at = 0;

#ifdef __SSE2__
    for (; at < len / 64 * 64; at += 16)
        _mm_stream_si128((__m128i *)((char *)to + at),
                         _mm_loadu_si128((const __m128i *)((const char *)from + at)));
    _mm_sfence(); /* or the release in put_cell() would not cover them */
#endif
    memcpy((char *)to + at, (const char *)from + at, len - at);
}

#endif
