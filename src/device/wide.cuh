/* Relaxed atomic access to 16 aligned bytes of global memory, at the device's scope. T is a struct of two words. */
#ifndef HK_DEVICE_WIDE_CUH
#define HK_DEVICE_WIDE_CUH

#include "base/base.h"

template <typename T> HK_DEVICE T hk_atomic_load_wide(const T *from) {
    T value;
    auto &[first, second] = value;
    asm volatile("{.reg .b128 both; ld.relaxed.gpu.global.b128 both, [%2]; mov.b128 {%0, %1}, both;}"
                 : "=l"(first), "=l"(second)
                 : "l"(from)
                 : "memory");
    return value;
}

template <typename T> HK_DEVICE void hk_atomic_store_wide(T *to, T value) {
    auto [first, second] = value;
    asm volatile("{.reg .b128 both; mov.b128 both, {%1, %2}; st.relaxed.gpu.global.b128 [%0], both;}"
                 :
                 : "l"(to), "l"(first), "l"(second)
                 : "memory");
}

#endif
