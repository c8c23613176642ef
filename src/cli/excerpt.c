#include "cli/excerpt.h"

#include "base/buffer.h"
#include "base/shape.h"
#include "cli/text.h"

const char *hk_query_device(const hk_invocation *call) {
    if (call->device && strcmp(call->device, "auto") != 0) return call->device;
    const char *setting = getenv("HOTKEEL_DEVICE");
    return setting && *setting && strcmp(setting, "auto") != 0 ? "auto" : "cpu";
}

typedef struct {
    const hk_sieve *sieve;
    const char *device;
    hk_table *table;
    hk_buffer keep;
    hk_strings keys, rows; /* Numbers are in their data. */
} excerpt;

static hk_status make_table(void *context, const hk_table_options *options, hk_table **table) {
    excerpt *e = context;
    hk_table_options own = *options;
    own.device = e->device;
    own.capacity = own.gpu_bytes = 0;
    own.evict = HK_EVICT_NONE;
    HK_TRY(hk_table_create(&own, table));
    e->table = *table;
    return e->sieve->prepare ? e->sieve->prepare(e->sieve->context, hk_table_describe(*table)) : HK_OK;
}

/* `width` is 0 for strings. */
static hk_status copy_kept(const void *array, size_t width, const uint8_t *keep, size_t n, hk_strings *kept) {
    hk_strings_clear(kept);
    for (const uint8_t *next = keep; (next = memchr(next, 1, n - (size_t)(next - keep))); next++) {
        size_t i = (size_t)(next - keep);
        hk_text item = width ? (hk_text){(const char *)array + i * width, width} : hk_text_at(array, i);
        HK_TRY(width ? hk_buffer_append(&kept->data, item.data, width) : hk_strings_add(kept, item.data, item.size));
    }
    return HK_OK;
}

static hk_status take_items(void *context, const void *keys, const void *rows, size_t n) {
    excerpt *e = context;
    if (!e->sieve->choose) return HK_OK;
    HK_TRY(hk_buffer_resize(&e->keep, n));
    uint8_t *keep = memset(e->keep.data, 0, n);
    HK_TRY(e->sieve->choose(e->sieve->context, keys, rows, n, keep));
    size_t count = hk_text_count((hk_text){e->keep.data, n}, 1);
    if (!count) return HK_OK;
    if (count == n) return hk_table_put(e->table, keys, n, rows, HK_HOST);
    size_t key_bytes = hk_key_bytes(hk_table_describe(e->table)), row_bytes = hk_row_bytes(hk_table_describe(e->table));
    HK_TRY(copy_kept(keys, key_bytes, keep, n, &e->keys));
    HK_TRY(copy_kept(rows, row_bytes, keep, n, &e->rows));
    hk_bytes key_view = hk_strings_view(&e->keys), row_view = hk_strings_view(&e->rows);
    return hk_table_put(e->table, key_bytes ? key_view.data : &key_view, count, row_bytes ? row_view.data : &row_view,
                        HK_HOST);
}

hk_status hk_load_excerpt(const hk_invocation *call, const hk_sieve *sieve, hk_table **table, hk_snapshot_size *size) {
    excerpt e = {.sieve = sieve, .device = hk_query_device(call)};
    hk_snapshot_size unwanted;
    hk_status status = hk_visit_snapshot(call->operands[0], make_table, take_items, &e, table, size ? size : &unwanted);
    hk_buffer_free(&e.keep);
    hk_strings_free(&e.keys);
    hk_strings_free(&e.rows);
    return status;
}
