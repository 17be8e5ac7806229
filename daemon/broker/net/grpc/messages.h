/*
 * The protobuf messages of the gRPC service, to and from what HTTP has too. Whatever is read lives
 * in `scratch`. Whatever is written is appended, and a lack of memory shows in `out`. Any thread.
 */
#ifndef RD_BROKER_NET_GRPC_MESSAGES_H
#define RD_BROKER_NET_GRPC_MESSAGES_H

#include "daemon/broker/net/api/infer.h"
#include "daemon/broker/net/api/reports.h"

/* `query` has its kind already. */
int rd_grpc_read_query(struct rd_report_query *query, const uint8_t *data, size_t len,
                       struct rd_scratch *scratch, struct rd_error *err);

void rd_grpc_write_report(enum rd_report_kind kind, json_object *report, struct rd_buffer *out);

/* Gives the model's name and version in `model`, even if it fails after reading them. */
int rd_grpc_read_infer(struct rd_infer_request *request, struct rd_report_query *model,
                       const uint8_t *data, size_t len, struct rd_scratch *scratch,
                       struct rd_error *err);

void rd_grpc_write_infer(const struct rd_infer_result *result, const char *model,
                         const char *version, struct rd_buffer *out);

/* The same as one of a stream, where `error` may be the text of a failure in the outputs' place. */
void rd_grpc_write_streamed(const struct rd_infer_result *result, const char *model,
                            const char *version, const char *error, struct rd_buffer *out);

#endif
