/* The C call that python_calls.py measures Python's against, in a loop that ctypes starts. */
#include "hotkeel.h"

HK_API hk_status repeat_get(size_t calls, hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found,
                            hk_stream stream) {
    hk_status status = HK_OK;
    while (status == HK_OK && calls--) status = hk_table_get(table, keys, n, rows, found, NULL, stream);
    return status;
}
