/* Reading the configuration again while the daemon serves. The loop's thread only. */
#ifndef RD_RELOAD_H
#define RD_RELOAD_H

#include "daemon/broker/asker.h"
#include "daemon/broker/config.h"

/* Both must outlive the loop. Each reload renews the limits in `config`, and nothing else there. */
void rd_reload_open(const struct rd_flags *flags, struct rd_config *config);

/* Reloads wait for the first of these, and fail after the second. */
void rd_reload_start(void);
void rd_reload_stop(void);

/* Once nothing uses the settings any more. */
void rd_reload_close(void);

/* Hands every feature its settings that can change: at the start, and after each good reload. */
int rd_apply_settings(const struct rd_config *config, struct rd_error *err);

/* Logs how it went. Answers {"needs_restart": [keys]}. */
void rd_reload(struct rd_asker *asker);

/* That of the last good reload, or else of the start. */
const struct rd_config *rd_config_in_force(void);

/* Whether the configuration lists this manifest, or built-in. */
bool rd_is_configured(const char *manifest);

#endif
