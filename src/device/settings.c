#include "device/settings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

hk_status hk_threads_setting(size_t *threads) {
    const char *text = getenv("HOTKEEL_THREADS");
    *threads = 0;
    if (!text) return HK_OK;
    if (text[strspn(text, "0123456789")])
        return hk_fail(HK_EINVAL, "HOTKEEL_THREADS is \"%.64s\"; expected a whole number", text);
    *threads = strtoul(text, NULL, 10);
    return HK_OK;
}

hk_status hk_isa_setting(hk_isa *widest) {
    const char *text = getenv("HOTKEEL_ISA");
    *widest = HK_ISA_AVX512;
    if (!text || !*text) return HK_OK;
    for (hk_isa isa = HK_ISA_BASE; isa <= HK_ISA_AVX512; isa++)
        if (strcasecmp(text, hk_isa_name(isa)) == 0) return *widest = isa, HK_OK;
    return hk_fail(HK_EINVAL, "HOTKEEL_ISA is \"%.64s\"; expected base, avx2 or avx512", text);
}

hk_status hk_check_settings(void) {
    static atomic_bool make_sense;
    if (atomic_load_explicit(&make_sense, memory_order_relaxed)) return HK_OK;
    HK_TRY(hk_threads_setting(&(size_t){0}));
    HK_TRY(hk_isa_setting(&(hk_isa){0}));
    atomic_store_explicit(&make_sense, true, memory_order_relaxed);
    return HK_OK;
}
