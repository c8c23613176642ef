#include "cluster/convoy.h"

#include "table/mapped.h"

enum {
    ARRAY_BYTES = 1 << 20,
    WAIT_NS = 10000,
    RESIDENT_KEYS = 256, /* Up to here the resident kernel is quicker than a launch. */
};

static bool suits(const hk_table *shard, const hk_table_request *request) {
    return request->verb == HK_DO_PUT && request->n && shard->queue.device != HK_CPU && shard->shape.key_bytes &&
           shard->shape.row_bytes && !shard->shape.evict;
}

static bool has_memory(hk_convoy *convoy, int device) {
    hk_scope scope;
    if (!convoy->memory && hk_device_enter(convoy->device = device, &scope) == HK_OK) {
        (void)hk_runtime_of(device)->alloc_mapped(2 * (size_t)ARRAY_BYTES, &convoy->memory);
        hk_device_leave(&scope);
    }
    return convoy->memory && convoy->device == device;
}

static hk_batch batch_of(const hk_convoy *convoy, size_t first, size_t n) {
    const hk_shape *shape = &convoy->shard->shape;
    return (hk_batch){.keys.data = convoy->memory + first * shape->key_bytes,
                      .rows.data = convoy->memory + ARRAY_BYTES + first * shape->row_bytes,
                      .n = n};
}

bool hk_convoy_join(hk_convoy *convoy, hk_table *shard, int pe, const hk_table_request *request) {
    const hk_shape *shape = &shard->shape;
    if (!suits(shard, request) || (convoy->count && convoy->shard != shard) ||
        hk_size_mul(convoy->keys + request->n, hk_max(shape->key_bytes, shape->row_bytes)) > ARRAY_BYTES ||
        !has_memory(convoy, shard->queue.device))
        return false;
    convoy->shard = shard;
    hk_batch place = batch_of(convoy, convoy->keys, request->n);
    memcpy(place.keys.data, request->keys, place.n * shape->key_bytes);
    memcpy(place.rows.data, request->rows, place.n * shape->row_bytes);
    convoy->members[convoy->count++] = (hk_convoy_member){pe, convoy->keys, place.n};
    convoy->keys += place.n;
    if (convoy->awaited && convoy->serial_of[pe] == convoy->serial) convoy->awaited--;
    convoy->serial_of[pe] = convoy->serial + 1;
    return true;
}

bool hk_convoy_is_due(const hk_convoy *convoy) {
    return convoy->count && (!convoy->awaited || hk_now_ns() - convoy->left_ns > WAIT_NS);
}

static hk_status store(hk_table *shard, hk_batch batch) {
    bool launched = false;
    if (batch.n > RESIDENT_KEYS) HK_TRY(hk_put_mapped(shard, &batch, &launched));
    return launched ? HK_OK : hk_table_put(shard, batch.keys.data, batch.n, batch.rows.data, HK_HOST);
}

/* A put that finds no room changes nothing, so each member can then try alone, and fail alone. */
void hk_convoy_store(hk_convoy *convoy, void (*tell)(int pe, hk_status status)) {
    hk_status status = store(convoy->shard, batch_of(convoy, 0, convoy->keys));
    bool alone = convoy->count > 1 && (status == HK_ENOMEM || status == HK_ELIMIT);
    for (const hk_convoy_member *member = convoy->members; member < convoy->members + convoy->count; member++)
        tell(member->pe, alone ? store(convoy->shard, batch_of(convoy, member->first, member->n)) : status);
    convoy->serial++;
    convoy->awaited = convoy->count;
    convoy->left_ns = hk_now_ns();
    convoy->count = convoy->keys = 0;
}

void hk_convoy_free(hk_convoy *convoy) {
    hk_scope scope;
    if (!convoy->memory || hk_device_enter(convoy->device, &scope) != HK_OK) return;
    hk_runtime_of(convoy->device)->free_mapped(convoy->memory, 2 * (size_t)ARRAY_BYTES);
    hk_device_leave(&scope);
    convoy->memory = NULL;
}
