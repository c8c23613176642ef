#include "store/save.h"

#include "base/buffer.h"
#include "store/format.h"
#include "store/replace.h"
#include <fcntl.h>

typedef struct {
    hk_table *table;
    hk_item_source *give;
    void *source;
    const char *path;
    int fd;
    uint64_t offset, sent; /* Bytes written, and how many of them are on their way to the disk. */
    uint64_t checksum;
    uint64_t items; /* In this section so far. */
    hk_buffer lengths;
} writer;

static hk_status write_bytes(writer *out, const void *data, size_t bytes) {
    HK_TRY(hk_write_at(out->path, out->fd, data, bytes, out->offset));
    out->offset += bytes;
    return HK_OK;
}

/* Lets the disk work meanwhile, which leaves less for the last fsync. That call also reports any failure. */
static void start_writeback(writer *out) {
    enum { STEP = 8 << 20 };
    uint64_t end = out->offset / STEP * STEP;
    if (end > out->sent) sync_file_range(out->fd, (off_t)out->sent, (off_t)(end - out->sent), SYNC_FILE_RANGE_WRITE);
    out->sent = end;
}

static hk_status write_block(writer *out, const void *payload, uint64_t bytes) {
    out->checksum = HK_ISA_PICK(hk_block_checksum)(payload, bytes, out->checksum);
    HK_TRY(write_bytes(out, &bytes, sizeof bytes));
    HK_TRY(write_bytes(out, payload, bytes));
    HK_TRY(write_bytes(out, &out->checksum, sizeof out->checksum));
    start_writeback(out);
    return HK_OK;
}

static hk_status write_array(writer *out, const void *array, size_t width, size_t first, size_t n) {
    if (width != HK_STRINGS) return write_block(out, (const char *)array + first * width, n * width);
    const hk_bytes *strings = array;
    const int64_t *offsets = strings->offsets + first;
    HK_TRY(hk_buffer_resize(&out->lengths, n * sizeof(uint32_t)));
    for (size_t i = 0; i < n; i++) ((uint32_t *)out->lengths.data)[i] = (uint32_t)(offsets[i + 1] - offsets[i]);
    HK_TRY(write_block(out, out->lengths.data, out->lengths.size));
    uint64_t bytes = (uint64_t)(offsets[n] - offsets[0]);
    return write_block(out, bytes ? (const char *)strings->data + offsets[0] : "", bytes);
}

/* How many of the n items from `first` on go into one batch. */
static size_t batch_size(const void *array, size_t width, size_t first, size_t n) {
    n = hk_min(n, hk_max(HK_BLOCK_BYTES / hk_item_bytes(width), 1));
    if (width != HK_STRINGS) return n;
    const int64_t *offsets = ((const hk_bytes *)array)->offsets + first;
    size_t fit = 1;
    while (fit < n && offsets[fit + 1] - offsets[0] <= HK_BLOCK_BYTES) fit++;
    return fit;
}

static hk_status write_batches(writer *out, hk_section section, const void *const *arrays, size_t count) {
    for (size_t first = 0, n; first < count; first += n) {
        n = count - first;
        for (size_t i = 0; i < section.arrays; i++) n = batch_size(arrays[i], section.widths[i], first, n);
        for (size_t i = 0; i < section.arrays; i++) HK_TRY(write_array(out, arrays[i], section.widths[i], first, n));
    }
    out->items += count;
    return HK_OK;
}

static hk_status write_items(void *context, const void *keys, const void *rows, size_t n) {
    writer *out = context;
    return write_batches(out, hk_item_section(hk_table_describe(out->table)), (const void *[]){keys, rows}, n);
}

/* An entity's id is the hash of its name, so the name is enough. */
static hk_status write_entities(void *context, const void *ids, const void *names, size_t n) {
    (void)ids;
    return write_batches(context, HK_NAME_SECTION, &names, n);
}

static hk_status give_table(void *table, hk_table_visitor *visit, void *context) {
    return table ? hk_table_visit(table, visit, context) : HK_OK;
}

static hk_status write_section(writer *out, hk_item_source *give, void *source, hk_table_visitor *write,
                               uint64_t *count) {
    out->items = 0;
    HK_TRY(give(source, write, out));
    *count = out->items;
    return HK_OK;
}

static hk_status list_names(const hk_table_options *options, hk_strings *names) {
    for (size_t i = 0; options->key_columns && i < hk_key_column_count(options); i++)
        HK_TRY(hk_strings_add(names, options->key_columns[i].name, strlen(options->key_columns[i].name)));
    for (size_t i = 0; options->columns && i < hk_column_count(options); i++)
        HK_TRY(hk_strings_add(names, options->columns[i], strlen(options->columns[i])));
    return HK_OK;
}

static hk_status write_names(writer *out, const hk_table_options *options) {
    hk_strings names = {0};
    hk_status status = list_names(options, &names);
    hk_bytes view = hk_strings_view(&names);
    if (status == HK_OK) status = write_batches(out, HK_NAME_SECTION, (const void *[]){&view}, names.count);
    hk_strings_free(&names);
    return status;
}

static hk_snapshot_header header_for(const hk_table_options *options) {
    bool plain = options->index == HK_INDEX_HASH && !options->capacity && !options->gpu_bytes;
    return (hk_snapshot_header){
        .magic = HK_SNAPSHOT_MAGIC,
        .version = plain ? HK_SNAPSHOT_FIRST_VERSION : HK_SNAPSHOT_VERSION,
        .flags = (options->dense ? HK_SNAPSHOT_DENSE : 0) | (options->key_columns ? HK_SNAPSHOT_KEY_COLUMNS : 0) |
                 (options->columns ? HK_SNAPSHOT_COLUMNS : 0),
        .dim = (uint32_t)options->dim,
        .key = (uint8_t)options->key,
        .dtype = (uint8_t)options->dtype,
        .index = (uint8_t)options->index,
        .kinds = (uint8_t)(hk_key_kind(options, 0) | hk_key_kind(options, 1) << 4),
    };
}

static hk_status write_snapshot(void *context, int fd) {
    writer *out = context;
    const hk_table_options *options = hk_table_describe(out->table);
    hk_snapshot_limits limits = {options->capacity, options->gpu_bytes, options->evict};
    hk_snapshot_header header = header_for(options);
    out->fd = fd;
    out->offset = sizeof header;
    if (header.version > HK_SNAPSHOT_FIRST_VERSION) HK_TRY(write_block(out, &limits, sizeof limits));
    HK_TRY(write_names(out, options));
    HK_TRY(write_section(out, out->give, out->source, write_items, &header.keys));
    /* After the keys: names are held, so every key saved has its name. */
    HK_TRY(write_section(out, give_table, hk_table_entities(out->table), write_entities, &header.entities));
    header.file_bytes = out->offset;
    header.last_checksum = out->checksum;
    header.checksum = hk_header_checksum(&header);
    out->offset = 0;
    return write_bytes(out, &header, sizeof header);
}

hk_status hk_save_items(hk_table *table, hk_item_source *give, void *source, const char *path) {
    writer out = {.table = table, .give = give, .source = source, .path = path};
    hk_table_hold_names(table);
    hk_status status = hk_replace_file(path, write_snapshot, &out);
    hk_table_release_names(table);
    hk_buffer_free(&out.lengths);
    return status;
}

hk_status hk_table_save(hk_table *table, const char *path) {
    if (!table || !path) return hk_fail(HK_EINVAL, "%s is NULL", table ? "path" : "table");
    return hk_save_items(table, give_table, table, path);
}
