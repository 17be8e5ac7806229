/* The addresses in the configuration: `listen`, `events` and `metrics`. The loop's thread only. */
#ifndef RD_BROKER_CONFIG_LISTENERS_H
#define RD_BROKER_CONFIG_LISTENERS_H

#include "daemon/broker/config/config.h"

/* From the flags over `config->tree`, once `insecure` and `tls` have been read. */
int rd_config_read_listeners(struct rd_config *config, const struct rd_flags *flags,
                             struct rd_error *err);

#endif
