/* A daemon with a `metrics:` listener, and what that answers. */
#ifndef RD_TEST_HTTP_H
#define RD_TEST_HTTP_H

#include "tests/system/harness.h"

#define METRICS_CONFIG "metrics: {listen: 'http://127.0.0.1:0'}\n"

struct page {
    int status; /* 0 if nobody answered */
    const char *body;
};

/* Starts the test's daemon with one kernel, and `more` of configuration. */
void daemon_start_monitored(const char *kernel, const char *more);

/* A connection to the listener that the daemon's log names last, or -1. */
int http_connect(void);

/* From that listener. */
struct page http_get(const char *path);

const char *scrape(void);

/* The value of a series such as ringd_lanes{kernel='echo'}, in which ' stands for "; or -1. */
double value_in(const char *metrics, const char *series);

/* The device counts a request only after replying to it. */
#define AWAIT_METRIC(series, expected)                                                          \
    do {                                                                                        \
        double got_;                                                                            \
        EVENTUALLY((got_ = value_in(scrape(), series)) == (expected), "%s stays at %g", series, \
                   got_);                                                                       \
    } while (0)

#endif
