#include "cli/excerpt.h"

#include "base/buffer.h"
#include "base/shape.h"
#include "cli/text.h"
#include "table/table.h"

const char *hk_query_device(const hk_invocation *call) {
    if (call->device && strcmp(call->device, "auto") != 0) return call->device;
    const char *setting = getenv("HOTKEEL_DEVICE");
    return setting && *setting && strcmp(setting, "auto") != 0 ? "auto" : "cpu";
}

typedef struct {
    const hk_sieve *sieve;
    const char *device;
    hk_table *table;
    hk_strings keys, rows; /* Those that await the table. Numbers are in their data. */
    size_t count;
    size_t earlier; /* Those that have been through here. */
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
    for (const uint8_t *next = keep; (next = memchr(next, 1, n - (size_t)(next - keep))); next++) {
        size_t i = (size_t)(next - keep);
        hk_text item = width ? (hk_text){(const char *)array + i * width, width} : hk_text_at(array, i);
        HK_TRY(width ? hk_buffer_append(&kept->data, item.data, width) : hk_strings_add(kept, item.data, item.size));
    }
    return HK_OK;
}

/* Once a share of the likely items has come, makes room for the rest. Failing that, the table grows as it must. */
static void expect_rest(excerpt *e) {
    enum { SHARE = 16 };
    size_t likely = e->sieve->likely_items, before = e->earlier;
    e->earlier += e->count;
    if (before >= likely / SHARE || e->earlier < likely / SHARE || hk_table_describe(e->table)->index != HK_INDEX_HASH)
        return;
    size_t each = hk_ceil_div(e->keys.data.size + e->rows.data.size, e->count);
    (void)hk_table_expect_load(e->table, likely, likely - before, each * (likely - before));
}

static hk_status put_kept(excerpt *e) {
    expect_rest(e);
    const hk_table_options *options = hk_table_describe(e->table);
    hk_bytes keys = hk_strings_view(&e->keys), rows = hk_strings_view(&e->rows);
    HK_TRY(hk_table_put(e->table, hk_key_bytes(options) ? keys.data : &keys, e->count,
                        hk_row_bytes(options) ? rows.data : &rows, HK_HOST));
    hk_strings_clear(&e->keys);
    hk_strings_clear(&e->rows);
    e->count = 0;
    return HK_OK;
}

static void mark_items(void *context, const hk_snapshot_batch *batch) {
    const hk_sieve *sieve = ((excerpt *)context)->sieve;
    if (sieve->mark) sieve->mark(sieve->context, batch);
}

static hk_status take_items(void *context, const hk_snapshot_batch *batch) {
    enum { PUT_BYTES = 4 << 20 };
    excerpt *e = context;
    const hk_table_options *options = hk_table_describe(e->table);
    if (e->sieve->review) HK_TRY(e->sieve->review(e->sieve->context, batch));
    if (!memchr(batch->marks, 1, batch->n)) return HK_OK;
    size_t count = hk_text_count((hk_text){(const char *)batch->marks, batch->n}, 1);
    if (count == batch->n) return hk_table_put(e->table, batch->keys, count, batch->rows, HK_HOST);
    HK_TRY(copy_kept(batch->keys, hk_key_bytes(options), batch->marks, batch->n, &e->keys));
    HK_TRY(copy_kept(batch->rows, hk_row_bytes(options), batch->marks, batch->n, &e->rows));
    e->count += count;
    return e->keys.data.size + e->rows.data.size < PUT_BYTES ? HK_OK : put_kept(e);
}

hk_status hk_load_excerpt(const hk_invocation *call, const hk_sieve *sieve, hk_table **table, hk_snapshot_size *size) {
    excerpt e = {.sieve = sieve, .device = hk_query_device(call)};
    hk_snapshot_size unwanted;
    hk_status status =
        hk_visit_snapshot(call->operands[0], &(hk_snapshot_visitor){make_table, mark_items, take_items, &e}, table,
                          size ? size : &unwanted);
    if (status == HK_OK && e.count) status = put_kept(&e);
    hk_strings_free(&e.keys);
    hk_strings_free(&e.rows);
    return status;
}
