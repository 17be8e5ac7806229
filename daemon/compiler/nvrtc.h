/* NVRTC, loaded at run time, so that ringd-compile builds and starts without the toolkit. */
#ifndef RD_NVRTC_H
#define RD_NVRTC_H

#include <limits.h>

#include "daemon/compiler/job.h"

#define RD_MAX_ARCHS 64

#define RD_PTXAS_VERBOSE "-Xptxas=--verbose"

struct rd_nvrtc_info {
    uint32_t version; /* 13000 for 13.0, as the driver counts */
    int arch_count;
    int archs[RD_MAX_ARCHS];    /* 90 for sm_90, ascending */
    char build[64];             /* tells apart releases of one version */
    char include_dir[PATH_MAX]; /* the toolkit's headers; empty if they are not installed */
};

/* Fails with RINGD_E_UNSUPPORTED where there is no NVRTC. */
int rd_nvrtc_load(struct rd_arena *arena, struct rd_nvrtc_info *info, struct rd_error *err);

/* Compiles the job's sources with its options, to PTX or a cubin. Sets image->bytes and log. */
int rd_nvrtc_compile(const struct rd_job *job, bool ptx, struct rd_image *image,
                     struct rd_error *err);

/* target.c */
struct rd_code_target {
    struct rd_arch arch;
    bool ptx;
};

/* What to compile for, so that the job's GPU and driver can load it. */
int rd_choose_target(const struct rd_job *job, const struct rd_nvrtc_info *nvrtc,
                     struct rd_code_target *target, struct rd_error *err);

#endif
