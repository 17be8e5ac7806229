/* The settings that lower layers are given. config/config.c reads them. Any thread. */
#ifndef RD_BROKER_BASE_SETTINGS_H
#define RD_BROKER_BASE_SETTINGS_H

#include "daemon/yaml/yaml.h"
#include "proto/schema/types.h"
#include "proto/wire/topic.h"

#define RD_MIB(count) ((int64_t)(count) << 20)

/*
 * X(key, bits, default, least, most). docs/limits.md says what each bounds. A user's limit of 0
 * stands for three quarters of the total.
 */
#define RD_LIMITS(X)                                               \
    X(connections, 32, 1024, 1, 1 << 20)                           \
    X(user_connections, 32, 0, 1, 1 << 20)                         \
    X(handshakes, 32, 512, 1, 1 << 16)                             \
    X(handshake_ms, 32, 10000, 1, 10000)                           \
    X(subscribers, 32, 256, 0, 1 << 16)                            \
    X(user_subscribers, 32, 0, 1, 1 << 16)                         \
    X(event_bytes, 32, RD_MIB(32), RD_MIB(1), 1 << 30)             \
    X(topics, 32, 4096, 1, RD_MAX_TOPICS)                          \
    X(lanes, 32, 8192, 0, 1 << 20)                                 \
    X(user_lanes, 32, 0, 1, 1 << 20)                               \
    X(pinned_bytes, 64, RD_MIB(8192), 0, RD_MIB(1 << 24))          \
    X(user_pinned_bytes, 64, 0, 1, RD_MIB(1 << 24))                \
    X(request_bytes, 64, RD_MIB(256), 1, RD_MIB(1 << 24))          \
    X(user_request_bytes, 64, 0, 1, RD_MIB(1 << 24))               \
    X(reply_bytes, 64, RD_MIB(512), 1, RD_MIB(1 << 24))            \
    X(user_reply_bytes, 64, 0, 1, RD_MIB(1 << 24))                 \
    X(connection_messages, 32, 256, 1, 1 << 16)                    \
    X(connection_bytes, 32, RD_MIB(8), 1, 1 << 30)                 \
    X(message_bytes, 32, RD_MIB(64), 1 << 10, 1 << 30)             \
    X(message_ms, 32, 30000, 1, 86400000)                          \
    X(batch_frames, 32, 4096, 1, 1 << 20)                          \
    X(batch_reply_bytes, 32, RD_MIB(32), 1, 1 << 30)               \
    X(nesting, 32, RD_MAX_NESTING, 1, RD_MAX_NESTING)              \
    X(resend_entries, 32, 65536, 0, 1 << 24)                       \
    X(resend_bytes, 64, RD_MIB(32), 0, RD_MIB(1 << 24))            \
    X(resend_ms, 32, 300000, 1, 86400000)                          \
    X(manifest_bytes, 32, RD_YAML_MAX_BYTES, 1, RD_YAML_MAX_BYTES) \
    X(compile_ms, 32, 120000, 1, 86400000)                         \
    X(compile_bytes, 64, RD_MIB(4096), 1, RD_MIB(1 << 24))         \
    X(drain_ms, 32, 1000, 0, 86400000)                             \
    X(stall_ms, 32, 30000, 1, 86400000)

struct rd_limits {
#define X(key, bits, value, least, most) uint##bits##_t key;
    RD_LIMITS(X)
#undef X
};

/* The configuration's `quarantine`. docs/faults.md says what each means. */
struct rd_quarantine_rules {
    uint32_t caller_faults, kernel_faults; /* 0: never */
    uint32_t forget_ms;
    uint32_t probation_ms;
};

#endif
