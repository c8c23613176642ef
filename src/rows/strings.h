/* Strings in host memory whose offsets are known to be right. */
#ifndef HK_ROWS_STRINGS_H
#define HK_ROWS_STRINGS_H

#include "rows/batch.h"

static inline hk_span hk_string_at(const hk_bytes *strings, size_t i) {
    return (hk_span){(uint8_t *)strings->data + strings->offsets[i],
                     (size_t)(strings->offsets[i + 1] - strings->offsets[i])};
}

#endif
