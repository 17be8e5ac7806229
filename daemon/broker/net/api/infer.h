/*
 * An `infer` of the Open Inference Protocol as the frames of one batch, and their replies as its
 * result. HTTP and gRPC each only fill in the request, and write out the result. Any thread.
 */
#ifndef RD_BROKER_NET_API_INFER_H
#define RD_BROKER_NET_API_INFER_H

#include <msgpack/object.h>

#include "daemon/broker/net/api/inputs.h"
#include "daemon/broker/net/api/outputs.h"
#include "proto/wire/frame.h"

struct rd_wanted_output {
    const char *name;
    enum {
        RD_FORM_DEFAULT,
        RD_FORM_JSON,
        RD_FORM_BINARY
    } form;
};

/* Starts zeroed. What it points to is needed only until the frames are made. */
struct rd_infer_request {
    const char *id; /* or NULL */
    struct rd_input *inputs;
    struct rd_wanted_output *outputs; /* none means all */
    size_t input_count, output_count;

    /* Its parameters. A 0 is one that was not given. */
    uint64_t sequence_id, priority, timeout_us;
    bool sequence_start, sequence_end, binary_output;
};

/* Takes one of the request's parameters, or refuses it by name. */
int rd_infer_parameter(struct rd_infer_request *request, const char *name,
                       const msgpack_object *value, struct rd_error *err);

/* Refuses a parameter that we lack, naming the extension that it belongs to. */
int rd_refuse_parameter(const char *name, struct rd_error *err);

/* Fails with RINGD_E_UNSUPPORTED. */
int rd_refuse_extension(const char *name, struct rd_error *err);

/* Starts zeroed, and is to be freed whatever happens. */
struct rd_infer_result {
    const char *id; /* or NULL */
    struct rd_outputs outputs;

    uint64_t rows;
    bool batched, changes_state, resets_first;
    struct rd_scratch scratch;
};

/*
 * Appends the frames, of which there may be `max_frames`, and prepares the result. The kernel's
 * description must outlast that.
 */
int rd_infer_begin(struct rd_infer_result *result, const struct rd_infer_request *request,
                   const struct rd_description *kernel, unsigned message, uint32_t max_frames,
                   struct rd_buffer *frames, struct rd_error *err);

/* Completes the result from the frames' replies, whose payloads are packed. It borrows them. */
int rd_infer_end(struct rd_infer_result *result, const struct rd_buffer *replies,
                 struct rd_error *err);

/* Gives the next reply's payload, or fails as its request did. */
int rd_next_reply(struct rd_batch *replies, const void **payload, size_t *len,
                  struct rd_error *err);

void rd_infer_free(struct rd_infer_result *result);

#endif
