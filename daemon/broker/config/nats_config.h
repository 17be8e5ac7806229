/* The `nats` section of the configuration. Read-only once loaded. */
#ifndef RD_BROKER_CONFIG_NATS_CONFIG_H
#define RD_BROKER_CONFIG_NATS_CONFIG_H

#include <limits.h>

#include "daemon/yaml/yaml.h"
#include "proto/base/buffer.h"
#include "proto/nats/nats.h"

/* All that a connection is made from, with no pointers, so that it can be copied and compared. */
struct rd_nats_login {
    struct rd_nats_address address; /* with this daemon's name */
    char credentials[PATH_MAX], ca[PATH_MAX], cert[PATH_MAX], key[PATH_MAX]; /* or empty */
    char server_name[256];
};

struct rd_nats_config {
    struct rd_nats_login login;

    /* Strings end to end, each with its NUL. */
    struct rd_buffer kernels, replicated;
    struct rd_buffer topics; /* prefixes */
};

/* Without a section, *config stays NULL. Free it before `tree`, even after a failure. */
int rd_nats_config_read(struct rd_nats_config **config, struct rd_yaml *tree, struct rd_error *err);
void rd_nats_config_free(struct rd_nats_config *config);

/* Borrows from `login`. */
struct rd_nats_files rd_nats_login_files(const struct rd_nats_login *login);

#endif
