/*
 * What the daemon tells systemd: where it is in its life, and that its loop still turns. Without
 * $NOTIFY_SOCKET nothing is sent. The loop's thread only.
 */
#ifndef RD_BROKER_ADMIN_SYSTEMD_H
#define RD_BROKER_ADMIN_SYSTEMD_H

#include "daemon/broker/manage/supervisor.h"

#define RD_SYSTEMD_STATUS_BYTES 640

struct rd_systemd {
    struct rd_supervisor *supervisor;

    uv_timer_t ticker; /* on the loop, so that a stuck loop misses the watchdog */
    uint64_t counted;  /* the engine's traffic at the last extension */
    bool watched, serving;
    char refusal_note[320], last_status[RD_SYSTEMD_STATUS_BYTES];
};

void rd_systemd_open(struct rd_systemd *systemd, struct rd_supervisor *supervisor);

/* Every configured kernel answers; or a reload is over, and `refusal` says why if it failed. */
void rd_systemd_ready(struct rd_systemd *systemd, const char *refusal);

void rd_systemd_reloading(struct rd_systemd *systemd);
void rd_systemd_stopping(struct rd_systemd *systemd);

/* Why the daemon is about to exit, for `systemctl status`. */
void rd_systemd_failed(struct rd_systemd *systemd, const char *why);

#endif
