/* What every launcher needs around its steps. It is both C and C++, and includes none of CUDA's
   headers. FUNCTIONS, STATUS_GPU and STATUS_MEMORY are defined before this text. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct CUstream_st *Stream;

#ifdef __cplusplus
extern "C" {
#endif
int cuCtxGetId(void *context, unsigned long long *id);
int cuGetErrorString(int status, const char **text);
int cuThreadExchangeStreamCaptureMode(int *mode);
int cuStreamCreate(Stream *stream, unsigned flags);
int cuStreamDestroy_v2(Stream stream);
int cuStreamIsCapturing(Stream stream, int *status);
int cuStreamSynchronize(Stream stream);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **kernel, void *module, const char *name);
int cuFuncSetAttribute(void *kernel, int attribute, int value);
int cuLaunchKernel(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared, Stream stream, void **values, void **extra);
int cuMemAlloc_v2(int64_t *address, size_t bytes);
int cuMemAllocAsync(int64_t *address, size_t bytes, Stream stream);
int cuMemFreeAsync(int64_t address, Stream stream);
int cuMemcpyHtoDAsync_v2(int64_t target, const void *source, size_t bytes, Stream stream);
int cuMemcpyDtoHAsync_v2(void *target, int64_t source, size_t bytes, Stream stream);
#ifdef __cplusplus
}
#endif

enum { OUT_OF_MEMORY = 2, NON_BLOCKING = 1, RELAXED_CAPTURE = 2, MAX_SHARED_BYTES = 8 };

/* One function, as it was compiled. Each list ends with a null. */
struct Kernel { const char *name; int threads, shared; };
struct Constant { const void *data; size_t bytes; };
struct Program { int number; const void *cubin; const struct Kernel *kernels; const struct Constant *constants; };

/* What a context has been given. None of it is freed, because a graph may use it. */
struct Loaded { void *module, **kernels; int64_t *constants; int isReady; };
struct Context { unsigned long long id; struct Context *next; void *handles[2]; struct Loaded functions[FUNCTIONS]; };

/* After the first failure, each step does nothing. */
struct Call { Stream stream; const struct Program *program; struct Context *context; struct Loaded *loaded; int status; };

static pthread_mutex_t contextsLock = PTHREAD_MUTEX_INITIALIZER;
static struct Context *contexts;
static __thread char failure[256];

static void fail(struct Call *call, int status, const char *what, const char *why, int code) {
    if (call->status) return;
    snprintf(failure, sizeof failure, "%s: %s (%d)", what, why, code);
    call->status = status;
}

static void check(struct Call *call, const char *what, int code) {
    const char *why = NULL;
    if (!code) return;
    cuGetErrorString(code, &why);
    fail(call, code == OUT_OF_MEMORY ? STATUS_MEMORY : STATUS_GPU, what, why ? why : "unknown", code);
}

