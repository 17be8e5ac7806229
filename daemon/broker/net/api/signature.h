/*
 * A request's or a reply's struct, seen as the named tensors of the Open Inference Protocol.
 *
 * There is one tensor for each path from the struct to a number or a string. It is named by the
 * fields on that path, and has an axis for each array on it. So `points: point[]`, where a point is
 * `{xy: f32[2], label: string}`, is `points.xy` of FP32 [-1, 2] and `points.label` of BYTES [-1].
 * A path with no array has the shape [1]. So has one row of a Triton model's batch, which makes a
 * tensor whose only axis is the batch [-1, 1]. Any thread.
 */
#ifndef RD_BROKER_NET_API_SIGNATURE_H
#define RD_BROKER_NET_API_SIGNATURE_H

#include "daemon/broker/net/api/scratch.h"
#include "proto/schema/description.h"

#define RD_API_MAX_TENSORS 1024
#define RD_API_MAX_RANK (RD_MAX_NESTING + RD_MAX_RANK + 2) /* with rows, and a batch */
#define RD_ANY_LENGTH (-1)

struct rd_datatype {
    const char *name;        /* "FP32" */
    const char *config_name; /* "TYPE_FP32" */
    struct rd_type element;  /* only its kind, name and size; a size of 0 is BYTES */
};

/* NULL, with an error, if the protocol's name is not one of ours. */
const struct rd_datatype *rd_datatype_find(const char *name, struct rd_error *err);

struct rd_tensor_spec {
    const char *name;
    const struct rd_datatype *datatype;
    unsigned rank; /* which is 0 for a scalar, although its shape is shown as [1] */
    int64_t *shape;
    bool optional; /* a field on its path has a default */
    bool hidden;   /* an output that its Triton configuration leaves out */
};

struct rd_signature {
    const struct rd_type *type;
    struct rd_tensor_spec *tensors; /* in the order of the fields, depth first */
    unsigned count;
};

/* One of a kernel's messages. */
struct rd_callee {
    const struct rd_description *kernel;
    unsigned message;
};

/* Of its request, or else its reply. The result lives in `scratch`, and borrows from the kernel. */
int rd_signature_of(struct rd_signature *signature, struct rd_callee callee, bool of_request,
                    struct rd_scratch *scratch, struct rd_error *err);

/* The tensor's index, or a failure that lists them all. `what` is "input" or "output". */
int rd_signature_find(const struct rd_signature *signature, const char *what, const char *name,
                      struct rd_error *err);

/* How many of a signature's tensors come from a value of this type. */
unsigned rd_tensors_in(const struct rd_type *type);

#endif
