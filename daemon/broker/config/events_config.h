/* The `events` section of the configuration, and --events. Read-only once loaded. */
#ifndef RD_BROKER_CONFIG_EVENTS_CONFIG_H
#define RD_BROKER_CONFIG_EVENTS_CONFIG_H

#include "daemon/yaml/yaml.h"
#include "proto/base/buffer.h"

/* An events listener. */
struct rd_events_listener {
    char *url;
    struct rd_buffer topics; /* the prefixes that it exports, each with its NUL */
};

struct rd_events_config {
    struct rd_events_listener *listener; /* checked, and beside public/events.sock */
    size_t listener_count;
    struct rd_buffer local_topics; /* what that exports; may be nothing */
};

struct rd_flags;

/* `section` may be NULL. `config` is to be freed even after a failure. */
int rd_events_config_read(struct rd_events_config *config, const struct rd_yaml *section,
                          const struct rd_flags *flags, bool insecure, struct rd_error *err);
void rd_events_config_free(struct rd_events_config *config);

#endif
