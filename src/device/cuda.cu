/* A GPU as a device, on the CUDA runtime. */
#include "device/cuda.cuh"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { OLDEST_ARCHITECTURE = 80 };
/* Scratch up to this size stays in the pool between calls; mapping it anew costs far more than most calls. */
static const uint64_t KEPT_SCRATCH_BYTES = (uint64_t)2 << 30;

static struct gpu_state {
    hk_cuda_limits limits;
    CUcontext context; /* The primary one, which the application's runtime uses too. */
    cudaStream_t zeroing;
    cudaMemPool_t pool; /* Stored last, with release: whoever sees it sees the rest. */
} gpus[HK_MAX_GPUS];
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t started = PTHREAD_ONCE_INIT;
static cudaError_t start_error;
static int gpu_count;

/* What the runtime lacks: the end of an allocation, and a change of device that starts no context on the old one.
 * They are looked up, so that a machine with no driver can load the library. */
static struct {
    decltype(cuPointerGetAttributes) *pointer_attributes;
    decltype(cuDeviceGet) *device_get;
    decltype(cuDevicePrimaryCtxRetain) *context_retain;
    decltype(cuCtxGetCurrent) *context_current;
    decltype(cuCtxPushCurrent) *context_push;
    decltype(cuCtxPopCurrent) *context_pop;
} driver;
static bool forked;

hk_status hk_cuda_status(cudaError_t error) {
    if (error == cudaSuccess) return HK_OK;
    cudaGetLastError();
    if (error == cudaErrorMemoryAllocation) return hk_fail(HK_ENOMEM, "out of GPU memory");
    return hk_fail(HK_EDEVICE, "CUDA failed: %s", cudaGetErrorString(error));
}

const hk_cuda_limits *hk_cuda_limits_of(int gpu) { return &gpus[gpu].limits; }

static void note_fork(void) { forked = true; }

template <typename Function> static bool find(void *library, const char *name, Function **function) {
    return (*function = (Function *)dlsym(library, name));
}

static bool find_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    return library && find(library, "cuPointerGetAttributes", &driver.pointer_attributes) &&
           find(library, "cuDeviceGet", &driver.device_get) &&
           find(library, "cuDevicePrimaryCtxRetain", &driver.context_retain) &&
           find(library, "cuCtxGetCurrent", &driver.context_current) &&
           find(library, "cuCtxPushCurrent_v2", &driver.context_push) &&
           find(library, "cuCtxPopCurrent_v2", &driver.context_pop);
}

static void start(void) {
    start_error = cudaGetDeviceCount(&gpu_count);
    cudaGetLastError();
    if (start_error == cudaSuccess && !find_driver()) start_error = cudaErrorInsufficientDriver;
    if (start_error == cudaSuccess) pthread_atfork(NULL, NULL, note_fork);
}

static const char *why_unusable(void) {
    pthread_once(&started, start);
    if (forked) return "CUDA does not survive fork";
    if (start_error == cudaErrorInsufficientDriver) return "there is no NVIDIA driver, or it is too old for this build";
    return start_error == cudaSuccess ? NULL : cudaGetErrorString(start_error);
}

static hk_status unavailable(int gpu, const char *why) {
    return hk_fail(HK_EDEVICE, "cuda:%d is not available: %s", gpu, why);
}

static hk_status describe(int gpu, hk_device_info *info) {
    if (why_unusable()) return unavailable(gpu, why_unusable());
    if (gpu < 0 || gpu >= gpu_count || gpu >= HK_MAX_GPUS)
        return hk_fail(HK_EDEVICE, "cuda:%d is not available: CUDA sees %d GPUs", gpu, gpu_count);
    cudaDeviceProp properties;
    HK_TRY(hk_cuda_status(cudaGetDeviceProperties(&properties, gpu)));
    if (properties.major * 10 + properties.minor < OLDEST_ARCHITECTURE)
        return unavailable(gpu, "its compute capability is below 8.0");
    snprintf(info->name, sizeof info->name, "%.127s", properties.name);
    info->memory_bytes = properties.totalGlobalMem;
    info->processors = properties.multiProcessorCount;
    return HK_OK;
}

static int is_driver(struct dl_phdr_info *library, size_t, void *) {
    return strstr(library->dlpi_name, "/libcuda.so") != NULL;
}

