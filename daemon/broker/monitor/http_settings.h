/* The configuration's `metrics:` section. */
#ifndef RD_HTTP_SETTINGS_H
#define RD_HTTP_SETTINGS_H

#include "proto/base/error.h"

struct rd_yaml;

struct rd_http_settings {
    char url[288]; /* empty for no listener */
};

/* Reads and checks the section, which may be NULL. Any thread, but it may wait for DNS. */
int rd_http_read_settings(struct rd_http_settings *settings, const struct rd_yaml *section,
                          struct rd_error *err);

#endif
