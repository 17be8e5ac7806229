/*
 * The Open Inference Protocol's answers but for `infer`, as JSON. The keys are the names of the
 * gRPC messages' fields too. The loop's thread only.
 */
#ifndef RD_BROKER_NET_API_REPORTS_H
#define RD_BROKER_NET_API_REPORTS_H

#include "daemon/broker/admin/admin.h"

enum rd_report_kind {
    RD_REPORT_LIVE, /* these three have one boolean member */
    RD_REPORT_READY,
    RD_REPORT_MODEL_READY,
    RD_REPORT_SERVER,
    RD_REPORT_MODEL,
    RD_REPORT_CONFIG,     /* under "config" */
    RD_REPORT_STATISTICS, /* as of the last sample */
    RD_REPORT_INDEX,      /* under "models" */
};

struct rd_report_query {
    enum rd_report_kind kind;
    const char *model, *version; /* either may be empty */
    bool only_ready;             /* for the index */
};

static inline bool rd_report_is_probe(enum rd_report_kind kind)
{
    return kind <= RD_REPORT_MODEL_READY;
}

/* An object that shares nothing, so that any one thread may use it and put it; or NULL. */
json_object *rd_report(struct rd_admin *admin, const struct rd_identity *who,
                       const struct rd_report_query *query, struct rd_error *err);

#endif
