/* A put or a get of a kernel's states, from or to .npy files. For ringctl and ringd_state_put(). */
#ifndef RD_CLIENT_TRANSFER_H
#define RD_CLIENT_TRANSFER_H

#include "proto/npy/npy.h"
#include "proto/npy/records.h"

struct rd_state_file {
    const char *name, *path;
    int output; /* of a get: the caller's descriptor of an empty file */

    /* The transfer's. */
    struct rd_npy_header layout;   /* the state's, and then only of the rows or keys in use */
    const struct rd_type *element; /* a scalar, or a record */
    char type_name[RD_IDENTIFIER_MAX + 1];
    bool growable, per_key;
    double row_range[2];
    uint64_t bytes;
    struct rd_npy *numbers; /* a put reads one of these two */
    struct rd_records *records;
};

struct rd_state_transfer_job {
    bool put;
    const char *kernel;
    struct rd_state_file *files;
    size_t count;

    /* Unless NULL: called once with no file when the sizes are known, then after each chunk. */
    void (*progress)(struct rd_state_transfer_job *job, const struct rd_state_file *file,
                     uint64_t bytes);
    bool in_place; /* set by then: the kernel waits for all of this get */
};

/* With the daemon of that runtime directory, or with NULL the local one. */
int rd_transfer_states(const char *dir, struct rd_state_transfer_job *job, struct rd_error *err);

#endif
