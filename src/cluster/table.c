/* A sharded table's life. */
#include "cluster/service.h"
#include "cluster/split.h"

#include "base/mix.h"
#include "coll/channel.h"
#include "coll/engine.h"
#include "coll/transport.h"

#include <stdio.h>

/* ---- Placement ---- */

static bool is_auto(const char *name) { return !name || !*name || strcmp(name, "auto") == 0; }

const char *hk_spread_device(const char *name, int host_rank, int gpus, char spread[HK_DEVICE_NAME_BYTES]) {
    if (is_auto(name)) name = getenv("HOTKEEL_DEVICE");
    if (!gpus || (name && !is_auto(name) && strcmp(name, "cuda") != 0)) return NULL;
    (void)snprintf(spread, HK_DEVICE_NAME_BYTES, "cuda:%d", host_rank % gpus);
    return spread;
}

static const char *device_of_shard(const char *name, char spread[HK_DEVICE_NAME_BYTES]) {
    if (!hk_spread_device(name, 0, 1, spread)) return name; /* without starting CUDA */
    int gpus = 0;
    while (gpus < HK_MAX_GPUS && hk_device_describe(gpus, &(hk_device_info){0}) == HK_OK) gpus++;
    return hk_spread_device(name, hk_world.host_rank, gpus, spread) ? spread : name;
}

static hk_status list_owners(const hk_shard_options *given, bool owns[HK_MAX_PES]) {
    hk_shard_options placement;
    HK_TRY(hk_copy_options(&placement, sizeof placement, given));
    memset(owns, !placement.owners, HK_MAX_PES);
    if (!placement.owners != !placement.owner_count)
        return hk_fail(HK_EINVAL, "owners is %s; expected at least one PE", placement.owners ? "empty" : "NULL");
    for (size_t i = 0; i < placement.owner_count; i++) {
        int pe = placement.owners[i];
        if (pe < 0 || pe >= hk_world.size)
            return hk_fail(HK_EINVAL, "owners names PE %d; expected 0 to %d", pe, hk_world.size - 1);
        if (owns[pe]) return hk_fail(HK_EINVAL, "owners names PE %d twice", pe);
        owns[pe] = true;
    }
    return HK_OK;
}

hk_status hk_sharded_check_placement(const char *device, const hk_shard_options *placement) {
    bool owns[HK_MAX_PES];
    HK_TRY(list_owners(placement, owns));
    return owns[hk_world.rank] ? hk_device_find(device, &(int){0}) : HK_OK;
}

/* ---- Closing ---- */

static void free_sharded(hk_sharded *table) {
    if (!table) return;
    hk_split_free(table->spare);
    hk_table_close(table->together);
    free(table);
}

/* An owner that cannot be told has left the job, and has no shard to free. */
void hk_sharded_release(hk_sharded *table) {
    if (--table->references) return;
    for (const hk_shard_place *owner = table->owners; owner < table->owners + table->count; owner++)
        if (owner->pe != hk_world.rank)
            (void)hk_exchange(table, &(hk_part){.owner = *owner, .state = HK_DUE, .errand = HK_LEAVE}, 1);
    bool forked = hk_world.size && hk_check_in_job() != HK_OK; /* Its parent's threads may have held locks. */
    if (!forked) hk_service_release(table->number, false);
    free_sharded(table);
}

static void close_handle(void *table) { hk_sharded_release(table); }

hk_status hk_sharded_of(const hk_table *table, hk_sharded **sharded) {
    *sharded = table && table->delegate.perform == hk_sharded_perform ? table->delegate.context : NULL;
    return *sharded ? HK_OK : hk_fail(HK_EINVAL, table ? "the table is not sharded" : "table is NULL");
}

/* ---- Creating ---- */

static hk_status take_fingerprint(const hk_sharded *table, uint64_t *fingerprint) {
    hk_table_options options = *table->options;
    hk_strings pairs = {0};
    options.device = NULL;
    hk_status status = hk_wire_encode_options(&options, &pairs);
    *fingerprint = (uint64_t)hk_entity_id(pairs.data.data, pairs.data.size);
    for (size_t i = 0; i < table->count; i++) *fingerprint = hk_mix(*fingerprint + (uint64_t)table->owners[i].pe);
    hk_strings_free(&pairs);
    return status;
}

