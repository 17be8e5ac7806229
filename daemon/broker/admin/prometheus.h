/*
 * Prometheus's text format: a family is begun, and then each of its series is put. The loop's
 * thread only.
 */
#ifndef RD_BROKER_ADMIN_PROMETHEUS_H
#define RD_BROKER_ADMIN_PROMETHEUS_H

#include <stdio.h>

#include "daemon/broker/registry/counters.h"
#include "proto/base/clock.h"

struct rd_page {
    FILE *out;
    const char *name; /* of the family being written */
};

/* `type` is "gauge", "counter" or "histogram". */
void rd_page_begin(struct rd_page *page, const char *type, const char *name, const char *help);

/* `labels` are names and values in turn, and end with NULL. */
void rd_page_put(struct rd_page *page, const char *suffix, const char *const *labels, double value);

#define RD_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define RD_PUT_BY(page, value, ...) rd_page_put(page, "", RD_LABELS(__VA_ARGS__), (double)(value))
#define RD_PUT(page, value) RD_PUT_BY(page, value, NULL)

/* The series of a histogram. A NULL `kernel` leaves that label out. */
void rd_page_put_times(struct rd_page *page, const struct rd_histogram *times, const char *kernel);

static inline double rd_seconds(uint64_t ns)
{
    return (double)ns / (double)RD_SECOND;
}

#endif
