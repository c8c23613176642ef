/* How large an index keeps its heap. */
#ifndef HK_ROWS_HEAP_H
#define HK_ROWS_HEAP_H

#include "base/base.h"

/* A heap up to the second size is never trimmed. */
enum { HK_SMALLEST_HEAP = 64 << 10, HK_HARMLESS_HEAP = 32 << 20 };

/* Half as much again as `bytes`, and at least `overhead` more: a share of the index, which packing also goes through.
 * So packing costs a bounded amount for each byte written. */
static inline size_t hk_roomy_heap(size_t bytes, size_t overhead) {
    return hk_max(hk_size_add(bytes, hk_max(bytes / 2, overhead)), HK_SMALLEST_HEAP);
}

static inline bool hk_heap_is_worth_trimming(size_t bytes, size_t enough) { return bytes / 4 > enough; }

#endif