#define TRY(call, function, ...) \
    do { if (!(call)->status) check(call, #function, function(__VA_ARGS__)); } while (0)

static void *zeros(struct Call *call, size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail(call, STATUS_MEMORY, "calloc", "out of memory", 0);
    return memory;
}

/* After a failure, the next call goes on from there. */
static void load(struct Call *call) {
    const struct Program *program = call->program;
    struct Loaded *loaded = call->loaded;
    size_t kernels = 0, constants = 0;
    Stream own = NULL;
    while (program->kernels[kernels].name) kernels++;
    while (program->constants[constants].data) constants++;
    if (!loaded->kernels) loaded->kernels = (void **)zeros(call, kernels, sizeof(void *));
    if (!loaded->constants) loaded->constants = (int64_t *)zeros(call, constants, sizeof(int64_t));
    if (!loaded->module) TRY(call, cuModuleLoadData, &loaded->module, program->cubin);
    for (size_t n = 0; n < kernels; n++) {
        const struct Kernel *kernel = &program->kernels[n];
        TRY(call, cuModuleGetFunction, &loaded->kernels[n], loaded->module, kernel->name);
        if (kernel->shared > 48 << 10) TRY(call, cuFuncSetAttribute, loaded->kernels[n], MAX_SHARED_BYTES, kernel->shared);
    }
    if (constants) TRY(call, cuStreamCreate, &own, NON_BLOCKING);
    for (size_t n = 0; n < constants && !call->status; n++) {
        const struct Constant *constant = &program->constants[n];
        if (!loaded->constants[n]) TRY(call, cuMemAlloc_v2, &loaded->constants[n], constant->bytes + 1);
        TRY(call, cuMemcpyHtoDAsync_v2, loaded->constants[n], constant->data, constant->bytes, own);
    }
    if (own) {
        TRY(call, cuStreamSynchronize, own);
        cuStreamDestroy_v2(own);
    }
    loaded->isReady = !call->status;
}

static struct Call begin(const struct Program *program, Stream stream) {
    struct Call call = {stream, program, NULL, NULL, 0};
    unsigned long long id = 0;
    int mode = RELAXED_CAPTURE;
    TRY(&call, cuCtxGetId, NULL, &id);
    if (call.status) return call;
    pthread_mutex_lock(&contextsLock);
    for (call.context = contexts; call.context && call.context->id != id;) call.context = call.context->next;
    if (!call.context && (call.context = (struct Context *)zeros(&call, 0, sizeof(struct Context)))) {
        call.context->id = id, call.context->next = contexts;
        contexts = call.context;
    }
    if (call.context && !(call.loaded = &call.context->functions[program->number])->isReady) {
        cuThreadExchangeStreamCaptureMode(&mode);
        load(&call);
        cuThreadExchangeStreamCaptureMode(&mode);
    }
    pthread_mutex_unlock(&contextsLock);
    return call;
}

static inline int64_t borrow(struct Call *call, int64_t bytes) {
    int64_t address = 0;
    if (bytes > 0) TRY(call, cuMemAllocAsync, &address, (size_t)bytes, call->stream);
    return address;
}

static inline void giveBack(struct Call *call, int64_t address) {
    if (address) check(call, "cuMemFreeAsync", cuMemFreeAsync(address, call->stream));
}

/* `pointers` has room for `count`. */
static inline void launch(struct Call *call, int number, int64_t blocks, int64_t *values, void **pointers, int count) {
    const struct Kernel *kernel = &call->program->kernels[number];
    if (blocks >> 31 > 0) fail(call, STATUS_MEMORY, kernel->name, "too many blocks", 0);
    for (int n = 0; n < count; n++) pointers[n] = &values[n];
    if (blocks > 0)
        TRY(call, cuLaunchKernel, call->loaded->kernels[number], (unsigned)blocks, 1, 1, (unsigned)kernel->threads, 1, 1,
            (unsigned)kernel->shared, call->stream, pointers, NULL);
}

static inline void requireHost(struct Call *call) {
    int status = 0;
    TRY(call, cuStreamIsCapturing, call->stream, &status);
    if (status) fail(call, STATUS_GPU, "this function", "it waits for the GPU, and cannot be captured", 0);
}

/* Whether the integer of `bytes` at `address` is not 0, once the stream has come this far.
   One of 4 bytes is returned. */
static inline int isSet(struct Call *call, int64_t address, size_t bytes) {
    int64_t value = 0;
    requireHost(call);
    TRY(call, cuMemcpyDtoHAsync_v2, &value, address, bytes, call->stream);
    TRY(call, cuStreamSynchronize, call->stream);
    return call->status ? 0 : bytes == 4 ? (int)value : value != 0;
}

/* cuSOLVER and cuBLAS. A context has one handle of each, which one call at a time can use. */

static inline pthread_mutex_t *handlesLock(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    return &lock;
}

#define TRY_LIBRARY(call, function, ...) \
    do { \
        int code = (call)->status ? 0 : function(__VA_ARGS__); \
        if (code) fail(call, STATUS_GPU, #function, "failed", code); \
    } while (0)

static inline void *takeHandle(struct Call *call, int which, int (*create)(void **), int (*setStream)(void *, Stream)) {
    void **handle = &call->context->handles[which];
    int mode = RELAXED_CAPTURE;
    pthread_mutex_lock(handlesLock());
    if (!*handle) {
        cuThreadExchangeStreamCaptureMode(&mode);
        TRY_LIBRARY(call, create, handle);
        cuThreadExchangeStreamCaptureMode(&mode);
    }
    TRY_LIBRARY(call, setStream, *handle, call->stream);
    return *handle;
}

static inline void putHandle(void) { pthread_mutex_unlock(handlesLock()); }
