/*
 * As much of libcuda, NVML and NVRTC as `ringctl doctor` asks, in one library. It describes a
 * healthy sm_90, but for what the MOCK_* variables say.
 */
#include <stdio.h>
#include <stdlib.h>

static int setting(const char *name, int otherwise)
{
    const char *value = getenv(name);

    return value ? atoi(value) : otherwise;
}

static int give(int *out, int value)
{
    *out = value;
    return 0;
}

struct process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned instances[2];
};

/* clang-format off */
extern "C" {

int cuInit(unsigned) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int *version) { return give(version, setting("MOCK_DRIVER", 13000)); }
int cuGetErrorString(int, const char **text) { return !(*text = "mock failure"); }
int cuDeviceGet(int *device, int) { return give(device, 0); }
int cuDeviceGetName(char *name, int size, int) { return !snprintf(name, size, "Mock GPU"); }
int cuDeviceGetPCIBusId(char *id, int size, int) { return !snprintf(id, size, "0000:01:00.0"); }

int cuDeviceGetAttribute(int *value, int which, int)
{
    switch (which) {
    case 17: return give(value, setting("MOCK_DISPLAY", 0));
    case 20: return give(value, setting("MOCK_MODE", 0));
    case 75: return give(value, setting("MOCK_MAJOR", 9));
    case 103: return give(value, 1);
    case 133: return give(value, setting("MOCK_MPS", 0));
    default: return give(value, 0);
    }
}

int nvmlInit_v2() { return setting("MOCK_NVML", 0); }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const void **to) { return !(*to = id); }

int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *count, process *list)
{
    *list = {(unsigned)setting("MOCK_STRANGER", 0), 1 << 20, {}};
    *count = list->pid != 0;
    return 0;
}

int nvrtcVersion(int *major, int *minor)
{
    return give(major, setting("MOCK_NVRTC_MAJOR", 13)) + give(minor, setting("MOCK_NVRTC_MINOR", 0));
}

int nvrtcGetNumSupportedArchs(int *count) { return give(count, 2); }
int nvrtcGetSupportedArchs(int *archs) { return give(archs, 75) + give(archs + 1, 90); }

/* These are looked up, and never called. */
char nvrtcGetErrorString, nvrtcCreateProgram, nvrtcCompileProgram, nvrtcDestroyProgram;
char nvrtcGetProgramLogSize, nvrtcGetProgramLog, nvrtcGetPTXSize, nvrtcGetPTX;
char nvrtcGetCUBINSize, nvrtcGetCUBIN;

}
/* clang-format on */
