/* Says which compiler a target would use, and whether it suits the GPU, without compiling. */
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/nvrtc.h"
#include "proto/base/json.h"

static int probe_nvrtc(const struct rd_job *job, json_object *result, struct rd_error *err)
{
    struct rd_nvrtc_info nvrtc;
    struct rd_code_target target;
    if (rd_nvrtc_load(&nvrtc, err) || rd_choose_target(job, &nvrtc, &target, err))
        return err->status;
    rd_json_set_u64(result, "version", nvrtc.version);
    rd_json_set_u64(result, "capability", target.arch.capability);
    rd_json_set_bool(result, "ptx", target.ptx);
    rd_json_set_bool(result, "headers", *nvrtc.include_dir);
    return 0;
}

static int probe_host(struct rd_job *job, json_object *result, struct rd_error *err)
{
    int status = job->toolchain->plan(job, err);
    if (!status) {
        job->version[strcspn(job->version, "\n")] = '\0';
        rd_json_set_string(result, "name", job->version);
    }
    free(job->version);
    rd_strings_free(&job->options);
    return status;
}

int rd_probe(const struct rd_job *target, json_object *result, struct rd_error *err)
{
    static const struct rd_manifest plain = {
        .kernel.compile = {.cubin = true, .position_independent = true}};
    struct rd_job job = *target;
    job.manifest = &plain;
    return job.toolchain->is_gpu ? probe_nvrtc(&job, result, err) : probe_host(&job, result, err);
}
