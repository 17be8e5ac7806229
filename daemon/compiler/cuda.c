/* The CUDA engine's toolchain: a manifest's `compile` keys as NVRTC options. */
#include "daemon/compiler/nvrtc.h"

#include <stdlib.h>
#include <string.h>

/* A multiprocessor has four partitions, and divides a block's warps among them. */
#define REGISTERS_PER_PARTITION 16384u

/* The lesser of `max_registers` and the most that still lets a block of this size launch. */
static uint32_t register_limit(const struct rd_manifest *m)
{
    uint32_t warps = (m->kernel.block[0] * m->kernel.block[1] * m->kernel.block[2] + 127) / 128;
    uint32_t room = REGISTERS_PER_PARTITION / (32 * warps) / 8 * 8;
    return m->kernel.compile.max_registers < room ? m->kernel.compile.max_registers : room;
}

/* NVRTC copies paths into the PTX of line information, and ptxas cannot read a quote there. */
static bool paths_suit_line_info(const struct rd_job *job)
{
    for (size_t i = 0; i < job->search_dirs.count; i++)
        if (strchr(job->search_dirs.items[i], '"'))
            return false;
    const struct rd_manifest *m = job->manifest;
    for (unsigned i = 0; i < m->document_count; i++)
        if (strchr(m->documents[i]->file, '"'))
            return false;
    return !strchr(m->source, '"');
}

static void add_manifest_options(struct rd_job *job)
{
    const struct rd_compile_options *o = &job->manifest->kernel.compile;
    struct rd_strings *options = &job->options;
    if (o->preset == RD_PRESET_DEBUG && paths_suit_line_info(job))
        rd_strings_add(options, "--generate-line-info");
    if (o->preset >= RD_PRESET_PERFORMANCE) {
        rd_strings_add(options, "--extra-device-vectorization");
        rd_strings_add(options, "-DNDEBUG");
    }
    if (o->fast_math)
        rd_strings_add(options, "--use_fast_math");
    if (o->max_registers) {
        rd_strings_add(options, "--maxrregcount=%u", register_limit(job->manifest));
        rd_strings_add(options, "-DRD_LIMITS_REGISTERS");
    }
    if (!o->position_independent)
        rd_strings_add(options, "-Xptxas=--position-independent-code=false");
    for (size_t i = 0; i < job->search_dirs.count; i++)
        rd_strings_add(options, "-I%s", job->search_dirs.items[i]);
    for (size_t i = 0; o->extra_options[i]; i++)
        rd_strings_add(options, "%s", o->extra_options[i]);
}

static int plan(struct rd_job *job, struct rd_error *err)
{
    struct rd_nvrtc_info nvrtc;
    struct rd_code_target target;
    if (rd_nvrtc_load(job->arena, &nvrtc, err) || rd_choose_target(job, &nvrtc, &target, err))
        return err->status;
    job->version = rd_format(job->arena, "nvrtc %u %s", nvrtc.version, nvrtc.build);
    job->extension = target.ptx ? "ptx" : "cubin";
    snprintf(job->arch, sizeof job->arch, "%s_%u%.1s", target.ptx ? "compute" : "sm",
             target.arch.capability, &target.arch.variant);

    /*
     * PTX is assembled too, for its errors and its count of registers. A cubin for sm_90 runs on no
     * other GPU anyway, so it may as well have all of that one's instructions.
     */
    rd_strings_add(&job->options, "--gpu-architecture=sm%s",
                   strcmp(job->arch, "sm_90") == 0 ? "_90a" : strchr(job->arch, '_'));
    rd_strings_add(&job->options, "--std=c++17");
    rd_strings_add(&job->options, "--device-as-default-execution-space");
    rd_strings_add(&job->options, "--diag-error=940"); /* a missing return, as on the CPU */
    /* The <cuda/std/...> headers define the shims' macros again, in other words. */
    rd_strings_add(&job->options, "--diag-suppress=47");
    rd_strings_add(&job->options, RD_PTXAS_VERBOSE);
    /* NVRTC's own cache goes through the driver, which the compiler should leave alone. */
    if (nvrtc.version >= 12090)
        rd_strings_add(&job->options, "--no-cache");
    add_manifest_options(job);
    if (nvrtc.include_dir[0]) {
        rd_strings_add(&job->options, "-I%s", nvrtc.include_dir);
        rd_strings_add(&job->options, "-I%s/cccl", nvrtc.include_dir);
    }
    return 0;
}

/* Reads "Used 72 registers, used 1 barriers, 396 bytes smem". */
static void read_usage(struct rd_image *image)
{
    const char *entry = strstr(image->log, "entry function '" RD_ENTRY_POINT "'");
    const char *at = entry ? strstr(entry, ": Used ") : NULL;
    if (!at)
        return;
    image->registers = (uint32_t)strtoul(at + strlen(": Used "), NULL, 10);
    for (; at += strcspn(at, ",\n"), *at == ','; at++) {
        char *unit;
        uint32_t number = (uint32_t)strtoul(at + 1, &unit, 10);
        if (rd_starts_with(unit, " bytes smem"))
            image->shared_bytes = number;
    }
}

/* Options are not recorded in PTX, so a limit reaches the driver only as a directive. */
static void limit_registers(const struct rd_job *job, struct rd_text *ptx)
{
    const char *entry = strstr(ptx->data, ".entry " RD_ENTRY_POINT "(");
    const char *body = entry ? strstr(entry, "\n{") : NULL;
    if (!body)
        return;
    char *text = rd_format(job->arena, "%.*s\n.maxnreg %u%s", (int)(body - ptx->data), ptx->data,
                           register_limit(job->manifest), body);
    *ptx = (struct rd_text){text, strlen(text) + 1};
}

static int compile(const struct rd_job *job, struct rd_image *image, struct rd_error *err)
{
    const struct rd_compile_options *o = &job->manifest->kernel.compile;
    bool ptx = strcmp(job->extension, "ptx") == 0;
    if (rd_nvrtc_compile(job, ptx, image, err))
        return err->status;
    read_usage(image);
    if (ptx && o->max_registers)
        limit_registers(job, &image->bytes);
    if (o->preset == RD_PRESET_DEBUG && !paths_suit_line_info(job))
        image->log = rd_format(
            job->arena, "warning: no line information, as a path has a \" in it\n%s", image->log);
    return 0;
}

const struct rd_toolchain rd_cuda_toolchain = {
    .shims = rd_cuda_shims,
    .is_gpu = true,
    .plan = plan,
    .compile = compile,
};
