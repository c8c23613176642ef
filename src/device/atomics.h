/* Atomic operations on 64-bit words, for code that both back ends compile. On a GPU their scope is the device.
 * Those whose name gives no order are relaxed. */
#ifndef HK_DEVICE_ATOMICS_H
#define HK_DEVICE_ATOMICS_H

#include "base/base.h"

#ifdef __CUDA_ARCH__
#define HK_ATOMIC_LOAD(name, ptx, order)                                                   \
    HK_HD uint64_t name(const uint64_t *word) {                                            \
        uint64_t value;                                                                    \
        asm volatile("ld." ptx ".gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory"); \
        return value;                                                                      \
    }
#define HK_ATOMIC_FETCH(name, ptx, builtin, order)                                                   \
    HK_HD uint64_t name(uint64_t *word, uint64_t operand) {                                          \
        uint64_t old;                                                                                \
        asm volatile("atom." ptx " %0, [%1], %2;" : "=l"(old) : "l"(word), "l"(operand) : "memory"); \
        return old;                                                                                  \
    }
#define HK_ATOMIC_UPDATE(name, ptx, builtin, order)                            \
    HK_HD void name(uint64_t *word, uint64_t operand) {                        \
        asm volatile(ptx " [%0], %1;" : : "l"(word), "l"(operand) : "memory"); \
    }
#else
#define HK_ATOMIC_LOAD(name, ptx, order) \
    HK_HD uint64_t name(const uint64_t *word) { return __atomic_load_n(word, order); }
#define HK_ATOMIC_FETCH(name, ptx, builtin, order) \
    HK_HD uint64_t name(uint64_t *word, uint64_t operand) { return builtin(word, operand, order); }
#define HK_ATOMIC_UPDATE(name, ptx, builtin, order) \
    HK_HD void name(uint64_t *word, uint64_t operand) { builtin(word, operand, order); }
#endif

HK_ATOMIC_LOAD(hk_atomic_load, "relaxed", __ATOMIC_RELAXED)
HK_ATOMIC_LOAD(hk_atomic_load_acquire, "acquire", __ATOMIC_ACQUIRE)
HK_ATOMIC_FETCH(hk_atomic_fetch_add, "relaxed.gpu.add.u64", __atomic_fetch_add, __ATOMIC_RELAXED)
HK_ATOMIC_FETCH(hk_atomic_fetch_add_acquire, "acquire.gpu.add.u64", __atomic_fetch_add, __ATOMIC_ACQUIRE)
HK_ATOMIC_FETCH(hk_atomic_fetch_and, "relaxed.gpu.and.b64", __atomic_fetch_and, __ATOMIC_RELAXED)
HK_ATOMIC_FETCH(hk_atomic_exchange, "relaxed.gpu.exch.b64", __atomic_exchange_n, __ATOMIC_RELAXED)
HK_ATOMIC_UPDATE(hk_atomic_store, "st.relaxed.gpu.u64", __atomic_store_n, __ATOMIC_RELAXED)
HK_ATOMIC_UPDATE(hk_atomic_add, "red.relaxed.gpu.add.u64", __atomic_fetch_add, __ATOMIC_RELAXED)
HK_ATOMIC_UPDATE(hk_atomic_add_release, "red.release.gpu.add.u64", __atomic_fetch_add, __ATOMIC_RELEASE)
HK_ATOMIC_UPDATE(hk_atomic_and, "red.relaxed.gpu.and.b64", __atomic_fetch_and, __ATOMIC_RELAXED)
HK_ATOMIC_UPDATE(hk_atomic_or, "red.relaxed.gpu.or.b64", __atomic_fetch_or, __ATOMIC_RELAXED)
HK_ATOMIC_UPDATE(hk_atomic_xor_release, "red.release.gpu.xor.b64", __atomic_fetch_xor, __ATOMIC_RELEASE)

/* Returns what the word held. */
HK_HD uint64_t hk_atomic_cas(uint64_t *word, uint64_t expected, uint64_t desired) {
#ifdef __CUDA_ARCH__
    return atomicCAS((unsigned long long *)word, expected, desired);
#else
    __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
#endif
}

/* Makes the word at least `value`. */
HK_HD void hk_atomic_raise(uint64_t *word, uint64_t value) {
#ifdef __CUDA_ARCH__
    if (hk_atomic_load(word) < value) atomicMax((unsigned long long *)word, value);
#else
    for (uint64_t held = hk_atomic_load(word); held < value;) held = hk_atomic_cas(word, held, value);
#endif
}

/* Orders this thread's earlier atomic reads before its later accesses. Only GPU threads hand data over this way. */
HK_HD void hk_gpu_acquire_fence(void) {
#ifdef __CUDA_ARCH__
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

#endif
