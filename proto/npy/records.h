/*
 * .npy files of records, which NumPy calls structured arrays: what holds a state of a struct type,
 * or the keys and values of a per-key state. Errors are as those of npy.h.
 */
#ifndef RD_NPY_RECORDS_H
#define RD_NPY_RECORDS_H

#include "proto/npy/header.h"

/* Owns types that belong to no schema. It starts as zeros. */
struct rd_type_pool {
    struct rd_pooled_type *first;
};

void rd_type_pool_free(struct rd_type_pool *pool);

/* The record {key: u64, value: an array of that shape}, with no padding; or NULL. */
const struct rd_type *rd_keyed_record(struct rd_type_pool *pool, const struct rd_type *element,
                                      const uint64_t *shape, unsigned rank, struct rd_error *err);

/* Appends a struct's `descr`, as a header has it. */
void rd_describe_record(struct rd_buffer *out, const struct rd_type *record);

struct rd_records;

/*
 * As rd_npy_open(), for a file with just the fields of `record`, which must outlive the reader.
 * Their order, padding and scalar types may differ.
 */
struct rd_records *rd_records_open(const char *path, const struct rd_type *record,
                                   const uint64_t *shape, unsigned rank, uint64_t *rows,
                                   struct rd_error *err);

/* The next `len` bytes of the records, which the file must have. */
int rd_records_read(struct rd_records *records, void *out, size_t len, struct rd_error *err);

/* For those of rd_keyed_record(), before any is read: fails if two have the same key. */
int rd_records_check_keys(struct rd_records *records, struct rd_error *err);

/* NULL is allowed. */
void rd_records_close(struct rd_records *records);

#endif
