/* The configuration's `metrics:` section. */
#include "daemon/broker/monitor/http_settings.h"

#include <stdio.h>
#include <string.h>

#include "daemon/broker/guard/address.h"
#include "daemon/yaml/yaml.h"

#define SCHEME "http://"

struct section {
    const char *listen;
    bool insecure;
};

static const struct rd_key keys[] = {
    {"listen", RD_KEY_STRING, offsetof(struct section, listen), .required = true},
    {"insecure", RD_KEY_BOOL, offsetof(struct section, insecure), .required = false},
    {0},
};

/* The rules for a host and a port are those of a call listener. */
static bool is_allowed(const char *url, bool off_loopback)
{
    char as_tcp[sizeof(struct rd_http_settings)];
    struct rd_error ignored;

    if (strncmp(url, SCHEME, strlen(SCHEME)) != 0 || strlen(url) >= sizeof as_tcp)
        return false;
    snprintf(as_tcp, sizeof as_tcp, "tcp://%s", url + strlen(SCHEME));
    return rd_address_check(as_tcp, off_loopback, &ignored) == 0;
}

int rd_http_read_settings(struct rd_http_settings *settings, const struct rd_yaml *section,
                          struct rd_error *err)
{
    const struct rd_yaml *place = rd_yaml_get(section, "listen");
    struct section given = {0};

    *settings->url = '\0';
    if (!section)
        return 0;
    if (rd_yaml_read(section, keys, &given, err))
        return err->status;
    if (!is_allowed(given.listen, true))
        return rd_yaml_fail(place, err,
                            "expected " SCHEME "HOST:PORT, with a host that resolves and a port "
                            "from 0 to 65535");
    if (!given.insecure && !is_allowed(given.listen, false))
        return rd_yaml_fail(place, err,
                            "off loopback, anyone on the network can read the metrics; listen on "
                            "127.0.0.1, or allow it with `insecure: true` under `metrics`");
    snprintf(settings->url, sizeof settings->url, "%s", given.listen);
    return 0;
}
