/*
 * Chooses an architecture, and a cubin or PTX, by CUDA's rules of compatibility:
 *
 *   - a cubin runs on its own major architecture, from its minor up, under any driver of its
 *     compiler's major version or later;
 *   - PTX runs on any later GPU too, but only under a driver at least as new as its compiler.
 */
#include "daemon/compiler/nvrtc.h"

#define CUDA_VERSION(number) (number) / 1000, (number) % 1000 / 10

static int newest_up_to(const struct rd_nvrtc_info *nvrtc, uint32_t capability)
{
    int newest = 0;
    for (int i = 0; i < nvrtc->arch_count && nvrtc->archs[i] <= (int)capability; i++)
        newest = nvrtc->archs[i];
    return newest;
}

static int refuse_at(const struct rd_job *job, const char *key, struct rd_error *err)
{
    return rd_yaml_locate(rd_compile_key(job->manifest, key), err);
}

static int check_known(const struct rd_nvrtc_info *nvrtc, uint32_t capability, struct rd_error *err)
{
    if (newest_up_to(nvrtc, capability) == (int)capability)
        return 0;

    char known[sizeof err->text] = "";
    for (int i = 0; i < nvrtc->arch_count; i++)
        rd_join(known, sizeof known, " ", "sm_%d", nvrtc->archs[i]);
    return rd_fail(err, RINGD_E_UNSUPPORTED, "NVRTC %u.%u cannot compile for sm_%u; it knows %s",
                   CUDA_VERSION(nvrtc->version), capability, known);
}

static int check_wanted(const struct rd_job *job, const struct rd_nvrtc_info *nvrtc,
                        struct rd_error *err)
{
    struct rd_arch wanted = job->manifest->arch;
    uint32_t gpu = job->gpu.capability ? job->gpu.capability : wanted.capability;
    if (gpu < wanted.capability || (wanted.variant == 'a' && gpu != wanted.capability) ||
        (wanted.variant == 'f' && gpu / 10 != wanted.capability / 10)) {
        rd_fail(err, RINGD_E_UNSUPPORTED, "code for sm_%u%.1s does not run on this GPU, an sm_%u",
                wanted.capability, &wanted.variant, gpu);
        return refuse_at(job, "arch", err);
    }
    return check_known(nvrtc, wanted.capability, err) ? refuse_at(job, "arch", err) : 0;
}

static int check_driver(const struct rd_job *job, const struct rd_nvrtc_info *nvrtc,
                        const struct rd_code_target *target, struct rd_error *err)
{
    uint32_t needed = target->ptx ? nvrtc->version : nvrtc->version / 1000 * 1000;
    if (!job->driver || job->driver >= needed)
        return 0;
    return rd_fail(err, RINGD_E_UNSUPPORTED,
                   "the driver is for CUDA %u.%u, and cannot load %s for sm_%u from NVRTC %u.%u; "
                   "update the driver, or set RINGD_CUDA_DIR to an older toolkit",
                   CUDA_VERSION(job->driver), target->ptx ? "PTX" : "a cubin",
                   target->arch.capability, CUDA_VERSION(nvrtc->version));
}

int rd_choose_target(const struct rd_job *job, const struct rd_nvrtc_info *nvrtc,
                     struct rd_code_target *target, struct rd_error *err)
{
    const struct rd_compile_options *o = &job->manifest->kernel.compile;
    uint32_t gpu = job->gpu.capability;
    target->arch = job->manifest->arch.capability ? job->manifest->arch : job->gpu;
    if (job->manifest->arch.capability) {
        if (check_wanted(job, nvrtc, err))
            return err->status;
    } else if (job->gpu.variant) {
        /* No earlier architecture can stand in for it. */
        if (check_known(nvrtc, gpu, err))
            return err->status;
    } else {
        target->arch.capability = (uint32_t)(gpu ? newest_up_to(nvrtc, gpu) : nvrtc->archs[0]);
    }
    if (!target->arch.capability)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "this GPU is an sm_%u, and NVRTC %u.%u starts at sm_%d; set RINGD_CUDA_DIR "
                       "to an older toolkit",
                       gpu, CUDA_VERSION(nvrtc->version), nvrtc->archs[0]);

    target->ptx = !o->cubin || job->gpu.ptx || (gpu && gpu / 10 != target->arch.capability / 10);
    if (target->ptx && !o->position_independent) {
        rd_fail(err, RINGD_E_UNSUPPORTED,
                "false needs a cubin, but this kernel loads as PTX, which the driver assembles");
        return refuse_at(job, "position_independent", err);
    }
    return check_driver(job, nvrtc, target, err);
}
