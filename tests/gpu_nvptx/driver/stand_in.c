/* A stand-in libcuda.so.1. It enforces the driver's rules about the process and the thread (started,
   not forked, a context current), and hands every call to the device in stand_in_device.py. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201 };
enum { MAX_DEPTH = 8 };
enum Needs { NOTHING, STARTED, CONTEXT };

typedef uint64_t word;
typedef int (*Handler)(const char *name, word context, const word *arguments, int count);

static Handler handler;
static int at_once;
static pid_t started_in;
static _Thread_local word contexts[MAX_DEPTH + 1];
static _Thread_local int depth;

void stand_in_attach(Handler device) { handler = device; }

static int forward(const char *name, enum Needs needs, const word *arguments, int count) {
    if (at_once && strcmp(name, "cuMemAlloc")) return SUCCESS;
    int forked = started_in && started_in != getpid();
    if (!handler || (needs != NOTHING && (!started_in || forked))) return NOT_INITIALIZED;
    if (needs == CONTEXT && !contexts[depth]) return INVALID_CONTEXT;
    return handler(name, contexts[depth], arguments, count);
}

/* For timing the host: calls succeed and do nothing. */
void stand_in_return_at_once(int on) { at_once = on; }

/* For the stand-ins of NVIDIA's libraries. */
int stand_in_forward(const char *name, const word *arguments, int count) {
    return forward(name, CONTEXT, arguments, count);
}

/* nvmath-python looks this one up by name. */
int cuDriverGetVersion(word out) { return forward("cuDriverGetVersion", NOTHING, &out, 1); }

static int cuInit(unsigned flags) {
    if (started_in && started_in != getpid()) return NOT_INITIALIZED;
    int status = forward("cuInit", NOTHING, (word[]){flags}, 1);
    if (status == SUCCESS) started_in = getpid();
    return status;
}

static int cuCtxPushCurrent(word context) {
    int status = depth < MAX_DEPTH ? forward("cuCtxPushCurrent", STARTED, &context, 1) : INVALID_CONTEXT;
    if (status == SUCCESS) contexts[++depth] = context;
    return status;
}

static int cuCtxPopCurrent(word *out) {
    int status = forward("cuCtxPopCurrent", CONTEXT, NULL, 0);
    if (depth && out) *out = contexts[depth];
    if (depth) depth--;
    return status;
}

static int cuCtxGetCurrent(word *out) {
    *out = contexts[depth];
    return SUCCESS;
}

static int cuCtxSynchronize(void) { return forward("cuCtxSynchronize", CONTEXT, NULL, 0); }

/* Pointers, handles and sizes are all words. A version is that of the signature written here: the
   driver gives older callers a different function under the same name. */
#define ENTRY_POINTS(X) \
    X(cuGetErrorString, 6000, NOTHING, (int status, word out), status, out) \
    X(cuDeviceGetCount, 2000, STARTED, (word out), out) \
    X(cuDeviceGet, 2000, STARTED, (word out, int ordinal), out, ordinal) \
    X(cuDeviceGetName, 2000, STARTED, (word out, int length, int device), out, length, device) \
    X(cuDeviceGetAttribute, 2000, STARTED, (word out, int which, int device), out, which, device) \
    X(cuDeviceTotalMem, 3020, STARTED, (word out, int device), out, device) \
    X(cuDevicePrimaryCtxRetain, 7000, STARTED, (word out, int device), out, device) \
    X(cuStreamCreate, 2000, CONTEXT, (word out, unsigned flags), out, flags) \
    X(cuStreamSynchronize, 2000, CONTEXT, (word stream), stream) \
    X(cuStreamWaitEvent, 3020, CONTEXT, (word stream, word event, unsigned flags), stream, event, flags) \
    X(cuEventCreate, 2000, CONTEXT, (word out, unsigned flags), out, flags) \
    X(cuEventRecord, 2000, CONTEXT, (word event, word stream), event, stream) \
    X(cuPointerGetAttribute, 4000, STARTED, (word out, int which, word address), out, which, address) \
    X(cuMemAlloc, 3020, CONTEXT, (word out, word size), out, size) \
    X(cuMemFree, 3020, CONTEXT, (word address), address) \
    X(cuMemHostAlloc, 2020, CONTEXT, (word out, word size, unsigned flags), out, size, flags) \
    X(cuMemcpyHtoDAsync, 3020, CONTEXT, (word to, word from, word size, word stream), to, from, size, stream) \
    X(cuMemcpyDtoHAsync, 3020, CONTEXT, (word to, word from, word size, word stream), to, from, size, stream) \
    X(cuMemcpyDtoDAsync, 3020, CONTEXT, (word to, word from, word size, word stream), to, from, size, stream) \
    X(cuModuleLoadDataEx, 2010, CONTEXT, (word out, word image, unsigned count, word options, word values), \
      out, image, count, options, values) \
    X(cuModuleGetFunction, 2000, CONTEXT, (word out, word module, word name), out, module, name) \
    X(cuModuleUnload, 2000, CONTEXT, (word module), module) \
    X(cuLaunchKernel, 4000, CONTEXT, \
      (word kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
       unsigned shared, word stream, word parameters, word extra), \
      kernel, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra) \
    X(cuGraphCreate, 10000, CONTEXT, (word out, unsigned flags), out, flags) \
    X(cuGraphAddKernelNode, 12000, CONTEXT, (word out, word graph, word after, word count, word node), \
      out, graph, after, count, node) \
    X(cuGraphInstantiateWithFlags, 11040, CONTEXT, (word out, word graph, word flags), out, graph, flags) \
    X(cuGraphDestroy, 10000, CONTEXT, (word graph), graph) \
    X(cuGraphLaunch, 10000, CONTEXT, (word graph, word stream), graph, stream) \
    X(cuGraphExecDestroy, 10000, CONTEXT, (word graph), graph)

#define DEFINE(name, version, needs, parameters, ...) \
    static int name parameters { \
        word arguments[] = {__VA_ARGS__}; \
        return forward(#name, needs, arguments, sizeof arguments / sizeof(word)); \
    }
ENTRY_POINTS(DEFINE)

int cuGetProcAddress_v2(const char *name, void **function, int version, word flags, int *outcome);

#define LIST(name, version, ...) {#name, version, (void *)name},
static const struct {
    const char *name;
    int version;
    void *function;
} table[] = {
    {"cuGetProcAddress", 12000, (void *)cuGetProcAddress_v2},
    LIST(cuInit, 2000, ) LIST(cuCtxPushCurrent, 4000, ) LIST(cuCtxPopCurrent, 4000, )
    LIST(cuDriverGetVersion, 2020, ) LIST(cuCtxGetCurrent, 4000, ) LIST(cuCtxSynchronize, 2000, ) ENTRY_POINTS(LIST)
};

/* cuda-bindings finds everything else through this, and takes NULL to mean "not in this driver". */
int cuGetProcAddress_v2(const char *name, void **function, int version, word flags, int *outcome) {
    (void)flags;
    *function = NULL;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (!strcmp(name, table[i].name) && version >= table[i].version) *function = table[i].function;
    if (outcome) *outcome = *function == NULL;
    return SUCCESS;
}
