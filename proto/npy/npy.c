/*
 * Streams the values of a .npy file. They are staged a tile at a time, put in C order and in our
 * byte order there, and converted on their way out.
 */
#include "proto/npy/npy.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/base/msgpack_reader.h"
#include "proto/npy/header.h"
#include "proto/npy/safetensors.h"
#include "proto/schema/convert.h"
#include "proto/schema/scalar.h"

#define TILE_BYTES (8u << 20)
#define BUFFER_BYTES (64u << 10)
#define NEAR_BYTES 4096 /* reading across a gap this small is cheaper than another system call */

#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

struct rd_npy {
    int fd;
    struct rd_npy_header file;
    const struct rd_type *wanted;
    uint64_t count; /* of all the values */
    uint64_t next;  /* the next one to give, counting in C order like the two below */
    uint64_t tile_start, tile_end;
    uint8_t *tile;
    double row_min, row_max;           /* see rd_npy_limit_rows() */
    double row_largest;                /* so far, in the row that `next` is in */
    uint64_t buffer_start, buffer_end; /* counting in the file's order */
    uint8_t buffer[BUFFER_BYTES];
    char path[];
};

/* The index along each axis of the value that is number `flat` in C order. */
static void unravel(const struct rd_npy_header *file, uint64_t flat, uint64_t *index)
{
    for (unsigned axis = file->rank; axis-- > 0; flat /= file->shape[axis])
        index[axis] = flat % file->shape[axis];
}

static int open_file(struct rd_npy *npy, const uint64_t *shape, unsigned rank, bool growable,
                     struct rd_error *err)
{
    struct rd_array_path path = rd_array_path(npy->path);

    npy->fd = *path.name ? rd_safetensors_open(&path, &npy->file, err)
                         : rd_npy_open_file(npy->path, &npy->file, err);
    if (npy->fd < 0)
        return err->status;
    if (!npy->file.scalar)
        return REFUSE(err, "it holds records; save each field as a plain array");
    if (rd_npy_check_shape(&npy->file, shape, rank, growable, err) ||
        rd_npy_check_size(&npy->file, npy->file.is_bfloat16 ? 2 : npy->file.scalar->size,
                          &npy->count, err))
        return err->status;
    npy->tile = malloc(MIN(TILE_BYTES, 2 * npy->file.file_bytes));
    return npy->tile ? RINGD_OK : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
}

struct rd_npy *rd_npy_open(const char *path, const char *scalar, const uint64_t *shape,
                           unsigned rank, uint64_t *rows, struct rd_error *err)
{
    const struct rd_type *wanted = rd_builtin_type(scalar);
    size_t path_size = strlen(path) + 1;
    struct rd_npy *npy;

    if (!wanted || !rd_type_is_scalar(wanted)) {
        REFUSE(err, "%s: a .npy file can fill an array of numbers, but not of %s", path, scalar);
        return NULL;
    }
    npy = calloc(1, sizeof *npy + path_size);
    if (!npy) {
        rd_fail(err, RINGD_E_SYSTEM, "%s: out of memory", path);
        return NULL;
    }
    npy->wanted = wanted;
    memcpy(npy->path, path, path_size);
    if (open_file(npy, shape, rank, rows, err) == RINGD_OK) {
        if (rows)
            *rows = npy->file.shape[0];
        return npy;
    }
    rd_error_prefix(err, "%s: ", path);
    rd_npy_close(npy);
    return NULL;
}

void rd_npy_limit_rows(struct rd_npy *npy, const double range[2])
{
    npy->row_min = range[0];
    npy->row_max = range[1];
}

void rd_npy_close(struct rd_npy *npy)
{
    if (!npy)
        return;
    if (npy->fd >= 0)
        close(npy->fd);
    free(npy->file.fields);
    free(npy->tile);
    free(npy);
}

static int read_values(const struct rd_npy *npy, void *out, uint64_t first, uint64_t count,
                       struct rd_error *err)
{
    size_t size = npy->file.is_bfloat16 ? 2 : npy->file.scalar->size;
    uint8_t *bytes = out;

    if (rd_npy_pread(npy->fd, out, count * size, npy->file.data_at + first * size, err))
        return err->status;
    while (npy->file.is_bfloat16 && count--) {
        memmove(bytes + 4 * count + 2, bytes + 2 * count, 2);
        memset(bytes + 4 * count, 0, 2);
    }
    return RINGD_OK;
}

