/*
 * One compilation, and its steps: generate the sources, let a toolchain plan, look in the cache,
 * compile, and store. Everything that decides the image is in the job before the cache is asked.
 */
#ifndef RD_JOB_H
#define RD_JOB_H

#include "daemon/compiler/base/support.h"
#include "daemon/compiler/data_file.h"
#include "daemon/compiler/manifest/manifest.h"

#define RD_MAIN_FILE "daemon/dispatch/main.cu"
#define RD_ENTRY_POINT "ringd_dispatch"

/* A file that exists only in this program. */
struct rd_source {
    const char *name; /* as it is included; NULL ends a list */
    const char *text;
};

/* From the build (embed.cmake): kernel.h with the dispatch loop, and each target's stand-ins. */
extern const struct rd_source rd_runtime_sources[], rd_cuda_shims[], rd_cpu_shims[];

enum rd_generated {
    RD_GENERATED_PLAN,
    RD_GENERATED_TYPES,
    RD_GENERATED_HANDLERS,
    RD_GENERATED_SOURCE, /* the author's */
    RD_GENERATED_COUNT,
};

struct rd_image {
    struct rd_text bytes;
    char *path; /* in the cache */
    uint32_t registers;
    uint32_t shared_bytes; /* static; the scratch comes on top */
    bool has_variables;    /* see variables.c */
    bool cached;           /* it was there already */
    char *log;             /* what the compiler had to say, or NULL */
};

struct rd_job;

struct rd_toolchain {
    const struct rd_source *shims;
    bool is_gpu;
    /* Sets the job's version, options, arch and extension. */
    int (*plan)(struct rd_job *job, struct rd_error *err);
    /* Fills in all of `image` but its path. With RINGD_E_COMPILE, the log tells why. */
    int (*compile)(const struct rd_job *job, struct rd_image *image, struct rd_error *err);
};

extern const struct rd_toolchain rd_cuda_toolchain, rd_cpu_toolchain;

struct rd_job {
    struct rd_arena *arena; /* of all that the compilation allocates, the image too */
    const struct rd_manifest *manifest;
    const struct rd_toolchain *toolchain;
    const char *cache_dir;
    const char *root;   /* that a stored kernel's files are laid out under, or NULL */
    struct rd_arch gpu; /* 0 if unknown; only --arch gives more than a capability */
    uint32_t driver;    /* its CUDA version; 0 if unknown */

    const struct rd_data_file *data_files; /* what it is made from, besides text */
    size_t data_file_count;

    struct rd_strings names, texts; /* of the sources: those of rd_generated, then the embedded */
    struct rd_strings search_dirs;  /* the source's folder, then `include_dirs` */

    char *version; /* tells this compiler from any other */
    struct rd_strings options;
    char arch[24];
    const char *extension;
};

/* generate.c: fills in the job's sources and search_dirs. */
int rd_generate(struct rd_job *job, struct rd_error *err);

/* The declaration that message `index` needs of its handler. */
void rd_write_signature(FILE *out, const struct rd_manifest *manifest, unsigned index,
                        const char *name, bool restricted);

/* probe.c: describes the toolchain of a job that has no manifest. */
int rd_probe(struct rd_job *job, json_object *result, struct rd_error *err);

/* constants.c: a parameter's part of ringd_plan.h. */
void rd_write_param(FILE *out, const struct rd_param *param);

/* routes.c: their parts of ringd_plan.h and ringd_types.h. */
void rd_write_routes(FILE *out, const struct rd_manifest *manifest);
void rd_write_route_types(FILE *out, const struct rd_manifest *manifest);

/* What message `index` builds in `out`: its reply, or whatever it may forward instead. */
struct rd_reply_room {
    uint32_t size, max_size; /* without spans, and with them */
};

struct rd_reply_room rd_reply_room(const struct rd_manifest *manifest, unsigned index);

/*
 * variables.c: whether compiled code has `__device__` or static variables. They lie in the loaded
 * code, so kernels that have any must each load their own copy of it. When in doubt, it has.
 */
bool rd_ptx_has_variables(struct rd_arena *arena, const char *ptx);
bool rd_shared_object_has_variables(const struct rd_text *image);

/* diagnose.c: a compiler's log as the author should read it. */
char *rd_tidy_log(struct rd_arena *arena, const char *log);
char *rd_explain_failure(const struct rd_job *job, const char *log);

#endif
