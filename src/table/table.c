/* A table's life, and the calls that take no batch. */
#include "table/table.h"

#include <stdio.h>
#include <stdlib.h>

static hk_status open_on_device(hk_table *table) {
    const hk_table_options *options = &table->options;
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = table->runtime->stream_create(&table->queue.stream);
    if (status == HK_OK && table->queue.device != HK_CPU)
        status = hk_resident_acquire(table->queue.device, &table->resident);
    if (status == HK_OK) status = hk_hash_create(&table->index, table->queue, hk_shape_of(options), options->dense);
    hk_device_leave(&scope);
    return status;
}

static void close_on_device(hk_table *table) {
    hk_scope scope;
    if (!table->runtime || hk_device_enter(table->queue.device, &scope) != HK_OK) return;
    if (table->resident) hk_resident_release(table->resident);
    hk_hash_destroy(&table->index); /* Freeing GPU memory waits for all queued work. */
    for (size_t i = 0; i < HK_THREAD_SEATS; i++) table->runtime->event_destroy(table->seats[i].event);
    table->runtime->stream_destroy(table->queue.stream);
    hk_device_leave(&scope);
}

static void destroy(hk_table *table) {
    close_on_device(table);
    free(table->names);
    hk_runtime_cpu.free(table, sizeof *table);
}

hk_status hk_table_create(const hk_table_options *options, hk_table **created) {
    if (!created) return hk_fail(HK_EINVAL, "table is NULL");
    hk_table *table = *created = NULL;
    HK_TRY(hk_runtime_cpu.alloc(sizeof *table, &table));
    hk_lock_init(&table->write_lock);
    hk_status status = hk_table_keep_options(table, options);
    if (status == HK_OK) status = hk_device_find(table->options.device, &table->queue.device);
    if (status == HK_OK) {
        int device = table->queue.device;
        (void)snprintf(table->device_name, sizeof table->device_name, device == HK_CPU ? "cpu" : "cuda:%d", device);
        table->options.device = table->device_name;
        table->runtime = hk_runtime_of(device);
        status = open_on_device(table);
    }
    if (status != HK_OK) {
        destroy(table);
        return status;
    }
    hk_table_enlist(table);
    *created = table;
    return HK_OK;
}

void hk_table_close(hk_table *table) {
    if (!table) return;
    hk_table_close(table->entities);
    hk_table_delist(table);
    destroy(table);
}

const hk_table_options *hk_table_describe(const hk_table *table) { return table ? &table->options : NULL; }

int hk_table_device(const hk_table *table) { return table ? table->queue.device : HK_CPU; }

hk_status hk_table_sync(hk_table *table) {
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    return hk_table_unlock(table, &scope, hk_table_settle(table));
}

hk_status hk_table_reserve(hk_table *table, size_t n) {
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    if (status == HK_OK) status = hk_hash_reserve(&table->index, table->queue, n);
    return hk_table_unlock(table, &scope, status);
}

hk_status hk_table_reserve_strings(hk_table *table, size_t n, size_t bytes) {
    hk_batch strings = {.keys.size = hk_heap_bound(&table->index.table.shape, n, bytes)};
    if (!strings.keys.size) return HK_OK;
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    if (status == HK_OK) status = hk_hash_make_room(&table->index, table->queue, &strings);
    return hk_table_unlock(table, &scope, status);
}

hk_status hk_table_measure(hk_table *table, hk_table_stats *stats) {
    if (!stats || stats->size < sizeof stats->size)
        return hk_fail(HK_EINVAL, "stats is NULL, or its size is not set to that of the struct");
    hk_scope scope;
    hk_hash_counts counts;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    if (status == HK_OK) status = hk_hash_count(&table->index, table->queue, &counts);
    if (status == HK_OK) {
        hk_table_stats all = {.size = stats->size,
                              .keys = counts.keys,
                              .capacity = table->index.capacity,
                              .memory_bytes = hk_hash_memory_bytes(&table->index),
                              .string_bytes = counts.key_bytes + counts.row_bytes,
                              .rebuilds = table->index.rebuilds};
        for (size_t i = 0; i < HK_THREAD_SEATS; i++) all.resident_calls += table->seats[i].resident_calls;
        memcpy(stats, &all, hk_min(stats->size, sizeof all));
    }
    return hk_table_unlock(table, &scope, status);
}
