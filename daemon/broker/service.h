/*
 * What the daemon tells systemd: where it is in its life, and that its loop still turns. Without
 * $NOTIFY_SOCKET nothing is sent. The loop's thread only.
 */
#ifndef RD_SERVICE_H
#define RD_SERVICE_H

void rd_service_open(void);
void rd_service_close(void);

/* Every configured kernel answers; or a reload is over, and `refusal` says why if it failed. */
void rd_service_ready(const char *refusal);

void rd_service_reloading(void);
void rd_service_stopping(void);

/* Why the daemon is about to exit, for `systemctl status`. */
void rd_service_failed(const char *why);

#endif
