/* What a kernel's manifest says that its handlers' own statuses mean. */
#include "proto/statuses.h"

#include <stdio.h>

void rd_statuses_from_json(struct rd_statuses *statuses, json_object *description)
{
    json_object *list = rd_json_member(description, "statuses", json_type_array);
    size_t count = rd_json_length(list);

    statuses->count = count < RD_MAX_STATUSES ? (unsigned)count : RD_MAX_STATUSES;
    for (unsigned i = 0; i < statuses->count; i++) {
        json_object *item = json_object_array_get_idx(list, i);

        statuses->each[i].status = (int32_t)rd_json_i64(item, "status", 0);
        snprintf(statuses->each[i].text, sizeof statuses->each[i].text, "%s",
                 rd_json_string(item, "text", ""));
    }
}

int rd_statuses_explain(const struct rd_statuses *statuses, int status, struct rd_error *err)
{
    if (status <= 0)
        return rd_fail(err, status, "%s", rd_status_text(status));
    for (unsigned i = 0; i < statuses->count; i++)
        if (statuses->each[i].status == status)
            return rd_fail(err, status, "%s (status %d)", statuses->each[i].text, status);
    return rd_fail(err, status, "the handler returned %d", status);
}
