/* Says which compiler a target would use, and whether it suits the GPU, without compiling. */
#include <string.h>

#include "daemon/compiler/nvrtc.h"
#include "proto/base/json.h"

static int probe_nvrtc(const struct rd_job *job, json_object *result, struct rd_error *err)
{
    struct rd_nvrtc_info nvrtc;
    struct rd_code_target target;
    if (rd_nvrtc_load(job->arena, &nvrtc, err) || rd_choose_target(job, &nvrtc, &target, err))
        return err->status;
    rd_json_set_u64(result, "version", nvrtc.version);
    rd_json_set_u64(result, "capability", target.arch.capability);
    rd_json_set_bool(result, "ptx", target.ptx);
    rd_json_set_bool(result, "headers", *nvrtc.include_dir);
    return 0;
}

int rd_probe(struct rd_job *job, json_object *result, struct rd_error *err)
{
    static const struct rd_manifest plain = {
        .kernel.compile = {.cubin = true, .position_independent = true}};
    job->manifest = &plain;
    if (job->toolchain->is_gpu)
        return probe_nvrtc(job, result, err);
    if (job->toolchain->plan(job, err))
        return err->status;
    rd_json_set_string(result, "name", strsep(&job->version, "\n"));
    return 0;
}
