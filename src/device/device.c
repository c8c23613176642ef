/* Choosing a device, and reporting its faults. */
#include "device/device.h"

#include "device/settings.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Each thread has a fault word on each GPU, which it shares only where there are very many threads. */
enum { FAULT_WORDS = 1024, OVERHEARD = 1 << 30 };
static _Atomic(uint32_t *) fault_words[HK_MAX_GPUS];
static atomic_size_t threads_with_words;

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
    HK_TRY(hk_check_settings());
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
    static _Thread_local size_t thread_number;
    static _Thread_local bool has_word[HK_MAX_GPUS];
    if (device == HK_CPU) return &cpu_word;
    if (!thread_number) thread_number = ++threads_with_words;
    uint32_t *word = fault_words[device] + (thread_number - 1) % FAULT_WORDS;
    if (has_word[device]) return word;
    has_word[device] = true;
    /* The word's last owner may have ended with a fault that another thread has reported. */
    uint32_t left = __atomic_load_n(word, __ATOMIC_RELAXED);
    if (left & OVERHEARD) __atomic_compare_exchange_n(word, &left, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return word;
}

static hk_status make_fault_words(int gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    uint32_t *words = fault_words[gpu];
    hk_status status = words ? HK_OK : hk_runtime_of(gpu)->alloc_mapped(FAULT_WORDS * sizeof *words, &words);
    fault_words[gpu] = words;
    pthread_mutex_unlock(&lock);
    return status;
}

hk_status hk_device_enter(int device, hk_scope *scope) {
    scope->device = device;
    if (device == HK_CPU) return hk_check_settings();
    bool known = device >= 0 && device < HK_MAX_GPUS && fault_words[device];
    if (!known) HK_TRY(check_gpu(device));
    HK_TRY(hk_runtime_of(device)->enter(scope));
    hk_status status = known ? HK_OK : make_fault_words(device);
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

static hk_status report(uint32_t word) {
    hk_status status = hk_fault_status((hk_fault)(word & ~OVERHEARD));
    return status == HK_OK ? HK_OK : hk_fail(status, "in a call on GPU arrays: %s", hk_last_error());
}

hk_status hk_fault_take(uint32_t *word) {
    return __atomic_load_n(word, __ATOMIC_RELAXED) ? report(__atomic_exchange_n(word, 0, __ATOMIC_RELAXED)) : HK_OK;
}

hk_status hk_stall_take(int device) {
    uint32_t *word = hk_device_fault_word(device);
    return (__atomic_load_n(word, __ATOMIC_RELAXED) & ~OVERHEARD) == HK_FAULT_STALLED ? hk_fault_take(word) : HK_OK;
}

/* One thread may wait for another's calls, so it hears of their faults too; but they stay for the caller to hear. */
static hk_status overhear_fault(int gpu) {
    uint32_t *words = fault_words[gpu];
    for (size_t i = 0, used = hk_min(threads_with_words, FAULT_WORDS); i < used; i++) {
        uint32_t word = __atomic_load_n(&words[i], __ATOMIC_RELAXED);
        if (!word || word & OVERHEARD) continue;
        if (__atomic_compare_exchange_n(&words[i], &word, word | OVERHEARD, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return report(word);
    }
    return HK_OK;
}

hk_status hk_sync(int device, hk_stream stream) {
    hk_scope scope;
    HK_TRY(hk_device_enter(device, &scope));
    hk_status status = stream == HK_HOST ? HK_OK : hk_runtime_of(device)->stream_wait(stream);
    hk_device_leave(&scope);
    if (status == HK_OK) status = hk_fault_take(hk_device_fault_word(device));
    return status != HK_OK || device == HK_CPU ? status : overhear_fault(device);
}
