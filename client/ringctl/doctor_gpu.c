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
#include "proto/base/paths.h"
#include "proto/base/process.h"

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

static bool node_is_usable(struct doctor_report *report, const char *pattern)
{
    glob_t nodes;
    bool usable = false;

    if (glob(pattern, 0, NULL, &nodes) != 0) {
        add_finding(report, "device_nodes", PROBLEM, "there is no %s", pattern);
        add_remedy(report,
                   "as root, run `nvidia-modprobe -c 0 -u`; start a container with its GPU");
        return false;
    }
    for (size_t i = 0; i < nodes.gl_pathc && !usable; i++)
        usable = eaccess(nodes.gl_pathv[i], R_OK | W_OK) == 0;
    if (!usable) {
        add_finding(report, "device_nodes", PROBLEM, "cannot use %s: %s", nodes.gl_pathv[0],
                    strerror(errno));
        add_remedy(report, "add the daemon's user to the group that `ls -l %s` shows",
                   nodes.gl_pathv[0]);
    }
    globfree(&nodes);
    return usable;
}

/* Only for a driver that did not start: one that did has all the nodes that it needs. */
static void check_nodes(struct doctor_report *report)
{
    if (node_is_usable(report, "/dev/nvidiactl") && node_is_usable(report, "/dev/nvidia-uvm") &&
        node_is_usable(report, "/dev/nvidia[0-9]*"))
        add_finding(report, "device_nodes", FINE, "this user may open them");
}

static void explain_failure(struct doctor_report *report, int result)
{
    const char *text = "an unknown error";

    call.cuGetErrorString(result, &text);
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        add_finding(report, "driver", WARNING,
                    "libcuda.so.1 is the toolkit's stub, so kernels run on the CPU");
        add_remedy(report, "for a GPU, take the toolkit's stubs off LD_LIBRARY_PATH");
    } else if (result == CUDA_ERROR_NO_DEVICE) {
        add_finding(report, "driver", WARNING, "the driver sees no GPU, so kernels run on the CPU");
        add_remedy(report, "for a GPU, check CUDA_VISIBLE_DEVICES and what nvidia-smi lists");
        if (access("/proc/driver/nvidia", F_OK) == 0)
            check_nodes(report);
    } else if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) {
        add_finding(report, "driver", PROBLEM,
                    "libcuda.so.1 and the kernel's module differ in version");
        add_remedy(report, "reboot, as the driver was probably updated; else install it again");
    } else {
        add_finding(report, "driver", PROBLEM, "the driver does not start: %s", text ? text : "?");
        add_remedy(report, "see what nvidia-smi and `dmesg | grep NVRM` say");
        check_nodes(report);
    }
}

static bool start_driver(struct doctor_report *report, int *device)
{
    int result, version = 0;

    if (!load_cuda()) {
        add_finding(report, "driver", WARNING,
                    "no NVIDIA driver (libcuda.so.1), so kernels run on the CPU");
        add_remedy(report, "for a GPU, install NVIDIA's driver; start a container with its GPU");
        return false;
    }
    if ((result = call.cuInit(0)) || (result = call.cuDeviceGet(device, 0))) {
        explain_failure(report, result);
        return false;
    }
    call.cuDriverGetVersion(&version);
    report->driver = (uint32_t)version;
    add_finding(report, "driver", version < OLDEST_DRIVER ? PROBLEM : FINE, "for CUDA %u.%u",
                CUDA_VERSION(version));
    if (version < OLDEST_DRIVER)
        add_remedy(report, "update it to one for CUDA %u.%u or later", CUDA_VERSION(OLDEST_DRIVER));
    add_finding(report, "device_nodes", FINE, "the driver has opened them");
    return true;
}

/* ---- The device ---- */

static void check_device(struct doctor_report *report, int device)
{
    char name[128] = "?", engine[PATH_MAX];
    struct rd_error err;

    call.cuDeviceGetName(name, sizeof name, device);
    report->capability = (uint32_t)(10 * attribute(device, ATTRIBUTE_CAPABILITY_MAJOR) +
                                    attribute(device, ATTRIBUTE_CAPABILITY_MINOR));
    if (!attribute(device, ATTRIBUTE_POSIX_HANDLES)) {
        add_finding(report, "gpu", PROBLEM, "%s cannot share its memory between processes", name);
        add_remedy(report, "choose another with CUDA_VISIBLE_DEVICES, or set `backend: cpu`");
    } else if (attribute(device, ATTRIBUTE_KERNEL_EXEC_TIMEOUT)) {
        add_finding(report, "gpu", WARNING, "%s drives a display, so kernels relaunch every second",
                    name);
        add_remedy(report, "for steady latency, choose another with CUDA_VISIBLE_DEVICES");
    } else {
        add_finding(report, "gpu", FINE, "%s, sm_%u", name, report->capability);
    }
    if (rd_installed_path(engine, RD_CUDA_ENGINE_PROGRAM, &err)) {
        add_finding(report, "engine", PROBLEM, "this ringd was built without the CUDA engine");
        add_remedy(report, "build it again where CUDA's toolkit is installed");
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

static void check_processes(struct doctor_report *report, int device, bool exclusive)
{
    json_object *engine = rd_json_member(report->daemon, "engine", json_type_object);
    bool ours_is_there = !strcmp(rd_json_string(engine, "name", ""), "cuda");
    struct nvml_process processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES, strangers = 0;

    if (!list_processes(device, processes, &count)) {
        add_finding(report, "gpu_processes", WARNING,
                    "NVML (libnvidia-ml.so.1) does not list them");
        add_remedy(report, "install the driver's NVML, or look with nvidia-smi");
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
        add_finding(report, "gpu_processes", exclusive ? PROBLEM : WARNING, "pid %u (%s) %s",
                    processes[i].pid, *name.text ? name.text : "not visible from here",
                    exclusive ? "has the GPU to itself"
                              : "shares the GPU, so calls stall for milliseconds whenever it runs");
        add_remedy(report, "end it, or give it another GPU with CUDA_VISIBLE_DEVICES");
    }
    if (!strangers)
        add_finding(report, "gpu_processes", FINE, "no other process computes on the GPU");
}

static void check_mps(struct doctor_report *report, int device, bool exclusive)
{
    if (!attribute(device, ATTRIBUTE_MPS_ENABLED)) {
        add_finding(report, "mps", FINE, "no MPS daemon serves the GPU");
        return;
    }
    add_finding(
        report, "mps", exclusive ? PROBLEM : WARNING,
        "an MPS daemon serves the GPU; ringd stays out of MPS, where a fault of its own could harm "
        "other clients, so %s",
        exclusive ? "only one of the two can open the GPU" : "the two take turns of milliseconds");
    add_remedy(report,
               "end MPS with `echo quit | nvidia-cuda-mps-control`, or give ringd another GPU");
}

void check_gpu(struct doctor_report *report)
{
    int device, mode;

    if (!start_driver(report, &device))
        return;
    check_device(report, device);
    mode = attribute(device, ATTRIBUTE_COMPUTE_MODE);
    if (mode == COMPUTE_MODE_PROHIBITED) {
        add_finding(report, "compute_mode", PROBLEM, "prohibited, so no process may use the GPU");
        add_remedy(report, "as root, run `nvidia-smi -c DEFAULT`");
    } else {
        add_finding(report, "compute_mode", FINE, mode ? "exclusive to one process" : "default");
    }
    check_mps(report, device, mode == COMPUTE_MODE_EXCLUSIVE_PROCESS);
    check_processes(report, device, mode == COMPUTE_MODE_EXCLUSIVE_PROCESS);
}
