/*
 * .npy files, read as a growable array of a few columns, and as keys with their values. One that is
 * accepted gives every row. The input is tried as a .safetensors file too.
 */
#include "proto/npy/npy.h"
#include "proto/npy/records.h"
#include "proto/npy/safetensors.h"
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

static void read_as_keys(const char *path)
{
    struct rd_type_pool pool = {0};
    struct rd_error err;
    const struct rd_type *record =
        rd_keyed_record(&pool, rd_builtin_type("i16"), &(uint64_t){2}, 1, &err);
    uint64_t rows;
    struct rd_records *file = rd_records_open(path, record, &(uint64_t){64}, 1, &rows, &err);
    char all[64 * 12];

    if (!file || rd_records_check_keys(file, &err))
        require_explained(&err);
    else
        REQUIRE(rows <= 64 && rd_records_read(file, all, rows * record->size, &err) == RINGD_OK);
    rd_records_close(file);
    rd_type_pool_free(&pool);
}

static void find_tensor(const char *file, size_t size)
{
    struct rd_array_path path = {.name = "weight1"};
    struct rd_npy_header header;
    char unused[NAME_MAX + 1];
    struct rd_error err;
    int fd;

    snprintf(path.file, sizeof path.file, "%s", file);
    rd_safetensors_find_unused(file, (const char *[]){path.name}, 1, unused);
    if ((fd = rd_safetensors_open(&path, &header, &err)) < 0) {
        require_explained(&err);
        return;
    }
    REQUIRE(header.data_at <= header.file_bytes && header.file_bytes <= size);
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = as_file(data, size);

    read_as(path, "f16", 2);
    read_as(path, "f64", 8);
    read_as(path, "u8", 1);
    read_as(path, "i64", 8);
    read_as_keys(path);
    find_tensor(path, size);
    return 0;
}