/* A process that has not loaded the driver has no GPU arrays, and is spared the start of CUDA. */
static bool driver_is_loaded(void) {
    static bool loaded;
    if (!__atomic_load_n(&loaded, __ATOMIC_RELAXED) && !dl_iterate_phdr(is_driver, NULL)) return false;
    if (!__atomic_load_n(&loaded, __ATOMIC_RELAXED)) __atomic_store_n(&loaded, true, __ATOMIC_RELAXED);
    return true;
}

static bool stream_is_capturing(hk_stream stream);

/* Memory that was allocated in a capture has only an address until the graph runs, and CUDA takes it for the host's.
 * But the host cannot read it, which a system call tells without a crash. */
static bool is_graph_memory(const void *array, hk_stream stream) {
    int ends[2];
    if (!stream || !stream_is_capturing(stream) || pipe2(ends, O_CLOEXEC) != 0) return false;
    bool unreadable = write(ends[1], array, 1) < 0;
    close(ends[0]);
    close(ends[1]);
    return unreadable;
}

static int locate(const void *array, hk_stream stream) {
    cudaPointerAttributes where;
    if (!driver_is_loaded()) return HK_CPU;
    if (why_unusable() || hk_cuda_status(cudaPointerGetAttributes(&where, array)) != HK_OK) return HK_CPU;
    if (where.type == cudaMemoryTypeUnregistered && is_graph_memory(array, stream))
        return cudaGetDevice(&where.device) == cudaSuccess ? where.device : HK_CPU;
    return where.type == cudaMemoryTypeDevice || where.type == cudaMemoryTypeManaged ? where.device : HK_CPU;
}

static hk_status stream_create(hk_stream *stream) {
    int lowest, highest;
    HK_TRY(hk_cuda_status(cudaDeviceGetStreamPriorityRange(&lowest, &highest)));
    return hk_cuda_status(cudaStreamCreateWithPriority((cudaStream_t *)stream, cudaStreamNonBlocking, highest));
}

static __global__ void empty_kernel(void) {}

static hk_status set_up(int gpu) {
    gpu_state *state = &gpus[gpu];
    if (state->pool) return HK_OK;
    cudaDeviceProp chip;
    HK_TRY(hk_cuda_status(cudaGetDeviceProperties(&chip, gpu)));
    cudaFuncAttributes code;
    HK_TRY(hk_cuda_status(cudaFuncGetAttributes(&code, empty_kernel)));
    state->limits = {chip.multiProcessorCount, chip.major * 10 + chip.minor, code.ptxVersion,
                     chip.sharedMemPerBlockOptin, (size_t)chip.l2CacheSize};
    if (!state->zeroing) HK_TRY(stream_create((hk_stream *)&state->zeroing));
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, gpu};
    cudaMemPool_t pool;
    HK_TRY(hk_cuda_status(cudaMemPoolCreate(&pool, &properties)));
    uint64_t kept = KEPT_SCRATCH_BYTES;
    int off = 0; /* Reuse through a hidden dependency would make one caller's stream wait for another's. */
    cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept);
    cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &off);
    __atomic_store_n(&state->pool, pool, __ATOMIC_RELEASE);
    return HK_OK;
}

static void leave(const hk_scope *scope) {
    cudaStreamCaptureMode mode = (cudaStreamCaptureMode)scope->outer_capture_mode;
    cudaThreadExchangeStreamCaptureMode(&mode);
    CUcontext ours;
    if (scope->pushed_context) driver.context_pop(&ours);
}

/* The two interfaces number their errors alike. */
static hk_status driver_status(CUresult result) { return hk_cuda_status((cudaError_t)result); }

static hk_status use_context(hk_scope *scope) {
    CUcontext ours = __atomic_load_n(&gpus[scope->device].context, __ATOMIC_ACQUIRE), current;
    if (!ours) {
        CUdevice device;
        HK_TRY(driver_status(driver.device_get(&device, scope->device)));
        HK_TRY(driver_status(driver.context_retain(&ours, device)));
        __atomic_store_n(&gpus[scope->device].context, ours, __ATOMIC_RELEASE);
    }
    HK_TRY(driver_status(driver.context_current(&current)));
    scope->pushed_context = current != ours;
    return scope->pushed_context ? driver_status(driver.context_push(ours)) : HK_OK;
}

