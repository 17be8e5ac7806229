/* What the daemon is asked to do: its flags over its YAML file. Read-only once loaded. */
#ifndef RD_BROKER_CONFIG_CONFIG_H
#define RD_BROKER_CONFIG_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/broker/auth/acl_rules.h"
#include "daemon/broker/auth/certificate.h"
#include "daemon/broker/base/runtime_dir.h"
#include "daemon/broker/base/settings.h"
#include "daemon/broker/config/nats_config.h"
#include "proto/base/error.h"

#define RD_MAX_LISTENERS 16

enum rd_backend {
    RD_BACKEND_AUTO,
    RD_BACKEND_CUDA,
    RD_BACKEND_CPU,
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

struct rd_events_listener {
    const char *url;
    struct rd_buffer topics; /* the prefixes that it exports, each with its NUL */
};

struct rd_events_config {
    struct rd_events_listener *listener; /* checked, and beside public/events.sock */
    size_t listener_count;
    struct rd_buffer local_topics; /* what that exports; may be nothing */
};

struct rd_metrics_config {
    const char *url; /* empty for no listener */
    bool insecure;
};

struct rd_config {
    struct rd_yaml *tree; /* the file, which also holds the memory of most that follows */
    bool insecure;
    enum rd_backend backend;
    /* The next two are lists, as in base/string_list.h. */
    struct rd_buffer listen;  /* checked addresses, beside the runtime directory's sockets */
    struct rd_buffer kernels; /* manifests */
    const char *runtime_dir;  /* NULL leaves it to proto/base/paths.h */
    const char *cache_dir;    /* the same */
    const char *state_dir;    /* NULL leaves it to base/state_dir.h */
    uint32_t snapshot_ms;     /* the interval; 0 for none */
    struct rd_socket_group socket_group;
    struct rd_limits limits;
    struct rd_metrics_config metrics;
    struct rd_credentials *tls;  /* NULL: no section */
    struct rd_acl_rules *access; /* NULL: no rules */
    struct rd_quarantine_rules quarantine;
    struct rd_events_config events;
    struct rd_nats_config *nats; /* NULL: no section */
};

/* `config` is to be freed even after a failure. It borrows the strings of `flags`. */
int rd_config_load(struct rd_config *config, const struct rd_flags *flags, struct rd_error *err);
void rd_config_free(struct rd_config *config);

#endif
