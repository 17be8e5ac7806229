/* From packed replies, one for each row of a batch, to output tensors. Any thread. */
#ifndef RD_BROKER_NET_API_OUTPUTS_H
#define RD_BROKER_NET_API_OUTPUTS_H

#include "daemon/broker/net/api/signature.h"

struct rd_output {
    const struct rd_tensor_spec *spec;
    bool wanted;
    bool binary; /* for HTTP: it follows the JSON */
    unsigned rank;
    int64_t *shape;      /* as the protocol shows it */
    const uint8_t *data; /* laid out as an input's is */
    size_t len;

    struct rd_buffer joined; /* holds `data`, unless that is one piece of a reply */
    int64_t *row_shape;      /* the part of `shape` after a batch's axis */
};

/* Starts zeroed, and is to be freed whatever happens. */
struct rd_outputs {
    struct rd_output **wanted; /* in the order in which they were asked for */
    unsigned count;

    struct rd_signature signature;
    struct rd_output *all;
};

/* For the callee's replies. `batch_rows` is 0 unless the request was a batch. */
int rd_outputs_open(struct rd_outputs *outputs, struct rd_callee callee, uint64_t batch_rows,
                    struct rd_scratch *scratch, struct rd_error *err);

/* Asks for one by name, or with NULL for all. */
int rd_outputs_want(struct rd_outputs *outputs, const char *name, bool binary,
                    struct rd_error *err);

/* The payload need not be trusted. It must outlast the outputs. */
int rd_outputs_add_row(struct rd_outputs *outputs, const void *packed, size_t len,
                       struct rd_error *err);

/* The next element of BYTES in an output's data, which `*at` then passes. */
const char *rd_output_next_bytes(const uint8_t **at, uint32_t *len);

void rd_outputs_free(struct rd_outputs *outputs);

#endif
