/*
 * Describes and reads records. A file's `descr`, such as [('a', '<f4', (3,)), ('', '|V4')], is made
 * into a type, so that proto/schema/convert.c can turn its records into the wanted ones.
 */
#include "proto/npy/records.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/base/field_path.h"
#include "proto/base/text.h"
#include "proto/schema/convert.h"

#define BATCH_BYTES (1u << 20)
#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

/* ---- Types ---- */

struct rd_pooled_type {
    struct rd_pooled_type *next;
    struct rd_type type;
    struct rd_field fields[];
};

void rd_type_pool_free(struct rd_type_pool *pool)
{
    for (struct rd_pooled_type *each; (each = pool->first); free(each))
        pool->first = each->next;
}

/* A struct with room for so many fields. Its hash is no other type's. */
static struct rd_pooled_type *add_type(struct rd_type_pool *pool, size_t fields,
                                       struct rd_error *err)
{
    struct rd_pooled_type *added = calloc(1, sizeof *added + fields * sizeof *added->fields);

    if (!added) {
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
        return NULL;
    }
    added->next = pool->first;
    added->type = (struct rd_type){RD_KIND_STRUCT, "a record", .fields = added->fields,
                                   .hash = (uintptr_t)added};
    return pool->first = added;
}

static const struct rd_type *array_of(struct rd_type_pool *pool, const struct rd_type *type,
                                      const uint64_t *shape, unsigned rank, struct rd_error *err)
{
    while (rank-- > 0) {
        struct rd_pooled_type *array;

        if (!shape[rank] || shape[rank] > RD_MAX_TYPE_BYTES / type->size) {
            REFUSE(err, "a field must have from 1 byte to 1 GiB");
            return NULL;
        }
        if (!(array = add_type(pool, 0, err)))
            return NULL;
        array->type.kind = RD_KIND_ARRAY;
        array->type.element = type;
        array->type.count = (uint32_t)shape[rank];
        array->type.size = array->type.count * type->size;
        type = &array->type;
    }
    return type;
}

static void add_field(struct rd_pooled_type *record, const char *name, const struct rd_type *type)
{
    record->fields[record->type.count++] =
        (struct rd_field){name, .type = type, .offset = record->type.size};
    record->type.size += type->size;
}

const struct rd_type *rd_keyed_record(struct rd_type_pool *pool, const struct rd_type *element,
                                      const uint64_t *shape, unsigned rank, struct rd_error *err)
{
    const struct rd_type *value = array_of(pool, element, shape, rank, err);
    struct rd_pooled_type *record = value ? add_type(pool, 2, err) : NULL;

    if (!record)
        return NULL;
    add_field(record, "key", rd_builtin_type("u64"));
    add_field(record, "value", value);
    return &record->type;
}

/* ---- Describing ---- */

__attribute__((format(printf, 2, 3))) static void print(struct rd_buffer *out, const char *format,
                                                        ...)
{
    char text[RD_IDENTIFIER_MAX + 32];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    rd_buffer_append(out, text, strlen(text));
}

static void describe_field(struct rd_buffer *out, const struct rd_field *field)
{
    const struct rd_type *base = rd_base_type(field->type);

    print(out, "('%s', ", field->name);
    if (base->kind == RD_KIND_STRUCT)
        rd_describe_record(out, base);
    else
        print(out, "%s", rd_npy_code_of(base).text);
    print(out, ", (");
    for (const struct rd_type *type = field->type; type != base; type = type->element)
        print(out, "%u,", type->count);
    print(out, ")), ");
}

/* The first that starts at or after `offset`, or NULL. */
static const struct rd_field *field_from(const struct rd_type *record, uint32_t offset)
{
    const struct rd_field *first = NULL;

    for (const struct rd_field *each = record->fields; each < record->fields + record->count;
         each++)
        if (each->offset >= offset && (!first || each->offset < first->offset))
            first = each;
    return first;
}

void rd_describe_record(struct rd_buffer *out, const struct rd_type *record)
{
    print(out, "[");
    for (uint32_t at = 0; at < record->size;) {
        const struct rd_field *field = field_from(record, at);
        uint32_t start = field ? field->offset : record->size;

        if (start > at)
            print(out, "('', '|V%u'), ", start - at);
        if (field)
            describe_field(out, field);
        at = start + (field ? field->type->size : 0);
    }
    print(out, "]");
}

/* ---- Parsing a `descr` that has no spaces. Names are ended in place. ---- */

