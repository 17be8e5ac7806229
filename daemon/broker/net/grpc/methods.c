/* The table of gRPC methods, and what each does with its messages. A client's thread. */
#include "daemon/broker/net/grpc/methods.h"

#include <string.h>

#include "daemon/broker/net/grpc/messages.h"
#include "proto/base/text.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const struct rd_grpc_method methods[] = {
    {"ModelInfer", .kind = RD_GRPC_INFER},
    {"ModelStreamInfer", .kind = RD_GRPC_STREAM},
    {"ServerLive", .report = RD_REPORT_LIVE},
    {"ServerReady", .report = RD_REPORT_READY},
    {"ModelReady", .report = RD_REPORT_MODEL_READY},
    {"ServerMetadata", .report = RD_REPORT_SERVER},
    {"ModelMetadata", .report = RD_REPORT_MODEL},
    {"ModelConfig", .report = RD_REPORT_CONFIG},
    {"ModelStatistics", .report = RD_REPORT_STATISTICS},
    {"RepositoryIndex", .report = RD_REPORT_INDEX},
};

/* How the methods of the extensions that we lack begin. */
static const char *const lacking[][2] = {
    {"RepositoryModel", "model_repository"},
    {"SystemSharedMemory", "system_shared_memory"},
    {"CudaSharedMemory", "cuda_shared_memory"},
    {"TraceSetting", "trace"},
    {"LogSettings", "logging"},
};

const struct rd_grpc_method *rd_grpc_method(const char *path, struct rd_error *err)
{
    const char *name = path;

    if (!rd_skip_prefix(&name, "/inference.GRPCInferenceService/"))
        name = "";
    for (size_t i = 0; i < COUNT(methods); i++)
        if (strcmp(name, methods[i].name) == 0)
            return &methods[i];
    rd_fail(err, RINGD_E_UNSUPPORTED,
            "there is no method %s; the service is inference.GRPCInferenceService", path);
    for (size_t i = 0; i < COUNT(lacking); i++)
        if (rd_starts_with(name, lacking[i][0]))
            rd_refuse_extension(lacking[i][1], err);
    return NULL;
}

void rd_grpc_start(const struct rd_grpc_method *method, struct rd_api_request *request,
                   uint64_t timeout_us)
{
    struct rd_report_query query = {method->report, "", "", false};
    struct rd_infer_request infer = {0};
    struct rd_scratch scratch = {0};

    if (method->kind == RD_GRPC_REPORT) {
        if (!request->error.status)
            rd_grpc_read_query(&query, request->body, request->room, &scratch, &request->error);
        rd_api_report(request, &query);
    } else {
        if (!request->error.status)
            rd_grpc_read_infer(&infer, &query, request->body, request->room, &scratch,
                               &request->error);
        if (timeout_us && (!infer.timeout_us || timeout_us < infer.timeout_us))
            infer.timeout_us = timeout_us;
        rd_api_infer(request, query.model, query.version, &infer);
    }
    rd_scratch_free(&scratch);
}

int rd_grpc_finish(const struct rd_grpc_method *method, struct rd_api_request *request,
                   struct rd_buffer *out)
{
    const struct rd_api_model *model = &request->model;
    int status = rd_api_finish(request);

    if (method->kind == RD_GRPC_STREAM)
        rd_grpc_write_streamed(&request->infer, model->name, model->version ? model->version : "",
                               status ? request->error.text : NULL, out);
    else if (status)
        return status;
    else if (method->kind == RD_GRPC_INFER)
        rd_grpc_write_infer(&request->infer, model->name, model->version, out);
    else
        rd_grpc_write_report(method->report, request->report, out);
    return rd_buffer_check(out, &request->error);
}
