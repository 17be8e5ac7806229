/*
 * What ringctl doctor checks of the GPU: the driver, its device nodes, the compute mode, and who
 * else is there. NVIDIA's libraries are loaded by name, so that ringctl starts without them.
 */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ringctl/doctor.h"
#include "proto/paths.h"
#include "proto/process.h"

#define OLDEST_DRIVER 12000
#define MAX_PROCESSES 256

/* From cuda.h and nvml.h, whose numbers, layouts and signatures are their ABI. */
enum {
    CUDA_ERROR_STUB_LIBRARY = 34,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,

    ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17,
    ATTRIBUTE_COMPUTE_MODE = 20,
    ATTRIBUTE_CAPABILITY_MAJOR = 75,
    ATTRIBUTE_CAPABILITY_MINOR = 76,
    ATTRIBUTE_POSIX_HANDLES = 103,
    ATTRIBUTE_MPS_ENABLED = 133,

    COMPUTE_MODE_PROHIBITED = 2,
    COMPUTE_MODE_EXCLUSIVE_PROCESS = 3,
};

struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

#define CUDA_CALLS(X)                                            \
    X(cuInit, (unsigned flags))                                  \
    X(cuDriverGetVersion, (int *version))                        \
    X(cuGetErrorString, (int result, const char **text))         \
    X(cuDeviceGet, (int *device, int ordinal))                   \
    X(cuDeviceGetName, (char *name, int size, int device))       \
    X(cuDeviceGetAttribute, (int *value, int which, int device)) \
    X(cuDeviceGetPCIBusId, (char *id, int size, int device))

#define NVML_CALLS(X)                                                    \
    X(nvmlInit_v2, (void))                                               \
    X(nvmlShutdown, (void))                                              \
    X(nvmlDeviceGetHandleByPciBusId_v2, (const char *id, void **device)) \
    X(nvmlDeviceGetComputeRunningProcesses_v3, (void *, unsigned *, struct nvml_process *))

static struct {
#define MEMBER(name, parameters) int(*name) parameters;
    CUDA_CALLS(MEMBER)
    NVML_CALLS(MEMBER)
#undef MEMBER
} call;

#define LOOK_UP(name, parameters) &&(*(void **)&call.name = dlsym(library, #name))

static bool load_cuda(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);

    return library CUDA_CALLS(LOOK_UP);
}

static bool load_nvml(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);

    return library NVML_CALLS(LOOK_UP);
}

static int attribute(int device, int which)
{
    int value = 0;

    call.cuDeviceGetAttribute(&value, which, device);
    return value;
}

/* ---- The driver ---- */

static bool node_is_usable(struct examination *exam, const char *pattern)
{
    glob_t nodes;
    bool usable = false;

    if (glob(pattern, 0, NULL, &nodes) != 0) {
        find(exam, "device_nodes", PROBLEM, "there is no %s", pattern);
        remedy(exam, "as root, run `nvidia-modprobe -c 0 -u`; start a container with its GPU");
        return false;
    }
    for (size_t i = 0; i < nodes.gl_pathc && !usable; i++)
        usable = eaccess(nodes.gl_pathv[i], R_OK | W_OK) == 0;
    if (!usable) {
        find(exam, "device_nodes", PROBLEM, "cannot use %s: %s", nodes.gl_pathv[0],
             strerror(errno));
        remedy(exam, "add the daemon's user to the group that `ls -l %s` shows", nodes.gl_pathv[0]);
    }
    globfree(&nodes);
    return usable;
}

/* Only for a driver that did not start: one that did has all the nodes that it needs. */
static void examine_nodes(struct examination *exam)
{
    if (node_is_usable(exam, "/dev/nvidiactl") && node_is_usable(exam, "/dev/nvidia-uvm") &&
        node_is_usable(exam, "/dev/nvidia[0-9]*"))
        find(exam, "device_nodes", FINE, "this user may open them");
}

static void explain_failure(struct examination *exam, int result)
{
    const char *text = "an unknown error";

    call.cuGetErrorString(result, &text);
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        find(exam, "driver", WARNING,
             "libcuda.so.1 is the toolkit's stub, so kernels run on the CPU");
        remedy(exam, "for a GPU, take the toolkit's stubs off LD_LIBRARY_PATH");
    } else if (result == CUDA_ERROR_NO_DEVICE) {
        find(exam, "driver", WARNING, "the driver sees no GPU, so kernels run on the CPU");
        remedy(exam, "for a GPU, check CUDA_VISIBLE_DEVICES and what nvidia-smi lists");
        if (access("/proc/driver/nvidia", F_OK) == 0)
            examine_nodes(exam);
    } else if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) {
        find(exam, "driver", PROBLEM, "libcuda.so.1 and the kernel's module differ in version");
        remedy(exam, "reboot, as the driver was probably updated; else install it again");
    } else {
        find(exam, "driver", PROBLEM, "the driver does not start: %s", text ? text : "?");
        remedy(exam, "see what nvidia-smi and `dmesg | grep NVRM` say");
        examine_nodes(exam);
    }
}

