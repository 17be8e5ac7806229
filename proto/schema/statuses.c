/* What a kernel's manifest says that its handlers' own statuses mean. */
#include "proto/schema/statuses.h"

int rd_statuses_explain(const struct rd_statuses *statuses, int status, struct rd_error *err)
{
    if (status <= 0)
        return rd_fail(err, status, "%s", rd_status_text(status));
    for (unsigned i = 0; i < statuses->count; i++)
        if (statuses->each[i].status == status)
            return rd_fail(err, status, "%s (status %d)", statuses->each[i].text, status);
    return rd_fail(err, status, "the handler returned %d", status);
}
