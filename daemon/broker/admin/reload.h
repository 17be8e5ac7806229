/* Reading the configuration again while the daemon serves. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_RELOAD_H
#define RD_BROKER_ADMIN_RELOAD_H

#include "daemon/broker/admin/systemd.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/config/config.h"
#include "daemon/broker/manage/load.h"

enum rd_reload_step {
    RD_RELOAD_TRYING,
    RD_RELOAD_LOADING,
    RD_RELOAD_PRUNING,
    RD_RELOAD_REFILLING,
    RD_RELOAD_LOADING_STORED,
};

struct rd_reloader {
    struct rd_loader *loader;
    struct rd_systemd *systemd;

    const struct rd_flags *given;
    const struct rd_config *first; /* what the daemon started with */
    struct rd_config *applied;     /* by the last good reload, or NULL */
    /* Each reads the file anew. The first is under way if there is a `next`. */
    STAILQ_HEAD(, rd_reload_request) requests;
    struct rd_config *next;
    enum rd_reload_step step;
    bool started, stopped;
    struct rd_completion stepper;
    uint64_t good, failed; /* reloads so far */
    bool last_failed;

    /* The owner sets this, `given` and `first`. It puts in force the settings that can change. */
    int (*apply)(struct rd_reloader *reloader, const struct rd_config *config,
                 struct rd_error *err);
};

void rd_reload_init(struct rd_reloader *reloader, struct rd_loader *loader,
                    struct rd_systemd *systemd);

/* Reloads wait for the first of these, and fail after the second. */
void rd_reload_start(struct rd_reloader *reloader);
void rd_reload_stop(struct rd_reloader *reloader);

/* Once nothing uses the settings any more. */
void rd_reload_close(struct rd_reloader *reloader);

/* Logs how it went. Completes with {"needs_restart": [keys]}. `completion` may be NULL. */
void rd_reload(struct rd_reloader *reloader, struct rd_completion *completion);

/* That of the last good reload, or else of the start. */
const struct rd_config *rd_config_in_force(struct rd_reloader *reloader);

#endif