static bool start_driver(struct examination *exam, int *device)
{
    int result, version = 0;

    if (!load_cuda()) {
        find(exam, "driver", WARNING, "no NVIDIA driver (libcuda.so.1), so kernels run on the CPU");
        remedy(exam, "for a GPU, install NVIDIA's driver; start a container with its GPU");
        return false;
    }
    if ((result = call.cuInit(0)) || (result = call.cuDeviceGet(device, 0))) {
        explain_failure(exam, result);
        return false;
    }
    call.cuDriverGetVersion(&version);
    exam->driver = (uint32_t)version;
    find(exam, "driver", version < OLDEST_DRIVER ? PROBLEM : FINE, "for CUDA %u.%u",
         CUDA_VERSION(version));
    if (version < OLDEST_DRIVER)
        remedy(exam, "update it to one for CUDA %u.%u or later", CUDA_VERSION(OLDEST_DRIVER));
    find(exam, "device_nodes", FINE, "the driver has opened them");
    return true;
}

/* ---- The device ---- */

static void examine_device(struct examination *exam, int device)
{
    char name[128] = "?", engine[PATH_MAX];
    struct rd_error err;

    call.cuDeviceGetName(name, sizeof name, device);
    exam->capability = (uint32_t)(10 * attribute(device, ATTRIBUTE_CAPABILITY_MAJOR) +
                                  attribute(device, ATTRIBUTE_CAPABILITY_MINOR));
    if (!attribute(device, ATTRIBUTE_POSIX_HANDLES)) {
        find(exam, "gpu", PROBLEM, "%s cannot share its memory between processes", name);
        remedy(exam, "choose another with CUDA_VISIBLE_DEVICES, or set `backend: cpu`");
    } else if (attribute(device, ATTRIBUTE_KERNEL_EXEC_TIMEOUT)) {
        find(exam, "gpu", WARNING, "%s drives a display, so kernels relaunch every second", name);
        remedy(exam, "for steady latency, choose another with CUDA_VISIBLE_DEVICES");
    } else {
        find(exam, "gpu", FINE, "%s, sm_%u", name, exam->capability);
    }
    if (rd_installed_path(engine, RD_CUDA_ENGINE_PROGRAM, &err)) {
        find(exam, "engine", PROBLEM, "this ringd was built without the CUDA engine");
        remedy(exam, "build it again where CUDA's toolkit is installed");
    }
}

/* Returns false if NVML cannot say. */
static bool list_processes(int device, struct nvml_process *processes, unsigned *count)
{
    char bus_id[32];
    void *handle;
    bool listed;

    if (call.cuDeviceGetPCIBusId(bus_id, sizeof bus_id, device) || !load_nvml() ||
        call.nvmlInit_v2())
        return false;
    listed = !call.nvmlDeviceGetHandleByPciBusId_v2(bus_id, &handle) &&
             !call.nvmlDeviceGetComputeRunningProcesses_v3(handle, count, processes);
    call.nvmlShutdown();
    return listed;
}

static void examine_processes(struct examination *exam, int device, bool exclusive)
{
    json_object *engine = rd_json_member(exam->daemon, "engine", json_type_object);
    bool ours_is_there = !strcmp(rd_json_string(engine, "name", ""), "cuda");
    struct nvml_process processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES, strangers = 0;

    if (!list_processes(device, processes, &count)) {
        find(exam, "gpu_processes", WARNING, "NVML (libnvidia-ml.so.1) does not list them");
        remedy(exam, "install the driver's NVML, or look with nvidia-smi");
        return;
    }
    /* In a container NVML may give the host's ids, so a lone process is taken to be our engine. */
    for (unsigned i = 0; i < count && !(ours_is_there && count == 1); i++) {
        struct rd_process_name name = rd_process_name((pid_t)processes[i].pid);

        /* Without the admin socket, an engine is known only by its name, which Linux cuts short. */
        if (engine ? processes[i].pid == rd_json_u64(engine, "pid", 0)
                   : !strcmp(name.text, "ringd-engine-cu"))
            continue;
        strangers++;
        find(exam, "gpu_processes", exclusive ? PROBLEM : WARNING, "pid %u (%s) %s",
             processes[i].pid, *name.text ? name.text : "not visible from here",
             exclusive ? "has the GPU to itself"
                       : "shares the GPU, so calls stall for milliseconds whenever it runs");
        remedy(exam, "end it, or give it another GPU with CUDA_VISIBLE_DEVICES");
    }
    if (!strangers)
        find(exam, "gpu_processes", FINE, "no other process computes on the GPU");
}

static void examine_mps(struct examination *exam, int device, bool exclusive)
{
    if (!attribute(device, ATTRIBUTE_MPS_ENABLED)) {
        find(exam, "mps", FINE, "no MPS daemon serves the GPU");
        return;
    }
    find(
        exam, "mps", exclusive ? PROBLEM : WARNING,
        "an MPS daemon serves the GPU; ringd stays out of MPS, where a fault of its own could harm "
        "other clients, so %s",
        exclusive ? "only one of the two can open the GPU" : "the two take turns of milliseconds");
    remedy(exam, "end MPS with `echo quit | nvidia-cuda-mps-control`, or give ringd another GPU");
}

void examine_gpu(struct examination *exam)
{
    int device, mode;

    if (!start_driver(exam, &device))
        return;
    examine_device(exam, device);
    mode = attribute(device, ATTRIBUTE_COMPUTE_MODE);
    if (mode == COMPUTE_MODE_PROHIBITED) {
        find(exam, "compute_mode", PROBLEM, "prohibited, so no process may use the GPU");
        remedy(exam, "as root, run `nvidia-smi -c DEFAULT`");
    } else {
        find(exam, "compute_mode", FINE, mode ? "exclusive to one process" : "default");
    }
    examine_mps(exam, device, mode == COMPUTE_MODE_EXCLUSIVE_PROCESS);
    examine_processes(exam, device, mode == COMPUTE_MODE_EXCLUSIVE_PROCESS);
}
