/* Checks an array's shape against a flat field, so that a transposed matrix is not misread. */
#include "proto/schema/shape.h"

#include <inttypes.h>

const char *rd_shape_text(char text[RD_SHAPE_TEXT], const ssize_t *shape, int rank)
{
    int used = snprintf(text, RD_SHAPE_TEXT, "(");

    for (int axis = 0; axis < rank && used < RD_SHAPE_TEXT - 32; axis++)
        used += snprintf(text + used, 32, "%s%zd", axis ? ", " : "", shape[axis]);
    snprintf(text + used, (size_t)(RD_SHAPE_TEXT - used), rank == 1 ? ",)" : ")");
    return text;
}

int rd_shape_check(const struct rd_type *flat, uint32_t row_length, const ssize_t *shape, int rank,
                   struct rd_error *err)
{
    uint64_t row = row_length ? row_length : flat->count, items = 1, wanted_items;
    char given[RD_SHAPE_TEXT], rows[24] = "n";
    bool has_row = false;

    if (rank < 2 || !row)
        return RINGD_OK;
    for (int axis = 0; axis < rank; axis++) {
        items *= (uint64_t)shape[axis];
        has_row |= (uint64_t)shape[axis] == row;
    }
    wanted_items = rd_type_is_span(flat) ? items : flat->count;
    if (items == wanted_items && (items == row ? has_row : (uint64_t)shape[rank - 1] == row))
        return RINGD_OK;

    rd_shape_text(given, shape, rank);
    if (!row_length)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "its shape is %s, but (%" PRIu64 ",) is wanted",
                       given, row);
    if (wanted_items % row == 0)
        snprintf(rows, sizeof rows, "%" PRIu64, wanted_items / row);
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "its shape is %s, but (%s, %" PRIu64 ") is wanted",
                   given, rows, row);
}
