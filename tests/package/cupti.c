// Stands in front of the libcupti in tests/standin. It adds a rival subscriber that can leave, and
// the callbacks for contexts that the program makes itself.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

enum { DRIVER_API = 1, RESOURCE = 3, CONTEXT_DESTROY_STARTING = 2, CREATE_ID = 63, MULTIPLE_SUBSCRIBERS = 39 };

typedef void (*Callback)(void *, int domain, int id, const void *data);

int is_taken;
static Callback subscriber;

int cuptiSubscribe(void *handle, Callback callback, void *data) {
    if (is_taken) return MULTIPLE_SUBSCRIBERS;
    subscriber = callback;
    return ((typeof(cuptiSubscribe) *)dlsym(RTLD_NEXT, "cuptiSubscribe"))(handle, callback, data);
}

int cuptiGetCallbackName(int domain, int id, const char **name) {
    if (domain != DRIVER_API || id != CREATE_ID)
        return ((typeof(cuptiGetCallbackName) *)dlsym(RTLD_NEXT, "cuptiGetCallbackName"))(domain, id, name);
    *name = "cuCtxCreate_v2";
    return 0;
}

void create_context(int handle) {
    uintptr_t context = handle, *parameters[3] = {&context};
    int status = 0;
    // CUpti_CallbackData, whose first field is 0 on entry and 1 on exit.
    const void *data[9] = {0, "cuCtxCreate_v2", parameters, &status};
    subscriber(0, DRIVER_API, CREATE_ID, data);
    data[0] = (void *)1;
    subscriber(0, DRIVER_API, CREATE_ID, data);
}

void destroy_context(int handle) {
    uintptr_t data[3] = {handle};
    subscriber(0, RESOURCE, CONTEXT_DESTROY_STARTING, data);
}
