/* A table's life, and the calls that take no batch. */
#include "table/table.h"

#include "resident/owner.h"
#include "table/pool.h"

#include <stdio.h>
#include <stdlib.h>

static hk_status open_on_device(hk_table *table) {
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = table->runtime->stream_create(&table->queue.stream);
    if (status == HK_OK && table->queue.device != HK_CPU)
        status = hk_resident_acquire(table->queue.device, &table->resident);
    if (status == HK_OK) status = table->index->create(table);
    uint64_t target = hk_target(table->gate, table->options.index == HK_INDEX_ORDERED);
    table->readable = (hk_readable){table->shape, table->queue.device, target, table, hk_table_look_up};
    const hk_pool_backend *pool = HK_BACKEND(table->queue.device, hk_pool);
    if (status == HK_OK && pool->load && hk_dtype_is_float(table->shape.dtype)) status = pool->load(table->shape.dtype);
    hk_device_leave(&scope);
    return status;
}

static void close_on_device(hk_table *table) {
    hk_scope scope;
    if (!table->runtime || hk_device_enter(table->queue.device, &scope) != HK_OK) return;
    if (table->resident) hk_resident_release(table->resident);
    table->index->destroy(table); /* Freeing GPU memory waits for all queued work. */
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
        table->shape = hk_shape_of(&table->options);
        table->index = table->options.index == HK_INDEX_ORDERED ? &hk_ordered_index : &hk_hashed_index;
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
    hk_table_close(table->idle_entities);
    if (hk_table_is_elsewhere(table)) return hk_table_close_elsewhere(table);
    hk_table_delist(table);
    hk_owners_forget(&table->readable);
    destroy(table);
}

const hk_table_options *hk_table_describe(const hk_table *table) { return table ? &table->options : NULL; }

int hk_table_device(const hk_table *table) { return table ? table->queue.device : HK_CPU; }

hk_status hk_table_sync(hk_table *table) {
    if (hk_table_is_elsewhere(table)) return hk_table_delegate(table, (hk_table_request){.verb = HK_DO_SYNC}, HK_HOST);
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    return hk_table_unlock(table, &scope, hk_table_settle(table));
}

hk_status hk_table_reserve(hk_table *table, size_t n) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_RESERVE, .count = n}, HK_HOST);
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    if (status == HK_OK) status = table->index->reserve(table, n);
    return hk_table_unlock(table, &scope, status);
}

hk_status hk_table_expect_load(hk_table *table, size_t keys, size_t coming, size_t string_bytes) {
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    if (status == HK_OK) status = table->index->expect_load(table, keys, coming, string_bytes);
    return hk_table_unlock(table, &scope, status);
}

hk_status hk_table_measure(hk_table *table, hk_table_stats *stats) {
    if (!stats || stats->size < sizeof stats->size)
        return hk_fail(HK_EINVAL, "stats is NULL, or its size is not set to that of the struct");
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate_facts(table, (hk_table_request){.verb = HK_DO_MEASURE}, stats, sizeof *stats, HK_HOST);
    hk_scope scope;
    hk_index_size size;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle_and_measure(table, &size);
    if (status == HK_OK) {
        hk_table_stats all = {.size = stats->size,
                              .keys = size.keys,
                              .capacity = size.capacity,
                              .memory_bytes = size.memory_bytes,
                              .string_bytes = size.key_bytes + size.row_bytes,
                              .rebuilds = size.rebuilds,
                              .hits = size.hits,
                              .misses = size.misses,
                              .evictions = size.evictions,
                              .host_bytes = size.host_bytes};
        for (size_t i = 0; i < HK_THREAD_SEATS; i++) all.resident_calls += table->seats[i].resident_calls;
        memcpy(stats, &all, hk_min(stats->size, sizeof all));
    }
    return hk_table_unlock(table, &scope, status);
}
