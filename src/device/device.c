/* Choosing a device, and reporting its faults. */
#include "device/device.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static _Atomic(uint32_t *) fault_words[HK_MAX_GPUS];

static hk_status check_gpu(int gpu) {
#ifdef HK_WITH_CUDA
    hk_device_info info;
    return hk_runtime_cuda.describe(gpu, &info);
#else
    return hk_fail(HK_EDEVICE, "cuda:%d is not available: hotkeel was built without nvcc", gpu);
#endif
}

hk_status hk_device_find(const char *name, int *device) {
    if (!device) return hk_fail(HK_EINVAL, "device is NULL");
    const char *origin = "device";
    if (!name || strcmp(name, "auto") == 0) name = getenv(origin = "HOTKEEL_DEVICE");
    *device = HK_CPU;
    if (!name || !*name || strcmp(name, "auto") == 0) {
        if (check_gpu(0) == HK_OK) *device = 0;
        return HK_OK;
    }
    if (strcmp(name, "cpu") == 0) return HK_OK;
    size_t digits = strncmp(name, "cuda:", 5) == 0 ? strspn(name + 5, "0123456789") : 0;
    bool numbered = digits >= 1 && digits <= 4 && !name[5 + digits];
    if (!numbered && strcmp(name, "cuda") != 0)
        return hk_fail(HK_EINVAL, "%s is \"%.64s\"; expected auto, cpu, cuda or cuda:N", origin, name);
    int gpu = numbered ? (int)strtol(name + 5, NULL, 10) : 0;
    HK_TRY(check_gpu(gpu));
    *device = gpu;
    return HK_OK;
}

hk_status hk_device_describe(int device, hk_device_info *info) {
    if (!info) return hk_fail(HK_EINVAL, "info is NULL");
    if (device != HK_CPU) HK_TRY(check_gpu(device));
    return hk_runtime_of(device)->describe(device, info);
}

int hk_locate(const void *array, hk_stream stream) {
    return !array || stream == HK_HOST ? HK_CPU : hk_runtime_of(0)->locate(array, stream);
}

uint32_t *hk_device_fault_word(int device) {
    static uint32_t cpu_word;
    return device == HK_CPU ? &cpu_word : atomic_load_explicit(&fault_words[device], memory_order_acquire);
}

static hk_status make_fault_word(int gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    uint32_t *word = fault_words[gpu];
    hk_status status = word ? HK_OK : hk_runtime_of(gpu)->alloc_mapped(sizeof *word, &word);
    fault_words[gpu] = word;
    pthread_mutex_unlock(&lock);
    return status;
}

hk_status hk_device_enter(int device, hk_scope *scope) {
    scope->device = device;
    if (device == HK_CPU) return HK_OK;
    bool known = device >= 0 && device < HK_MAX_GPUS && hk_device_fault_word(device);
    if (!known) HK_TRY(check_gpu(device));
    HK_TRY(hk_runtime_of(device)->enter(scope));
    hk_status status = known ? HK_OK : make_fault_word(device);
    if (status != HK_OK) hk_device_leave(scope);
    return status;
}

void hk_device_leave(const hk_scope *scope) {
    if (scope->device != HK_CPU) hk_runtime_of(scope->device)->leave(scope);
}

static atomic_uint occupied[HK_MAX_GPUS];

void hk_device_set_occupied(int gpu, unsigned multiprocessors) { occupied[gpu] = multiprocessors; }
unsigned hk_device_occupied(int gpu) { return occupied[gpu]; }

hk_status hk_fault_status(hk_fault fault) {
    static const struct {
        hk_status status;
        const char *text;
    } faults[] = {
        [HK_FAULT_OFFSETS] = {HK_EINVAL, "offsets must rise from 0 to the length of the input"},
        [HK_FAULT_NAN_KEY] = {HK_EINVAL, "a key is NaN"},
        [HK_FAULT_LONG_STRING] = {HK_ELIMIT, "a bytes key or row is 4 GiB or longer"},
        [HK_FAULT_NO_SLOT] = {HK_ELIMIT, "a key found no free slot, and was not stored"},
        [HK_FAULT_STALLED] = {HK_ETIMEOUT, "a block gave up waiting for another, and the result is wrong"},
    };
    return fault == HK_FAULT_NONE ? HK_OK : hk_fail(faults[fault].status, "%s", faults[fault].text);
}

hk_status hk_fault_take(uint32_t *word) {
    if (!__atomic_load_n(word, __ATOMIC_RELAXED)) return HK_OK;
    hk_status status = hk_fault_status((hk_fault)__atomic_exchange_n(word, 0, __ATOMIC_RELAXED));
    return status == HK_OK ? HK_OK : hk_fail(status, "in a call on GPU arrays: %s", hk_last_error());
}

hk_status hk_sync(int device, hk_stream stream) {
    hk_scope scope;
    HK_TRY(hk_device_enter(device, &scope));
    hk_status status = stream == HK_HOST ? HK_OK : hk_runtime_of(device)->stream_wait(stream);
    hk_device_leave(&scope);
    return status != HK_OK ? status : hk_fault_take(hk_device_fault_word(device));
}
