/*
 * A model is one message of a kernel: its first under the kernel's id, and any as KERNEL.MESSAGE.
 * One from a Triton repository also goes by its folder's name, which need not be an id. Any thread.
 */
#ifndef RD_BROKER_NET_API_MODEL_H
#define RD_BROKER_NET_API_MODEL_H

#include "daemon/broker/admin/admin.h"

#define RD_MODEL_NAME_MAX 127

struct rd_api_model {
    char name[RD_MODEL_NAME_MAX + 1];
    const char *version;
    struct rd_version *kernel; /* a reference, or NULL */
    unsigned message;
};

/*
 * Finds a model that the caller may call. `version` may be empty. `model` starts zeroed, and is to
 * be released even after a failure.
 */
int rd_api_model_find(struct rd_api_model *model, const struct rd_admin *admin,
                      const struct rd_identity *who, const char *name, const char *version,
                      struct rd_error *err);

/* The name under which a kernel is listed. */
const char *rd_api_model_name(const struct rd_version *kernel);

/* It may be repeated. */
void rd_api_model_release(struct rd_api_model *model);

#endif