static hk_status enter(hk_scope *scope) {
    if (why_unusable()) return unavailable(scope->device, why_unusable());
    HK_TRY(use_context(scope));
    cudaGetLastError(); /* An application that shares our runtime may have left one, and it is not our launch's. */
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    scope->outer_capture_mode = mode;
    if (__atomic_load_n(&gpus[scope->device].pool, __ATOMIC_ACQUIRE)) return HK_OK;
    pthread_mutex_lock(&setup_lock);
    hk_status status = set_up(scope->device);
    pthread_mutex_unlock(&setup_lock);
    if (status != HK_OK) leave(scope);
    return status;
}

static hk_status allocated(cudaError_t error, const char *kind, size_t bytes, void *memory, void *out) {
    if (error != cudaSuccess) memory = NULL;
    memcpy(out, &memory, sizeof memory);
    hk_status status = hk_cuda_status(error);
    return status == HK_ENOMEM ? hk_fail(status, "out of %s memory: %zu bytes wanted", kind, bytes) : status;
}

/* CUDA answers an absurd size with "invalid value"; this one gets "out of memory". */
static size_t plausible(size_t bytes) { return hk_min(hk_max(bytes, 1), (size_t)1 << 44); }

static hk_status alloc(size_t bytes, void *out) {
    int gpu = 0;
    void *memory = NULL;
    cudaGetDevice(&gpu);
    cudaError_t error = cudaMalloc(&memory, plausible(bytes));
    if (error == cudaErrorMemoryAllocation && cudaMemPoolTrimTo(gpus[gpu].pool, 0) == cudaSuccess) {
        cudaGetLastError();
        error = cudaMalloc(&memory, plausible(bytes));
    }
    if (error == cudaSuccess) {
        error = cudaMemsetAsync(memory, 0, bytes, gpus[gpu].zeroing);
        if (error == cudaSuccess) error = cudaStreamSynchronize(gpus[gpu].zeroing);
        if (error != cudaSuccess) cudaFree(memory);
    }
    return allocated(error, "GPU", bytes, memory, out);
}

static void release(void *memory, size_t) {
    if (memory) cudaFree(memory);
}

static hk_status alloc_mapped(size_t bytes, void *out) {
    void *memory = NULL;
    cudaError_t error = cudaHostAlloc(&memory, plausible(bytes), cudaHostAllocMapped | cudaHostAllocPortable);
    if (error == cudaSuccess) memset(memory, 0, bytes);
    return allocated(error, "pinned host", bytes, memory, out);
}

static void free_mapped(void *memory, size_t) {
    if (memory) cudaFreeHost(memory);
}

#if CUDART_VERSION < 13000
#define cudaMemAdvise cudaMemAdvise_v2
#define cudaMemPrefetchAsync cudaMemPrefetchAsync_v2
#endif

/* The GPU to whose kernels managed memory can be shown while the host uses it too, or -1. */
static int gpu_with_managed_memory(void) {
    int gpu = 0, concurrent = 0;
    cudaGetDevice(&gpu);
    cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, gpu);
    return concurrent ? gpu : -1;
}

/* A GPU maps pinned memory in small pages, and past a few hundred megabytes random reads miss its TLB: they fall to a
 * fifth of PCIe's rate. Managed memory that is told to stay on the host gets large pages. */
static hk_status alloc_spill(size_t bytes, void *out) {
    int gpu = gpu_with_managed_memory();
    if (gpu < 0) return alloc_mapped(bytes, out);
    cudaMemLocation host = {cudaMemLocationTypeHost, 0}, device = {cudaMemLocationTypeDevice, gpu};
    void *memory = NULL;
    /* Managed memory is promised before it is there. */
    bool possible = bytes / (size_t)sysconf(_SC_PAGESIZE) < (size_t)sysconf(_SC_PHYS_PAGES);
    cudaError_t error = possible ? cudaMallocManaged(&memory, bytes) : cudaErrorMemoryAllocation;
    if (error == cudaSuccess) error = cudaMemAdvise(memory, bytes, cudaMemAdviseSetPreferredLocation, host);
    if (error == cudaSuccess) error = cudaMemAdvise(memory, bytes, cudaMemAdviseSetAccessedBy, device);
    if (error == cudaSuccess) error = cudaMemPrefetchAsync(memory, bytes, host, 0, gpus[gpu].zeroing);
    if (error == cudaSuccess) error = cudaStreamSynchronize(gpus[gpu].zeroing);
    if (error != cudaSuccess) release(memory, bytes);
    return allocated(error, "host", bytes, memory, out);
}

