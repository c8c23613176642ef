#include "device/isa.h"

#include "device/settings.h"

#include <stdatomic.h>

const char *hk_isa_name(hk_isa isa) {
    static const char *const names[] = {"base", "avx2", "avx512"};
    return names[isa];
}

static hk_isa supported(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("fma"))
        return HK_ISA_BASE;
    bool wide = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
    return wide ? HK_ISA_AVX512 : HK_ISA_AVX2;
#else
    return HK_ISA_BASE;
#endif
}

hk_isa hk_isa_best(void) {
    static atomic_int chosen = -1;
    int isa = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (isa >= 0) return (hk_isa)isa;
    hk_isa widest;
    (void)hk_isa_setting(&widest);
    isa = (int)hk_min(supported(), widest);
    atomic_store_explicit(&chosen, isa, memory_order_relaxed);
    return (hk_isa)isa;
}
