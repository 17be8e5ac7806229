/* The manifest's text for each of its handlers' own statuses. A lane carries only the numbers. */
#ifndef RD_STATUSES_H
#define RD_STATUSES_H

#include <stdint.h>

#include "proto/base/error.h"

#define RD_MAX_STATUSES 32
#define RD_STATUS_TEXT_MAX 123

struct rd_status_meaning {
    int32_t status;
    char text[RD_STATUS_TEXT_MAX + 1];
};

struct rd_statuses {
    unsigned count;
    struct rd_status_meaning each[RD_MAX_STATUSES];
};

/* Fails with `status`, in the manifest's words if it has any, else in ringd's. */
int rd_statuses_explain(const struct rd_statuses *statuses, int status, struct rd_error *err);

#endif