/* Spreads `count` values, which lie together from `at` in the file, `stride` bytes apart. */
static int scatter(struct rd_npy *npy, uint64_t at, uint64_t count, bool read_ahead, uint8_t *to,
                   size_t stride, struct rd_error *err)
{
    size_t size = npy->file.scalar->size;

    for (uint64_t end = at + count; at < end; at++, to += stride) {
        if (at < npy->buffer_start || at >= npy->buffer_end) {
            uint64_t fetched = MIN(BUFFER_BYTES / size, (read_ahead ? npy->count : end) - at);

            npy->buffer_start = npy->buffer_end = at;
            if (read_values(npy, npy->buffer, at, fetched, err))
                return err->status;
            npy->buffer_end += fetched;
        }
        memcpy(to, npy->buffer + (at - npy->buffer_start) * size, size);
    }
    return RINGD_OK;
}

/*
 * In Fortran order it is the first axis that lies together in the file. So a tile is as many whole
 * rows as fit, or part of one, and is filled a column at a time.
 */
static int stage_fortran(struct rd_npy *npy, uint64_t room, uint64_t *staged, struct rd_error *err)
{
    const struct rd_npy_header *file = &npy->file;
    size_t size = file->scalar->size;
    uint64_t row_length = npy->count / file->shape[0];
    uint64_t columns = MIN(room, row_length - npy->next % row_length);
    uint64_t rows = row_length > room ? 1 : MIN(room, npy->count - npy->next) / row_length;
    bool columns_are_near = npy->count / file->shape[file->rank - 1] * size <= NEAR_BYTES;

    for (uint64_t column = 0; column < columns; column++) {
        uint64_t index[RD_NPY_MAX_RANK], at = 0;

        unravel(file, npy->next + column, index);
        for (unsigned axis = file->rank; axis-- > 0;)
            at = at * file->shape[axis] + index[axis];
        if (scatter(npy, at, rows, columns_are_near, npy->tile + column * size, columns * size,
                    err))
            return err->status;
    }
    *staged = rows * columns;
    return RINGD_OK;
}

static void reverse_each(uint8_t *values, size_t size, uint64_t count)
{
    for (; count > 0; count--, values += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            uint8_t byte = values[low];

            values[low] = values[high];
            values[high] = byte;
        }
    }
}

static int stage(struct rd_npy *npy, struct rd_error *err)
{
    uint64_t room = TILE_BYTES / npy->file.scalar->size;
    uint64_t staged = MIN(room, npy->count - npy->next);

    if (npy->file.fortran_order && npy->file.rank > 1
            ? stage_fortran(npy, room, &staged, err)
            : read_values(npy, npy->tile, npy->next, staged, err))
        return err->status;
    if (npy->file.big_endian)
        reverse_each(npy->tile, npy->file.scalar->size, staged);
    npy->tile_start = npy->next;
    npy->tile_end = npy->next + staged;
    return RINGD_OK;
}

/*
 * Large files are mostly floats on their way to narrower ones, for which convert_one() is too slow.
 * Returns how many this did before the first that it leaves to convert_one().
 */
static uint64_t narrow_floats(const struct rd_type *from, const uint8_t *in,
                              const struct rd_type *to, uint8_t *out, uint64_t count)
{
    uint64_t done = 0;

    if (from->kind != RD_KIND_FLOAT || to->kind != RD_KIND_FLOAT || from->size <= to->size)
        return 0;
    for (bool from_single = from->size == 4, to_single = to->size == 4; done < count; done++) {
        double value = from_single ? ((const float *)in)[done] : ((const double *)in)[done];

        if (to_single && fabs(value) <= FLT_MAX)
            memcpy(out + 4 * done, &(float){(float)value}, 4);
        else if (!to_single && fabs(value) < RD_HALF_OVERFLOW)
            memcpy(out + 2 * done, &(uint16_t){rd_half_from_double(value)}, 2);
        else
            break;
    }
    return done;
}

static int convert_one(const struct rd_npy *npy, const uint8_t *in, uint8_t *out,
                       struct rd_error *err)
{
    const struct rd_type *from = npy->file.scalar, *to = npy->wanted;
    msgpack_object value = rd_scalar_load(from, in);
    char where[RD_NPY_TUPLE_BYTES], text[RD_VALUE_TEXT];
    uint64_t index[RD_NPY_MAX_RANK];

