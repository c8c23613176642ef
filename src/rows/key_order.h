/* The order of keys that have a fixed size. */
#ifndef HK_ROWS_KEY_ORDER_H
#define HK_ROWS_KEY_ORDER_H

#include "base/base.h"

#define HK_SIGN_BIT ((uint64_t)1 << 63)

/* A word of a key, as an unsigned number of the same order. -0 becomes what +0 does. */
HK_HD uint64_t hk_ordered_word(hk_key_type type, uint64_t bits) {
    if (type == HK_KEY_UINT64) return bits;
    return type == HK_KEY_FLOAT64 && bits & HK_SIGN_BIT ? 0 - bits : bits ^ HK_SIGN_BIT;
}

HK_HD uint64_t hk_word_of_ordered(hk_key_type type, uint64_t word) {
    if (type == HK_KEY_UINT64) return word;
    return type == HK_KEY_FLOAT64 && !(word & HK_SIGN_BIT) ? 0 - word : word ^ HK_SIGN_BIT;
}

#endif