struct parser {
    char *at;
    struct rd_type_pool *pool;
    struct rd_error *err;
};

static const struct rd_type *malformed(const struct parser *parser)
{
    REFUSE(parser->err, "the fields in its header are malformed; write the file with numpy.save");
    return NULL;
}

static bool take(struct parser *parser, char token)
{
    bool found = *parser->at == token;

    parser->at += found;
    return found;
}

static const char *take_string(struct parser *parser)
{
    return take(parser, '\'') && strchr(parser->at, '\'') ? strsep(&parser->at, "'") : NULL;
}

static const struct rd_type *take_scalar(struct parser *parser, const char *name)
{
    const char *code = take_string(parser);
    const struct rd_type *scalar;
    char shown[RD_IDENTIFIER_MAX + 1];

    if (!code || !*code)
        return malformed(parser);
    if (!*name && code[1] == 'V')
        return array_of(parser->pool, rd_builtin_type("u8"), &(uint64_t){strtoull(code + 2, 0, 10)},
                        1, parser->err);
    if (*code != '>' && (scalar = rd_npy_scalar_of(code + 1)))
        return scalar;
    REFUSE(parser->err, "its field '%s' is not of little-endian numbers of up to 64 bits",
           rd_printable(shown, sizeof shown, name, strlen(name)));
    return NULL;
}

/* What follows a field's type: perhaps a shape, and the end of its tuple. */
static const struct rd_type *take_shape(struct parser *parser, const struct rd_type *type)
{
    uint64_t shape[RD_NPY_MAX_RANK];
    unsigned rank = 0;

    if (take(parser, ',') && take(parser, '(')) {
        for (; rank < RD_NPY_MAX_RANK && isdigit((unsigned char)*parser->at); take(parser, ','))
            shape[rank++] = strtoull(parser->at, &parser->at, 10);
        if (!take(parser, ')'))
            return malformed(parser);
    }
    return take(parser, ')') ? array_of(parser->pool, type, shape, rank, parser->err)
                             : malformed(parser);
}

static const struct rd_type *take_record(struct parser *parser, unsigned depth)
{
    struct rd_pooled_type *record = add_type(parser->pool, RD_MAX_FIELDS, parser->err);

    if (!record)
        return NULL;
    if (depth > RD_MAX_NESTING || !take(parser, '['))
        return malformed(parser);
    for (; !take(parser, ']'); take(parser, ',')) {
        const char *name = take(parser, '(') ? take_string(parser) : NULL;
        const struct rd_type *type;

        if (!name || !take(parser, ',') || record->type.count == RD_MAX_FIELDS ||
            record->type.size > RD_MAX_TYPE_BYTES)
            return malformed(parser);
        type = *parser->at == '[' ? take_record(parser, depth + 1) : take_scalar(parser, name);
        if (!type || !(type = take_shape(parser, type)))
            return NULL;
        add_field(record, name, type);
        record->type.count -= !*name; /* padding */
    }
    return record->type.count ? &record->type : malformed(parser);
}

/* ---- Reading ---- */

struct rd_records {
    int fd;
    struct rd_npy_header header;
    struct rd_type_pool pool;
    const struct rd_type *found, *wanted;
    uint64_t count, next; /* of all the records, and the first that is not converted */
    size_t batch;         /* how many are converted at once, */
    char *in, *out;       /* from and to these */
    size_t at, len;       /* within `out` */
    char path[];
};

static int mismatch(const struct rd_field_path *path, const char *what, struct rd_error *err)
{
    REFUSE(err, "%s", what);
    return rd_field_locate(path, err);
}

static int check_fields(const struct rd_type *found, const struct rd_type *wanted,
                        const struct rd_field_path *path, struct rd_error *err)
{
    for (; found->element || wanted->element; found = found->element, wanted = wanted->element)
        if (!found->element || !wanted->element || found->count != wanted->count)
            return mismatch(path, "its shape is not the state's", err);
    if ((found->kind == RD_KIND_STRUCT) != (wanted->kind == RD_KIND_STRUCT))
        return mismatch(path, found->count ? "it must be numbers" : "it must be records", err);
    for (uint32_t i = 0; i < found->count; i++)
        if (!rd_find_field(wanted, found->fields[i].name))
            return mismatch(&(struct rd_field_path){path, found->fields[i].name, 0},
                            "the state has no such field", err);
    for (uint32_t i = 0; i < wanted->count; i++) {
        const struct rd_field_path inner = {path, wanted->fields[i].name, 0};
        const struct rd_field *field = rd_find_field(found, inner.name);

        if (field ? check_fields(field->type, wanted->fields[i].type, &inner, err)
                  : mismatch(&inner, "the file lacks it", err))
            return err->status;
    }
    return found->count == wanted->count ? RINGD_OK : mismatch(path, "a name comes twice", err);
}

