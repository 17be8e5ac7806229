/* Calling kernels/shelf.yaml, whose growable arrays the tests put and get. */
#ifndef RD_TEST_SHELF_H
#define RD_TEST_SHELF_H

#include "tests/system/harness.h"

/* Files are named relative to the test's directory from here on. */
static inline void start_shelf(void)
{
    daemon_start("shelf", "echo");
    ASSERT_EQ(chdir(temp_path("")), 0);
}

static inline json_object *shelf_row(int row)
{
    return ringctl("call", "shelf", text("[%d]", row));
}

/* Writes NAME-points.npy and NAME-ids.npy, in which row i is (first + i, -i) and first + i. */
static inline void write_rows(const char *name, uint64_t first, size_t rows)
{
    float *points = allocate(rows * 2 * sizeof *points);
    uint64_t *ids = allocate(rows * sizeof *ids);

    for (size_t i = 0; i < rows; i++) {
        points[2 * i] = (float)(ids[i] = first + i);
        points[2 * i + 1] = -(float)i;
    }
    write_npy(text("%s-points.npy", name), "<f4", text("%zu, 2", rows), points, rows * 8);
    write_npy(text("%s-ids.npy", name), "<u8", text("%zu,", rows), ids, rows * 8);
}

#define BOTH(name) "shelf", "points", name "-points.npy", "ids", name "-ids.npy"

#endif
