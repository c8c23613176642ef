/* The names of the public enums, and the sizes of dtypes. */
#include "base/dtype.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [HK_UINT8] = {"uint8", 1},       [HK_INT32] = {"int32", 4},     [HK_UINT32] = {"uint32", 4},
    [HK_INT64] = {"int64", 8},       [HK_UINT64] = {"uint64", 8},   [HK_FLOAT16] = {"float16", 2},
    [HK_BFLOAT16] = {"bfloat16", 2}, [HK_FLOAT32] = {"float32", 4}, [HK_FLOAT64] = {"float64", 8},
    [HK_BYTES] = {"bytes", 0},       [HK_BOOL] = {"bool", 1},
};

const char *hk_dtype_name(hk_dtype dtype) { return (size_t)dtype < HK_COUNT(dtypes) ? dtypes[dtype].name : NULL; }

size_t hk_dtype_bytes(hk_dtype dtype) { return (size_t)dtype < HK_COUNT(dtypes) ? dtypes[dtype].bytes : 0; }

const char *hk_key_type_name(hk_key_type key) {
    static const char *const names[] = {"int64", "uint64", "float64", "pair", "bytes"};
    return (size_t)key < HK_COUNT(names) ? names[key] : NULL;
}

const char *hk_eviction_name(hk_eviction evict) {
    static const char *const names[] = {"none", "lru", "lfu"};
    return (size_t)evict < HK_COUNT(names) ? names[evict] : NULL;
}
