/* The bodies of an `infer` over HTTP: JSON, and after it any binary tensors. Any thread. */
#ifndef RD_BROKER_NET_HTTP_JSON_H
#define RD_BROKER_NET_HTTP_JSON_H

#include "daemon/broker/net/api/infer.h"

/* The first `json_len` of `len` bytes are the JSON. The request borrows from `body` and `scratch`.
 */
int rd_infer_read_json(struct rd_infer_request *request, const uint8_t *body, size_t json_len,
                       size_t len, struct rd_scratch *scratch, struct rd_error *err);

/* Appends the response. Gives the length of its JSON if binary tensors follow that, else 0. */
int rd_infer_write_json(const struct rd_infer_result *result, const char *model,
                        const char *version, struct rd_buffer *out, size_t *json_len,
                        struct rd_error *err);

#endif
