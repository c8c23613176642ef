/* A file named *_isa.c is built once for each instruction set, and the best build is chosen at run time. */
#ifndef HK_DEVICE_ISA_H
#define HK_DEVICE_ISA_H

#include "base/base.h"

/* AVX2 is x86-64-v3, and AVX512 is x86-64-v4. */
typedef enum { HK_ISA_BASE, HK_ISA_AVX2, HK_ISA_AVX512 } hk_isa;

/* The best that this CPU has and HOTKEEL_ISA allows. */
HK_EXTERN hk_isa hk_isa_best(void);
HK_EXTERN const char *hk_isa_name(hk_isa isa);

/* In an *_isa.c file: name_base, name_avx2 or name_avx512. */
#define HK_ISA_NAME(name) HK_ISA_EXPAND(name, HK_ISA)
#define HK_ISA_EXPAND(name, isa) HK_ISA_JOIN(name, isa)
#define HK_ISA_JOIN(name, isa) name##_##isa

/* HK_ISA_DECLARE declares every build of an object, or of a function given its typedef; HK_ISA_PICK points to one. */
#ifdef __x86_64__
#define HK_ISA_DECLARE(type, name) HK_EXTERN type name##_base, name##_avx2, name##_avx512
#define HK_ISA_PICK(name) \
    (hk_isa_best() == HK_ISA_AVX512 ? &name##_avx512 : hk_isa_best() == HK_ISA_AVX2 ? &name##_avx2 : &name##_base)
#else
#define HK_ISA_DECLARE(type, name) HK_EXTERN type name##_base
#define HK_ISA_PICK(name) (&name##_base)
#endif

#endif
