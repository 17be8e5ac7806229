/* `ringd --backup` and `--restore`, which run in place of the daemon. Each logs its outcome. */
#ifndef RD_BROKER_MANAGE_BACKUP_H
#define RD_BROKER_MANAGE_BACKUP_H

#include "daemon/broker/config/config.h"

/* For the state directory that a daemon with this configuration would have. */
bool rd_run_backup(const struct rd_config *config, const char *backup);
bool rd_run_restore(const struct rd_config *config, const char *backup);

#endif
