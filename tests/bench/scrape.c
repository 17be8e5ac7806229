/* Scrapes the daemon over a plain socket, so that the benchmark's own process starts no threads. */
#include "tests/bench/scrape.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define PERIOD_MS 1000

static int fetch(uint16_t port, struct rd_error *err)
{
    const struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    const struct timeval patience = {.tv_sec = 5};
    int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    static char page[1 << 16];
    ssize_t len = -1;

    if (connection < 0)
        return rd_fail_errno(err, "socket");
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (connect(connection, (const struct sockaddr *)&to, sizeof to) == 0 &&
        dprintf(connection, "GET /metrics HTTP/1.0\r\n\r\n") > 0)
        len = recv(connection, page, sizeof page - 1, MSG_WAITALL);
    if (len < 0)
        rd_fail_errno(err, "cannot scrape port %u", port);
    close(connection);
    if (len < 0)
        return err->status;
    page[len] = '\0';
    if (!strstr(page, "\nringd_ready 1\n"))
        return rd_fail(err, RINGD_E_UNAVAILABLE, "a scrape got: %.100s", page);
    return RINGD_OK;
}

int bench_scrape(const struct bench_daemon *daemon, unsigned run_ms, struct rd_error *err)
{
    const char *colon = strrchr(daemon->metrics, ':');

    if (!colon)
        return rd_fail(err, RINGD_E_INVALID, "the daemon has no metrics listener");
    for (unsigned ms = 0; ms < run_ms && !bench_interrupted(); ms += PERIOD_MS) {
        if (ms)
            bench_sleep(PERIOD_MS * RD_MS);
        if (fetch((uint16_t)strtoul(colon + 1, NULL, 10), err))
            return err->status;
    }
    return RINGD_OK;
}