static int open_records(struct rd_records *records, const uint64_t *shape, unsigned rank,
                        bool growable, struct rd_error *err)
{
    struct rd_npy_header *header = &records->header;

    if ((records->fd = rd_npy_open_file(records->path, header, err)) < 0)
        return err->status;
    if (!header->fields)
        return REFUSE(err, "it holds plain numbers, but records are wanted, as `state get` writes");
    if (header->fortran_order && header->rank > 1)
        return REFUSE(err, "its records are in Fortran order; save numpy.ascontiguousarray of it");
    records->found = take_record(&(struct parser){header->fields, &records->pool, err}, 0);
    if (!records->found || check_fields(records->found, records->wanted, NULL, err) ||
        rd_npy_check_shape(header, shape, rank, growable, err) ||
        rd_npy_check_size(header, records->found->size, &records->count, err))
        return err->status;
    records->batch = MAX(1, BATCH_BYTES / MAX(records->found->size, records->wanted->size));
    records->in = malloc(records->batch * records->found->size);
    records->out = calloc(records->batch, records->wanted->size);
    return records->in && records->out ? RINGD_OK : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
}

struct rd_records *rd_records_open(const char *path, const struct rd_type *record,
                                   const uint64_t *shape, unsigned rank, uint64_t *rows,
                                   struct rd_error *err)
{
    size_t path_size = strlen(path) + 1;
    struct rd_records *records = calloc(1, sizeof *records + path_size);

    if (!records) {
        rd_fail(err, RINGD_E_SYSTEM, "%s: out of memory", path);
        return NULL;
    }
    records->wanted = record;
    memcpy(records->path, path, path_size);
    if (open_records(records, shape, rank, rows, err)) {
        rd_error_prefix(err, "%s: ", path);
        rd_records_close(records);
        return NULL;
    }
    if (rows)
        *rows = records->header.shape[0];
    return records;
}

static int convert_batch(struct rd_records *records, struct rd_error *err)
{
    size_t count = MIN(records->batch, records->count - records->next), size = records->found->size;

    if (rd_npy_pread(records->fd, records->in, MAX(count, 1) * size,
                     records->header.data_at + records->next * size, err) ||
        rd_convert_value(records->found, records->in, records->wanted, records->out, records->next,
                         count, err)) {
        err->status = err->status == RINGD_E_SYSTEM ? err->status : RINGD_E_BAD_MANIFEST;
        return rd_error_prefix(err, "%s: ", records->path);
    }
    records->next += count;
    records->at = 0;
    records->len = count * records->wanted->size;
    return RINGD_OK;
}

int rd_records_read(struct rd_records *records, void *out, size_t len, struct rd_error *err)
{
    for (size_t step; len; len -= step, records->at += step) {
        if (records->at == records->len && convert_batch(records, err))
            return err->status;
        step = MIN(len, records->len - records->at);
        out = mempcpy(out, records->out + records->at, step);
    }
    return RINGD_OK;
}

static int compare_keys(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

int rd_records_check_keys(struct rd_records *records, struct rd_error *err)
{
    uint64_t *keys = calloc(records->count + 1, sizeof *keys);
    int status = RINGD_OK;

    if (!keys)
        return rd_fail(err, RINGD_E_SYSTEM, "%s: out of memory", records->path);
    for (uint64_t i = 0; !status && i < records->count;) {
        status = convert_batch(records, err);
        for (size_t at = 0; !status && at < records->len; at += records->wanted->size)
            memcpy(&keys[i++], records->out + at, sizeof *keys);
    }
    records->next = records->at = records->len = 0;
    qsort(keys, records->count, sizeof *keys, compare_keys);
    for (uint64_t i = 1; !status && i < records->count; i++)
        if (keys[i] == keys[i - 1])
            status = REFUSE(err, "%s: the key %" PRIu64 " comes twice", records->path, keys[i]);
    free(keys);
    return status;
}

void rd_records_close(struct rd_records *records)
{
    if (!records)
        return;
    if (records->fd >= 0)
        close(records->fd);
    rd_type_pool_free(&records->pool);
    free(records->header.fields);
    free(records->in);
    free(records->out);
    free(records);
}
