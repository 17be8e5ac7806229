/* Asks the daemon's `metrics:` listener, over a plain socket. */
#include "tests/system/harness/http.h"

#include <netinet/in.h>
#include <sys/socket.h>

#define ANNOUNCEMENT "metrics on http://127.0.0.1:"
#define PAGE_BYTES (64 << 10)

void daemon_start_monitored(const char *kernel, const char *more)
{
    daemon_start_configured(text(METRICS_CONFIG "kernels: ['%s']\n%s\n", manifest(kernel), more));
}

static uint16_t announced_port(void)
{
    const char *last = NULL;

    for (const char *at = daemon_log(); (at = strstr(at, ANNOUNCEMENT));)
        last = at += strlen(ANNOUNCEMENT);
    return last ? (uint16_t)strtoul(last, NULL, 10) : 0;
}

int http_connect(void)
{
    struct sockaddr_in to = {AF_INET, htons(announced_port()), {htonl(INADDR_LOOPBACK)}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (to.sin_port && connect(connection, (struct sockaddr *)&to, sizeof to) == 0)
        return connection;
    close(connection);
    return -1;
}

struct page http_get(const char *path)
{
    int connection = http_connect();
    static char response[PAGE_BYTES];
    const char *body;
    size_t len = 0;
    ssize_t more;

    if (connection >= 0) {
        dprintf(connection, "GET %s HTTP/1.1\r\nHost: ringd\r\nConnection: close\r\n\r\n", path);
        while ((more = read(connection, response + len, sizeof response - 1 - len)) > 0)
            len += (size_t)more;
        close(connection);
    }
    response[len] = '\0';
    if (!(body = strstr(response, "\r\n\r\n")))
        return (struct page){0, ""};
    return (struct page){(int)strtol(strchr(response, ' '), NULL, 10), text("%s", body + 4)};
}

const char *scrape(void)
{
    struct page page = http_get("/metrics");

    cr_assert(page.status == 200, "/metrics answered %d: %s", page.status, page.body);
    return page.body;
}

double value_in(const char *metrics, const char *series)
{
    char *line = text("\n%s ", series);
    const char *found;

    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    found = strstr(metrics, line);
    return found ? strtod(found + strlen(line), NULL) : -1;
}
