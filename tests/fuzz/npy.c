/* .npy files, read as a growable array of a few columns. One that is accepted gives every row. */
#include "proto/npy/npy.h"
#include "tests/fuzz/fuzz.h"

static void read_as(const char *path, const char *scalar, size_t scalar_bytes)
{
    static const uint64_t shape[] = {64, 3};
    uint64_t rows, total = 0, chunk[5];
    struct rd_error err;
    struct rd_npy *file = rd_npy_open(path, scalar, shape, 2, &rows, &err);
    ssize_t len = -1;

    while (file && (len = rd_npy_read(file, chunk, sizeof chunk, &err)) > 0)
        total += (uint64_t)len;
    if (len < 0)
        require_explained(&err);
    else
        REQUIRE(rows <= shape[0] && total == rows * shape[1] * scalar_bytes);
    rd_npy_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = as_file(data, size);

    read_as(path, "f16", 2);
    read_as(path, "f64", 8);
    read_as(path, "u8", 1);
    read_as(path, "i64", 8);
    return 0;
}
