/* Bit mixers for hashes, checksums and test data. */
#ifndef HK_BASE_MIX_H
#define HK_BASE_MIX_H

#include "base/base.h"

#define HK_GOLDEN 0x9e3779b97f4a7c15ull

/* MurmurHash3's finaliser: a bijection. */
HK_HD uint64_t hk_mix(uint64_t x) {
    x = (x ^ x >> 33) * 0xff51afd7ed558ccdull;
    x = (x ^ x >> 33) * 0xc4ceb9fe1a85ec53ull;
    return x ^ x >> 33;
}

HK_HD uint64_t hk_unmix(uint64_t x) {
    x = (x ^ x >> 33) * 0x9cb4b2f8129337dbull;
    x = (x ^ x >> 33) * 0x4f74430c22a54005ull;
    return x ^ x >> 33;
}

HK_HD uint64_t hk_mul_high(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
    return __umul64hi(a, b);
#else
    return (uint64_t)((unsigned __int128)a * b >> 64);
#endif
}

/* Mixes two words for the price of one multiplication. Each must be masked with a secret, since 0 erases the other. */
HK_HD uint64_t hk_fold(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
    return a * b ^ __umul64hi(a, b);
#else
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
#endif
}

/* The ith number of the random sequence that `seed` names. For one seed, no two i give the same number. */
HK_HD uint64_t hk_random_at(uint64_t seed, uint64_t i) { return hk_mix(hk_mix(seed + 1) + i * HK_GOLDEN); }

#endif
