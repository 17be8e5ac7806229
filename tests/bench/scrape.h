/* Scrapes the daemon, as Prometheus would. */
#ifndef BENCH_SCRAPE_H
#define BENCH_SCRAPE_H

#include "tests/bench/daemon.h"

/* Fetches /metrics at once and then every second, for `run_ms`. */
int bench_scrape(const struct bench_daemon *daemon, unsigned run_ms, struct rd_error *err);

#endif
