// A stand-in for the driver that starts in cuInit, and has contexts. It adds to those in tests/standin.
// The primary context of device N is N + 1. `waits` counts the waits in each context.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEVICES = 3, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201 };

int retains[DEVICES], waits[16];
int wait_ms;
static int has_started;
static __thread uintptr_t stack[8];
static __thread int depth;

int cuInit(unsigned flags) {
    const char *tool = getenv("CUDA_INJECTION64_PATH");
    void *library = tool && !has_started ? dlopen(tool, RTLD_LAZY) : NULL;
    if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
    has_started = 1;
    return 0;
}

int cuDeviceGetCount(int *count) {
    if (!has_started) return NOT_INITIALIZED;
    *count = DEVICES;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *is_active = retains[device] > 0; return 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { retains[device]++; *context = device + 1; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { retains[device]--; return 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { stack[++depth] = context; return 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { *context = stack[depth--]; return 0; }
int cuCtxGetCurrent(uintptr_t *context) { *context = stack[depth]; return 0; }

int cuCtxSynchronize(void) {
    if (!depth) return INVALID_CONTEXT;
    waits[stack[depth]]++;
    usleep(1000 * wait_ms);
    return 0;
}
