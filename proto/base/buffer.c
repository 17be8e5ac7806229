/* A growable byte buffer. */
#include "proto/base/buffer.h"

#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_SIZE 512

/* Out of line, so that a write that fits saves no registers for it. */
__attribute__((noinline, cold)) static bool grow(struct rd_buffer *buffer, size_t more)
{
    size_t size = buffer->size ? buffer->size : FIRST_SIZE;
    uint8_t *data;

    if (more > SIZE_MAX / 2 - buffer->len)
        return false;
    while (size < buffer->len + more)
        size *= 2;
    data = realloc(buffer->data, size);
    if (!data)
        return false;
    buffer->data = data;
    buffer->size = size;
    return true;
}

inline void *rd_buffer_extend(struct rd_buffer *buffer, size_t len)
{
    bool fits = buffer->data && len <= buffer->size - buffer->len;

    if (buffer->failed || (!fits && !grow(buffer, len))) {
        buffer->failed = true;
        return NULL;
    }
    buffer->len += len;
    return buffer->data + buffer->len - len;
}

void rd_buffer_append(struct rd_buffer *buffer, const void *data, size_t len)
{
    void *room = len ? rd_buffer_extend(buffer, len) : NULL;

    if (room)
        memcpy(room, data, len);
}

static int write_packed(void *buffer, const char *data, size_t len)
{
    rd_buffer_append(buffer, data, len);
    return 0;
}

msgpack_packer rd_buffer_packer(struct rd_buffer *buffer)
{
    return (msgpack_packer){.data = buffer, .callback = write_packed};
}

int rd_buffer_check(const struct rd_buffer *buffer, struct rd_error *err)
{
    return buffer->failed ? rd_fail(err, RINGD_E_SYSTEM, "out of memory") : RINGD_OK;
}

void rd_buffer_clear(struct rd_buffer *buffer)
{
    buffer->len = 0;
    buffer->failed = false;
}

void rd_buffer_free(struct rd_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct rd_buffer){0};
}
