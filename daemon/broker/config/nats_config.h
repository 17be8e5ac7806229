/* The `nats` section of the configuration. Read-only once loaded, and shared by counting. */
#ifndef RD_BROKER_CONFIG_NATS_CONFIG_H
#define RD_BROKER_CONFIG_NATS_CONFIG_H

#include <stdatomic.h>
#include <string.h>

#include "daemon/yaml/yaml.h"
#include "proto/base/buffer.h"
#include "proto/nats/nats.h"

struct rd_nats_config {
    atomic_uint refs;
    struct rd_nats_address address; /* with this daemon's name */
    struct rd_nats_files files;

    /* Strings end to end, each with its NUL. */
    struct rd_buffer kernels, replicated;
    struct rd_buffer topics; /* prefixes */
};

/* Without a section, *config is NULL. It is to be dropped even after a failure. */
int rd_nats_config_read(struct rd_nats_config **config, const struct rd_yaml *section,
                        struct rd_error *err);

/* Each takes NULL too. */
struct rd_nats_config *rd_nats_config_ref(struct rd_nats_config *config);
void rd_nats_config_unref(struct rd_nats_config *config);

/* Whether a connection made for one will do for the other. */
bool rd_nats_config_same_login(const struct rd_nats_config *a, const struct rd_nats_config *b);

#endif
