/* Names the field that an error is about. */
#include "proto/base/field_path.h"

#include <inttypes.h>

int rd_field_locate(const struct rd_field_path *path, struct rd_error *err)
{
    if (!path)
        return err->status;
    rd_error_prefix(err, "': ");
    for (; path; path = path->parent) {
        if (path->name)
            rd_error_prefix(err, "%s%s", path->parent ? "." : "", path->name);
        else
            rd_error_prefix(err, "[%" PRIu32 "]", path->index);
    }
    return rd_error_prefix(err, "field '");
}
