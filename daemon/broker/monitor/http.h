/* The `metrics:` listener, for /metrics, /healthz and /readyz. For the loop's thread. */
#ifndef RD_HTTP_H
#define RD_HTTP_H

#include "proto/error.h"

struct rd_yaml;

struct rd_http_settings {
    char url[288]; /* empty for no listener */
};

/* Reads and checks the section, which may be NULL. Any thread, but it may wait for DNS. */
int rd_http_read_settings(struct rd_http_settings *settings, const struct rd_yaml *section,
                          struct rd_error *err);

/* Listens there from now on, and only there. After a failure it listens as it did. */
int rd_http_listen(const struct rd_http_settings *settings, struct rd_error *err);

/* With the port that it really has, or NULL if there is no listener. */
const char *rd_http_url(void);

/* Before NNG is shut down. Safe if it never listened. */
void rd_http_close(void);

#endif
