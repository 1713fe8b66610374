// The floor of tracing: CUPTI with the same kinds of record, and callbacks that do nothing.
// nvcc -shared -Xcompiler -fPIC bare.c -lcupti -o bare.so; CUDA_INJECTION64_PATH=$PWD/bare.so ./program
#include <cupti.h>
#include <stdlib.h>
#include <string.h>

static void on_call(void* own, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {}

static void on_request(uint8_t** buffer, size_t* size, size_t* most) {
    *buffer = malloc(*size = 1 << 20);
    *most = 0;
}

static void on_complete(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size, size_t used) {
    free(buffer);
}

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    uint8_t on = 1;
    size_t size = sizeof on;
    if (cuptiSubscribe(&subscriber, on_call, NULL)) abort();
    for (CUpti_CallbackId id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; id++) {
        const char* name = "";
        cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name);
        if (name && (strstr(name, "Launch") || strstr(name, "Memcpy") || strstr(name, "Synchronize")))
            cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
    cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &size, &on);
    if (cuptiActivityRegisterCallbacks(on_request, on_complete)) abort();
    if (cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) abort();
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    return 1;
}
