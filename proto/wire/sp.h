/*
 * The framing of NNG's protocols (SP) on a byte stream, for the few places that need more control
 * over a connection than an NNG socket gives. Each side sends a greeting, then messages: a head
 * with the length, and that many bytes.
 */
#ifndef RD_SP_H
#define RD_SP_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum rd_sp_role {
    RD_SP_PUB = 0x20,
    RD_SP_SUB = 0x21,
    RD_SP_REQ = 0x30,
    RD_SP_REP = 0x31,
};

#define RD_SP_GREETING_BYTES 8
#define RD_SP_GREETING(role)            \
    {                                   \
        0, 'S', 'P', 0, 0, (role), 0, 0 \
    }

/* A head on a Unix socket. TCP and TLS leave out its first byte. */
#define RD_SP_HEAD_BYTES 9

/*
 * A stock subscriber sends no message, and is sent every event. libringd's sends one, of at most
 * this size, with its prefixes and a NUL after each, and is spared the topics that it would
 * discard. If it comes in one write with the greeting, it is in force before the daemon greets.
 */
#define RD_SP_FILTER_BYTES 8192

static inline bool rd_sp_is_greeting(const void *bytes, enum rd_sp_role role)
{
    const uint8_t greeting[] = RD_SP_GREETING((uint8_t)role);

    return memcmp(bytes, greeting, sizeof greeting) == 0;
}

static inline void rd_sp_write_head(uint8_t *head, uint64_t len)
{
    len = htobe64(len);
    head[0] = 1;
    memcpy(head + 1, &len, sizeof len);
}

static inline uint64_t rd_sp_read_head(const uint8_t *head)
{
    uint64_t len;

    memcpy(&len, head + 1, sizeof len);
    return be64toh(len);
}

#endif