static void free_spill(void *memory, size_t bytes) {
    if (memory) (gpu_with_managed_memory() < 0 ? free_mapped : release)(memory, bytes);
}

static bool is_mapped(const void *array, size_t bytes) {
    CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                       CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned type = 0;
    CUdeviceptr address = (CUdeviceptr)array, on_gpu = 0, start = 0;
    size_t size = 0;
    void *answers[] = {&type, &on_gpu, &start, &size};
    if (driver.pointer_attributes(HK_COUNT(questions), questions, answers, address) != CUDA_SUCCESS) return false;
    return type == CU_MEMORYTYPE_HOST && on_gpu == address && address >= start && address + bytes <= start + size;
}

static hk_status alloc_scratch(hk_queue queue, size_t bytes, void *out) {
    void *memory = NULL;
    cudaError_t error =
        cudaMallocFromPoolAsync(&memory, plausible(bytes), gpus[queue.device].pool, hk_cuda_stream(queue));
    return allocated(error, "GPU", bytes, memory, out);
}

static void free_scratch(hk_queue queue, void *memory) {
    if (memory) cudaFreeAsync(memory, hk_cuda_stream(queue));
}

static hk_status copy(hk_queue queue, void *to, const void *from, size_t bytes) {
    return bytes ? hk_cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, hk_cuda_stream(queue))) : HK_OK;
}

static hk_status fill(hk_queue queue, void *to, int byte, size_t bytes) {
    return bytes ? hk_cuda_status(cudaMemsetAsync(to, byte, bytes, hk_cuda_stream(queue))) : HK_OK;
}

static hk_status stream_error(hk_stream stream) {
    cudaError_t state = cudaStreamQuery((cudaStream_t)stream);
    return state == cudaErrorNotReady ? HK_OK : hk_cuda_status(state);
}

static void stream_destroy(hk_stream stream) {
    if (stream) cudaStreamDestroy((cudaStream_t)stream);
}

static hk_status stream_wait(hk_stream stream) { return hk_cuda_status(cudaStreamSynchronize((cudaStream_t)stream)); }

static hk_status stream_follow(hk_stream stream, hk_event event) {
    return hk_cuda_status(cudaStreamWaitEvent((cudaStream_t)stream, (cudaEvent_t)event, 0));
}

static bool stream_is_capturing(hk_stream stream) {
    cudaStreamCaptureStatus capture;
    if (hk_cuda_status(cudaStreamIsCapturing((cudaStream_t)stream, &capture)) != HK_OK) return false;
    return capture != cudaStreamCaptureStatusNone;
}

static hk_status event_create(bool timed, hk_event *event) {
    return hk_cuda_status(cudaEventCreateWithFlags((cudaEvent_t *)event, timed ? 0 : cudaEventDisableTiming));
}

static void event_destroy(hk_event event) {
    if (event) cudaEventDestroy((cudaEvent_t)event);
}

static hk_status event_record(hk_event event, hk_stream stream) {
    return hk_cuda_status(cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream));
}

static hk_status event_wait(hk_event event) { return hk_cuda_status(cudaEventSynchronize((cudaEvent_t)event)); }

static hk_status event_elapsed_us(hk_event start, hk_event end, double *us) {
    float ms = 0;
    hk_status status = hk_cuda_status(cudaEventElapsedTime(&ms, (cudaEvent_t)start, (cudaEvent_t)end));
    *us = ms * 1e3;
    return status;
}

const hk_runtime hk_runtime_cuda = {
    .describe = describe,
    .locate = locate,
    .enter = enter,
    .leave = leave,
    .alloc = alloc,
    .free = release,
    .alloc_mapped = alloc_mapped,
    .free_mapped = free_mapped,
    .alloc_spill = alloc_spill,
    .free_spill = free_spill,
    .is_mapped = is_mapped,
    .alloc_scratch = alloc_scratch,
    .free_scratch = free_scratch,
    .copy = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_wait = stream_wait,
    .stream_error = stream_error,
    .stream_follow = stream_follow,
    .stream_is_capturing = stream_is_capturing,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_elapsed_us = event_elapsed_us,
};
