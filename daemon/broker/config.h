/* What the daemon is asked to do: its flags over its YAML file. Read-only once loaded. */
#ifndef RD_CONFIG_H
#define RD_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/broker/events_config.h"
#include "daemon/broker/http.h"
#include "daemon/broker/quarantine.h"
#include "proto/error.h"

#define RD_MAX_LISTENERS 16

enum rd_backend {
    RD_BACKEND_AUTO,
    RD_BACKEND_CUDA,
    RD_BACKEND_CPU,
};

/* X(key, default, least, most). docs/daemon.md says what each bounds. */
#define RD_LIMITS(X)                             \
    X(connections, 1024, 1, 1 << 20)             \
    X(lanes, 1024, 0, 1 << 20)                   \
    X(connection_messages, 256, 1, 1 << 16)      \
    X(connection_bytes, 8 << 20, 1, 1 << 30)     \
    X(message_bytes, 64 << 20, 1 << 10, 1 << 30) \
    X(batch_frames, 4096, 1, 1 << 20)            \
    X(batch_reply_bytes, 32 << 20, 1, 1 << 30)   \
    X(compile_ms, 120000, 1, 86400000)           \
    X(drain_ms, 1000, 0, 86400000)               \
    X(stall_ms, 30000, 1, 86400000)

struct rd_limits {
#define X(key, value, least, most) uint32_t key;
    RD_LIMITS(X)
#undef X
};

/* The command line. NULL is a flag that was not given. */
struct rd_flags {
    const char *config;
    const char *backend;
    const char *runtime_dir;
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
    char *runtime_dir;         /* NULL leaves it to proto/paths.h */
    char *cache_dir;           /* the same */
    char *state_dir;           /* NULL leaves it to statedir.h */
    uint32_t snapshot_ms;      /* the interval; 0 for none */
    struct rd_limits limits;
    struct rd_http_settings metrics;
    struct rd_quarantine_rules quarantine;
    struct rd_events_config events;
};

/* `config` is to be freed even after a failure. */
int rd_config_load(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err);
void rd_config_free(struct rd_config *config);

#endif
