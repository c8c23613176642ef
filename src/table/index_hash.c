/* A hash index as a table's index. */
#include "table/table.h"

static hk_status create(hk_table *table) {
    HK_TRY(hk_hash_create(&table->hash, table->queue, &table->options));
    table->gate = &table->hash.state->gate;
    table->read_fault = &table->hash.report->read_fault;
    table->write_fault = &table->hash.report->write_fault;
    return HK_OK;
}

static void destroy(hk_table *table) { hk_hash_destroy(&table->hash); }

static hk_status read_keys(const hk_table *table, hk_queue queue, hk_batch *batch) {
    return hk_hash_read(&table->hash, queue, batch);
}

static bool has_room(const hk_table *table, hk_write_op op, const hk_batch *batch) {
    return hk_hash_has_room(&table->hash, op, batch);
}

static hk_status write_keys(hk_table *table, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked) {
    if (!has_room(table, op, batch)) HK_TRY(hk_hash_make_room(&table->hash, queue, batch));
    return hk_hash_write(&table->hash, queue, op, batch, checked);
}

static hk_status trim(hk_table *table, hk_queue queue) { return hk_hash_trim(&table->hash, queue); }

static hk_status reserve(hk_table *table, size_t keys) { return hk_hash_reserve(&table->hash, table->queue, keys); }

static hk_status expect_load(hk_table *table, size_t keys, size_t coming, size_t string_bytes) {
    hk_batch strings = {.keys.size = hk_heap_bound(&table->shape, coming, string_bytes)};
    if (strings.keys.size) HK_TRY(hk_hash_make_room(&table->hash, table->queue, &strings));
    return reserve(table, keys);
}

static hk_status measure(hk_table *table, hk_index_size *size) {
    hk_hash_index *hash = &table->hash;
    hk_hash_counts counts;
    HK_TRY(hk_hash_count(hash, table->queue, &counts));
    hk_usage usage = {0};
    if (table->shape.evict) HK_TRY(hk_hash_usage(hash, table->queue, &usage));
    *size = (hk_index_size){.keys = counts.keys,
                            .key_bytes = counts.key_bytes,
                            .row_bytes = counts.row_bytes,
                            .places = hk_slot_count(&hash->table.layout),
                            .capacity = hash->capacity,
                            .memory_bytes = hk_hash_memory_bytes(hash),
                            .rebuilds = hash->rebuilds,
                            .hits = usage.hits,
                            .misses = usage.misses,
                            .evictions = usage.evictions,
                            .host_bytes = hk_hash_host_bytes(hash)};
    return HK_OK;
}

static hk_status copy_out(const hk_table *table, hk_queue queue, size_t first, size_t places, hk_batch *out) {
    return table->hash.backend->copy_out(&table->hash, queue, first, places, out);
}

const hk_index_methods hk_hashed_index = {
    .create = create,
    .destroy = destroy,
    .read = read_keys,
    .has_room = has_room,
    .write = write_keys,
    .trim = trim,
    .reserve = reserve,
    .expect_load = expect_load,
    .measure = measure,
    .copy_out = copy_out,
};