static hk_status create_shard(hk_sharded *table, size_t owner, const char *device) {
    char spread[HK_DEVICE_NAME_BYTES];
    hk_table_options options = *table->options;
    options.device = device_of_shard(device, spread);
    options.capacity = hk_sharded_capacity(table, owner);
    return hk_table_create(&options, &table->shard);
}

/* All that a PE can do by itself. */
static hk_status prepare(const hk_table_options *given, const hk_shard_options *placement, hk_sharded **prepared,
                         uint64_t *fingerprint) {
    hk_table_options options;
    bool owns[HK_MAX_PES];
    HK_TRY(hk_copy_options(&options, sizeof options, given));
    HK_TRY(list_owners(placement, owns));
    hk_sharded *table = *prepared = calloc(1, sizeof *table + (size_t)hk_world.size * sizeof *table->owners);
    if (!table) return hk_fail(HK_ENOMEM, "out of host memory");
    size_t own_place = 0;
    for (int pe = 0; pe < hk_world.size; pe++) {
        if (pe == hk_world.rank) own_place = table->count;
        if (owns[pe]) table->owners[table->count++].pe = pe;
    }
    HK_TRY(hk_table_create_elsewhere(given, (hk_delegate){hk_sharded_perform_together, NULL, table}, &table->together));
    table->options = hk_table_describe(table->together);
    table->shape = hk_shape_of(table->options);
    table->references = 1;
    if (options.capacity && options.capacity < table->count)
        return hk_fail(HK_EINVAL, "capacity is %zu; expected at least a key for each of %zu owners", options.capacity,
                       table->count);
    HK_TRY(take_fingerprint(table, fingerprint));
    return owns[hk_world.rank] ? create_shard(table, own_place, options.device) : HK_OK;
}

static hk_status choose_number(unsigned *number) {
    uint8_t used[HK_MAX_SHARDED_TABLES];
    hk_service_list_numbers(used);
    HK_TRY(hk_cluster_allreduce(used, used, sizeof used, HK_UINT8, HK_OP_MAX, HK_HOST, NULL));
    const uint8_t *spare = memchr(used, 0, sizeof used);
    if (!spare) return hk_fail(HK_ELIMIT, "a job can have %d sharded tables open", HK_MAX_SHARDED_TABLES);
    *number = (unsigned)(spare - used);
    return HK_OK;
}

static hk_status learn_doors(hk_sharded *table, hk_door own) {
    hk_door doors[HK_MAX_PES];
    HK_TRY(hk_cluster_allgather(&own, doors, sizeof own, HK_HOST, NULL));
    for (hk_shard_place *owner = table->owners; owner < table->owners + table->count; owner++)
        owner->door = hk_world.heaps[owner->pe] ? doors[owner->pe] : HK_NO_DOOR;
    return HK_OK;
}

/* The shard is the service's from here on. */
static hk_status publish(hk_sharded *table, hk_table **created) {
    hk_table_options options = *table->options;
    hk_table *handle = NULL;
    hk_door door;
    options.device = table->shard ? hk_table_describe(table->shard)->device : "cpu";
    hk_status status = hk_service_hold(table->number, table->shard, &door);
    if (status == HK_OK)
        status = hk_table_create_elsewhere(&options, (hk_delegate){hk_sharded_perform, NULL, table}, &handle);
    status = hk_cluster_agree(status);
    if (status == HK_OK) status = learn_doors(table, door);
    if (status == HK_OK && handle) {
        handle->delegate.close = close_handle;
        *created = handle;
        return HK_OK;
    }
    hk_table_close(handle);
    hk_service_release(table->number, true);
    table->shard = NULL;
    return status;
}

hk_status hk_cluster_table_create(const hk_table_options *options, const hk_shard_options *placement,
                                  hk_table **created) {
    if (created) *created = NULL;
    HK_TRY(hk_check_in_job());
    if (!created) return hk_agree_to_begin(hk_fail(HK_EINVAL, "table is NULL"), 0);
    hk_sharded *table = NULL;
    uint64_t fingerprint = 0;
    hk_status status = prepare(options, placement, &table, &fingerprint);
    status = hk_agree_to_begin(status, fingerprint);
    if (!table) return status;
    if (status == HK_OK) status = hk_exchange_open();
    if (status == HK_OK) status = choose_number(&table->number);
    if (status == HK_OK) status = publish(table, created);
    if (status == HK_OK) return HK_OK;
    hk_table_close(table->shard);
    free_sharded(table);
    return status;
}
