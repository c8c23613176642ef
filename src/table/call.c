#include "table/call.h"

hk_status hk_locate_array(const char *name, const void *data, size_t alignment, hk_stream stream, int *device) {
    if ((uintptr_t)data & (alignment - 1)) return hk_fail(HK_EINVAL, "%s is not aligned to %zu bytes", name, alignment);
    *device = hk_locate(data, stream);
    return HK_OK;
}

hk_status hk_locate_strings(const char *name, const hk_bytes *strings, hk_stream stream, int *device) {
    if (!strings->offsets || (strings->size && !strings->data))
        return hk_fail(HK_EINVAL, "%s has NULL for its %s", name, strings->offsets ? "data" : "offsets");
    HK_TRY(hk_locate_array(name, strings->offsets, sizeof *strings->offsets, stream, device));
    if (!strings->size || hk_locate(strings->data, stream) == *device) return HK_OK;
    return hk_fail(HK_EINVAL, "%s has data and offsets in different memories", name);
}

hk_status hk_check_batch_length(size_t n) {
    return n <= HK_MAX_BATCH ? HK_OK
                             : hk_fail(HK_ELIMIT, "%zu keys are more than a call's limit of %zu", n, HK_MAX_BATCH);
}

/* `alignment` is 0 for an hk_bytes. */
static hk_status place(hk_call *call, unsigned array, const char *name, const void *data, size_t alignment) {
    if (!data) return HK_OK;
    int device;
    HK_TRY(alignment ? hk_locate_array(name, data, alignment, call->stream, &device)
                     : hk_locate_strings(name, data, call->stream, &device));
    if (device != HK_CPU && device != call->table->queue.device)
        return hk_fail(HK_EINVAL, "%s is on cuda:%d, but the table is on %s", name, device, call->table->device_name);
    *(device == HK_CPU ? &call->on_host : &call->on_gpu) |= array;
    return HK_OK;
}

static hk_status parse_column(hk_call *call, unsigned array, const void *given, size_t alignment, bool is_input) {
    const char *name = array == HK_KEYS ? "keys" : "rows";
    if (is_input && !call->batch.n) return HK_OK;
    if (!given) return is_input ? hk_fail(HK_EINVAL, "%s is NULL", name) : HK_OK;
    *(array == HK_KEYS ? &call->batch.keys : &call->batch.rows) =
        alignment ? (hk_bytes){.data = (void *)given} : *(const hk_bytes *)given;
    return place(call, array, name, given, alignment);
}

hk_status hk_call_parse(hk_call *call, hk_table *table, const void *keys, const void *rows, uint8_t *mask, size_t n,
                        unsigned inputs, hk_stream stream) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (table->orphaned) return hk_fail(HK_EDEVICE, "a GPU table cannot be used after fork");
    if (inputs) HK_TRY(hk_check_batch_length(n));
    const hk_shape *shape = &table->shape;
    *call = (hk_call){.table = table, .batch = {.n = n, .mask = mask}, .stream = stream};
    HK_TRY(parse_column(call, HK_KEYS, keys, shape->key_bytes ? sizeof(uint64_t) : 0, inputs & HK_KEYS));
    HK_TRY(parse_column(call, HK_ROWS, rows, hk_dtype_bytes(shape->dtype), inputs & HK_ROWS));
    HK_TRY(place(call, HK_MASK, "the mask", mask, 1));
    unsigned checked = inputs & call->on_host;
    return checked ? hk_batch_check(shape, &call->batch, checked & HK_KEYS, checked & HK_ROWS) : HK_OK;
}

hk_status hk_call_ask(hk_call *call, hk_lookup lookup, void *nearest) {
    call->batch.lookup = lookup;
    return place(call, HK_NEAREST, "nearest", call->batch.nearest = nearest, sizeof(uint64_t));
}

hk_status hk_call_add(hk_call *call, hk_extra *array, const char *name, const void *data, size_t alignment) {
    hk_call alone = {.table = call->table, .stream = call->stream};
    HK_TRY(place(&alone, HK_OTHERS, name, data, alignment));
    call->on_host |= alone.on_host;
    call->on_gpu |= alone.on_gpu;
    *array = (hk_extra){.given = (void *)data, .there = (void *)data, .on_host = alone.on_host};
    return HK_OK;
}

hk_status hk_call_begin_read(const hk_call *call, bool waits) {
    if (!waits && !call->on_host) return HK_OK;
    HK_TRY(hk_call_refuse_capture(call));
    if (call->on_host) HK_TRY(hk_table_await_own_writes(call->table, waits ? HK_HOST : call->stream));
    return waits ? hk_table_take_fault(call->table) : HK_OK;
}

hk_status hk_call_refuse_capture(const hk_call *call) {
    if (call->stream == HK_HOST || !call->stream || !call->table->runtime->stream_is_capturing(call->stream))
        return HK_OK;
    return hk_fail(HK_EINVAL,
                   "only keyed reads of fixed-size rows and pool, on GPU arrays, can be captured in a CUDA graph");
}

hk_status hk_call_give_nothing(hk_call *call) {
    hk_queue gpu = {call->table->queue.device, call->stream}, host = {HK_CPU, HK_HOST};
    hk_scope scope;
    HK_TRY(hk_device_enter(gpu.device, &scope));
    call->batch.n = 0;
    hk_status status = hk_column_empty(call->on_gpu & HK_KEYS ? gpu : host, &call->batch.keys);
    if (status == HK_OK) status = hk_column_empty(call->on_gpu & HK_ROWS ? gpu : host, &call->batch.rows);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_call_report_size(const char *name, void *column, const hk_bytes *written, hk_status status) {
    if (!written->offsets || (status != HK_OK && status != HK_ESPACE)) return status;
    size_t capacity = ((hk_bytes *)column)->size;
    ((hk_bytes *)column)->size = written->size;
    if (written->size <= capacity) return status;
    return hk_fail(HK_ESPACE, "%s has room for %zu bytes, and needs %zu", name, capacity, written->size);
}

uint64_t hk_fill_word(hk_dtype dtype, const void *fill) {
    size_t bytes = hk_dtype_bytes(dtype);
    uint64_t word = fill && bytes ? hk_load_word(fill, bytes) : 0;
    for (; word && bytes < sizeof word; bytes *= 2) word |= word << 8 * bytes;
    return word;
}
