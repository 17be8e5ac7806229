/* What the daemon is asked to do: its flags over its YAML file. Read-only once loaded. */
#ifndef RD_CONFIG_H
#define RD_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/broker/events/events_config.h"
#include "daemon/broker/guard/certificate.h"
#include "daemon/broker/monitor/http_settings.h"
#include "daemon/broker/runtime.h"
#include "daemon/broker/supervision/quarantine.h"
#include "proto/base/error.h"
#include "proto/wire/topic.h"

#define RD_MAX_LISTENERS 16

enum rd_backend {
    RD_BACKEND_AUTO,
    RD_BACKEND_CUDA,
    RD_BACKEND_CPU,
};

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
    X(topics, 32, 4096, 1, RD_MOST_TOPICS)                         \
    X(lanes, 32, 1024, 0, 1 << 20)                                 \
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

/* The command line. NULL is a flag that was not given. */
struct rd_flags {
    const char *config;
    const char *backend;
    const char *runtime_dir;
    const char *socket_group;
    const char *state_dir;
    const char *listen[RD_MAX_LISTENERS];
    unsigned listen_count;
    const char *events[RD_MAX_LISTENERS];
    unsigned events_count;
    bool insecure;
};

struct rd_strings {
    size_t count;
    char **item;
};

struct rd_config {
    enum rd_backend backend;
    struct rd_strings listen;  /* checked addresses, beside the runtime directory's sockets */
    struct rd_strings kernels; /* manifests */
    char *runtime_dir;         /* NULL leaves it to proto/base/paths.h */
    char *cache_dir;           /* the same */
    char *state_dir;           /* NULL leaves it to statedir.h */
    uint32_t snapshot_ms;      /* the interval; 0 for none */
    struct rd_socket_group socket_group;
    struct rd_limits limits;
    struct rd_http_settings metrics;
    struct rd_credentials *tls; /* NULL: no section */
    struct rd_policy *access;   /* NULL: no rules */
    struct rd_quarantine_rules quarantine;
    struct rd_events_config events;
    struct rd_nats_config *nats; /* NULL: no section */
};

/* `config` is to be freed even after a failure. */
int rd_config_load(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err);
void rd_config_free(struct rd_config *config);

#endif
