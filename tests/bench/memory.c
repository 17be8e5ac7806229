/* The models' memory: on the GPU at rest, and on the host while an index is put. */
#include "tests/bench/memory.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define MIB 1048576.0
#define ALLOWED_SHARE 0.05
#define ALLOWED_INDEX_SHARE 0.6 /* for its narrow copy */
#define ALLOWED_MIB 64
#define REST_NS (200 * RD_MS) /* for the daemon to notice that its last caller has left */

double bench_gpu_mib(void)
{
    const char *argv[] = {"nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits",
                          NULL};
    struct bench_process process;
    struct rd_error err;
    char lines[1024] = "";
    int output = memfd_create("nvidia-smi", MFD_CLOEXEC);

    if (output < 0)
        return NAN;

    bool failed = bench_spawn_tool(&process, argv, output, -1, -1, &err) ||
                  bench_finish(&process, rd_now_ns() + 10 * RD_SECOND, &err) ||
                  pread(output, lines, sizeof lines - 1, 0) < 0;
    double total = 0;

    close(output);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        total += strtod(line, NULL);
    return failed || total == 0 ? NAN : total;
}

double bench_arrays_mib(const struct bench_rig *rig, const char *models)
{
    char pattern[PATH_MAX];
    struct stat info;
    double bytes = 0;
    glob_t files;

    snprintf(pattern, sizeof pattern, "%s/%s/*.npy", rig->daemon.directory, models);
    if (glob(pattern, 0, NULL, &files))
        return 0;
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (!stat(files.gl_pathv[i], &info))
            bytes += (double)info.st_size;
    globfree(&files);
    return bytes / MIB;
}

static double arrays_mib(const struct bench_rig *rig)
{
    double mib = 0;

    for (size_t kind = 0; kind < BENCH_KINDS; kind++)
        if (rig->loaded[kind])
            mib += bench_arrays_mib(rig, rig->loaded[kind]->name);
    return mib;
}

int bench_beyond_arrays(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    if (bench_on_cpu(rig))
        return rd_fail(err, BENCH_SKIP, "ringd is on the CPU engine");
    bench_sleep(REST_NS);

    double beyond = bench_gpu_mib() - rig->empty_gpu_mib - arrays_mib(rig);

    if (isnan(beyond))
        return rd_fail(err, BENCH_SKIP, "nvidia-smi does not say what memory is in use");
    result->figures[BENCH_GPU_MEMORY] = beyond;
    return RINGD_OK;
}

int bench_allowance(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    double index = bench_arrays_mib(rig, rig->loaded[BENCH_SEARCH]->name);

    (void)err;
    result->figures[BENCH_GPU_MEMORY] =
        ALLOWED_INDEX_SHARE * index + ALLOWED_SHARE * (arrays_mib(rig) - index) + ALLOWED_MIB;
    return RINGD_OK;
}

int bench_put_peaks(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    const struct bench_model_state *index = &rig->states[rig->loaded[BENCH_SEARCH] - bench_models];

    if (!index->ringctl_peak || !index->broker_peak || !index->engine_peak)
        return rd_fail(err, BENCH_SKIP, "this system does not tell a process's peak memory");
    result->figures[BENCH_RINGCTL_PEAK] = (double)index->ringctl_peak / MIB;
    result->figures[BENCH_BROKER_PEAK] = (double)index->broker_peak / MIB;
    result->figures[BENCH_ENGINE_PEAK] = (double)index->engine_peak / MIB;
    return RINGD_OK;
}