    if (rd_convert_number(from, in, to, out))
        return RINGD_OK;
    unravel(&npy->file, npy->next, index);
    return REFUSE(err, "the %s at [%s] is %s, which %s cannot hold%s", from->name,
                  rd_npy_tuple(where, index, npy->file.rank), rd_value_describe(&value, text),
                  to->name, rd_scalar_hint(to, &value));
}

static double largest_finite(const struct rd_type *type, const uint8_t *in, uint64_t count)
{
    double largest = 0, size = 0;
    msgpack_object value;

    /* Large files are mostly of these two, whose bits are in the order of their magnitudes. */
    if (type->kind == RD_KIND_FLOAT && type->size <= 4) {
        uint32_t infinity = type->size == 2 ? 0x7c00 : 0x7f800000, top = 0;

        for (uint64_t i = 0; i < count; i++) {
            uint32_t bits = type->size == 2 ? ((const uint16_t *)in)[i] & 0x7fffu
                                            : ((const uint32_t *)in)[i] & 0x7fffffffu;

            top = bits < infinity && bits > top ? bits : top;
        }
        return rd_scalar_load(type, &top).via.f64;
    }
    for (uint64_t i = 0; i < count; i++) {
        value = rd_scalar_load(type, in + i * type->size);
        if (rd_value_double(&value, &size) && isfinite(size))
            largest = MAX(largest, fabs(size));
    }
    return largest;
}

/* Checks the next `count` values against the rows' range, as the file has them, before rounding. */
static int check_rows(struct rd_npy *npy, const uint8_t *in, uint64_t count, struct rd_error *err)
{
    const struct rd_type *type = npy->file.scalar;
    uint64_t row_length = npy->count / npy->file.shape[0];

    for (uint64_t at = npy->next, end = at + count, part; at < end; at += part) {
        double largest;

        part = MIN(end - at, row_length - at % row_length);
        largest = largest_finite(type, in + (at - npy->next) * type->size, part);
        npy->row_largest = largest = MAX(largest, at % row_length ? npy->row_largest : 0);
        if (largest > npy->row_max ||
            ((at + part) % row_length == 0 && largest > 0 && largest < npy->row_min))
            return REFUSE(err,
                          "row %" PRIu64 " has a largest magnitude of %g, which must be 0 or from "
                          "%g to %g; scale the rows",
                          at / row_length, largest, npy->row_min, npy->row_max);
    }
    return RINGD_OK;
}

/* Converts `count` values, all of which are in the tile, into `out`. */
static int convert_values(struct rd_npy *npy, uint8_t *out, uint64_t count, struct rd_error *err)
{
    const struct rd_type *from = npy->file.scalar, *to = npy->wanted;
    const uint8_t *in = npy->tile + (npy->next - npy->tile_start) * from->size;

    if (npy->row_max > 0 && check_rows(npy, in, count, err))
        return err->status;
    if (from == to && from->kind != RD_KIND_BOOL) { /* a bool must come out as 0 or 1 */
        memcpy(out, in, count * to->size);
        npy->next += count;
        return RINGD_OK;
    }
    for (uint64_t done; count > 0; count -= done, npy->next += done) {
        done = narrow_floats(from, in, to, out, count);
        if (!done && convert_one(npy, in, out, err))
            return err->status;
        done = MAX(done, 1);
        in += done * from->size;
        out += done * to->size;
    }
    return RINGD_OK;
}

ssize_t rd_npy_read(struct rd_npy *npy, void *out, size_t size, struct rd_error *err)
{
    size_t width = npy->wanted->size;
    uint64_t first = npy->next, end = MIN(npy->count, first + MIN(size, SSIZE_MAX) / width);

    if (size < width && first < npy->count)
        return rd_fail(err, RINGD_E_INVALID, "%s: %zu bytes are no room for a value", npy->path,
                       size);
    while (npy->next < end) {
        uint8_t *to = (uint8_t *)out + (npy->next - first) * width;

        if ((npy->next == npy->tile_end && stage(npy, err)) ||
            convert_values(npy, to, MIN(end, npy->tile_end) - npy->next, err))
            return rd_error_prefix(err, "%s: ", npy->path);
    }
    return (ssize_t)((end - first) * width);
}
