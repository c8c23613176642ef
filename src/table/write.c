/* put, add and delete. Whatever can fail is done before the first row changes. */
#include "table/call.h"

/* A put of host rows needs no more GPU memory than this for them, however many there are. */
enum { ROW_SLICE_BYTES = 64 << 20 };

/* A table that does not evict stores every item of a put or an add, so its index is not asked for their mask. */
static hk_status write_index(hk_table *table, hk_queue queue, hk_write_op op, hk_batch batch, bool checked) {
    if (batch.mask && !table->shape.evict && (op == HK_PUT || op == HK_ADD)) {
        HK_TRY(table->runtime->fill(queue, batch.mask, 1, batch.n));
        batch.mask = NULL;
    }
    return table->index->write(table, queue, op, &batch, checked);
}

static hk_status write_cpu_table(hk_call *call, hk_write_op op, hk_call *evicted) {
    hk_table *table = call->table;
    call->batch.evicted = evicted ? &evicted->batch : NULL;
    bool needs_room = !table->index->has_room(table, op, &call->batch);
    HK_TRY(write_index(table, table->queue, op, call->batch, true));
    if (needs_room) HK_TRY(table->index->trim(table, table->queue));
    return hk_table_take_fault(table);
}

/* Strings cannot be sliced, an add must see all duplicates at once, keys on the GPU are checked as a whole, and
 * a later slice might evict an earlier one. */
static size_t rows_a_slice(const hk_call *call, hk_write_op op) {
    const hk_shape *shape = &call->table->shape;
    bool may_evict = shape->evict && hk_hash_may_evict(&call->table->hash, call->batch.n);
    if (call->table->options.index == HK_INDEX_ORDERED) return call->batch.n; /* Its room depends on the slices. */
    bool can_slice = op == HK_PUT && !call->on_gpu && shape->storage != HK_HEAP && !may_evict && !call->batch.mask;
    return can_slice ? hk_min(ROW_SLICE_BYTES / shape->row_bytes, call->batch.n) : call->batch.n;
}

/* Room for all the slices comes first, so that a put which fails changes nothing. */
static hk_status put_in_slices(hk_transfer *transfer, size_t step, bool needs_room) {
    hk_table *table = transfer->call->table;
    const hk_shape *shape = &table->shape;
    if (needs_room) HK_TRY(hk_hash_make_room(&table->hash, transfer->queue, &transfer->batch));
    for (size_t first = 0; first < transfer->batch.n; first += step) {
        hk_batch slice = hk_batch_slice(shape, &transfer->batch, first, hk_min(step, transfer->batch.n - first));
        const uint8_t *rows = (const uint8_t *)transfer->call->batch.rows.data + first * shape->row_bytes;
        slice.rows.data = transfer->batch.rows.data;
        HK_TRY(hk_stage_upload(transfer->stage, transfer->queue, slice.rows.data, rows, slice.n * shape->row_bytes));
        HK_TRY(hk_hash_write(&table->hash, transfer->queue, HK_PUT, &slice, true));
    }
    return HK_OK;
}

static hk_status launch(hk_transfer *transfer, hk_write_op op, size_t step) {
    const hk_call *call = transfer->call;
    hk_table *table = call->table;
    bool needs_room = !table->index->has_room(table, op, &transfer->batch);
    if (needs_room) HK_TRY(hk_table_settle(table));
    if (step < call->batch.n) return put_in_slices(transfer, step, needs_room);
    if (!call->on_host) HK_TRY(hk_table_follow_writes(table, call->stream));
    hk_status status = write_index(table, transfer->queue, op, transfer->batch, !(call->on_gpu & (HK_KEYS | HK_ROWS)));
    /* A write that failed may still have queued a sweep, which the next must follow. */
    if (!call->on_host) HK_TRY(hk_table_note_write(table, call->stream));
    if (status == HK_OK && needs_room) status = table->index->trim(table, transfer->queue);
    return status != HK_OK ? status : hk_transfer_download(transfer, HK_MASK);
}

static hk_status launch_and_give_evicted(hk_transfer *transfer, hk_write_op op, hk_call *evicted) {
    hk_batch there;
    HK_TRY(hk_transfer_add_outputs(transfer, evicted, &there));
    transfer->batch.evicted = &there;
    hk_status status = launch(transfer, op, transfer->batch.n);
    transfer->batch.evicted = NULL;
    if (status == HK_OK) status = hk_transfer_download_outputs(transfer, evicted, &there);
    evicted->batch.n = there.n;
    evicted->batch.keys.size = there.keys.size;
    evicted->batch.rows.size = there.rows.size;
    return status;
}

static bool suits_resident_kernel(const hk_call *call, hk_write_op op) {
    const hk_table *table = call->table;
    if (op != HK_DELETE && (op == HK_INSERT || table->shape.evict || call->batch.mask)) return false;
    return !call->on_gpu && table->options.index == HK_INDEX_HASH && hk_hash_has_room(&table->hash, op, &call->batch) &&
           !hk_hash_needs_sweep(&table->hash);
}

static hk_status write_gpu_table(const hk_call *call, hk_write_op op, hk_call *evicted) {
    hk_table *table = call->table;
    bool waits = call->on_host || evicted;
    HK_TRY(hk_call_refuse_capture(call));
    if (waits) HK_TRY(hk_table_settle(table));
    if (suits_resident_kernel(call, op)) {
        bool served;
        hk_status status = hk_resident_write(table->resident, &table->hash, op, &call->batch, &served);
        if (served) hk_table_seat(table)->resident_calls++;
        if (served) return status;
    }
    hk_transfer transfer;
    size_t step = evicted ? call->batch.n : rows_a_slice(call, op);
    hk_status status = hk_transfer_begin(&transfer, call, step < call->batch.n ? HK_KEYS : HK_KEYS | HK_ROWS, step);
    if (status == HK_OK)
        status = evicted ? launch_and_give_evicted(&transfer, op, evicted) : launch(&transfer, op, step);
    HK_TRY(hk_transfer_end(&transfer, waits, status));
    return waits && call->on_gpu ? hk_fault_take(table->write_fault) : HK_OK;
}

/* `evicted` is NULL, or has the arrays for what leaves. */
static hk_status write_call(hk_call *call, hk_write_op op, hk_call *evicted) {
    hk_table *table = call->table;
    hk_scope scope;
    if (!call->batch.n) return hk_call_refuse_capture(call);
    HK_TRY(hk_table_lock(table, &scope));
    return hk_table_unlock(table, &scope,
                           table->queue.device == HK_CPU ? write_cpu_table(call, op, evicted)
                                                         : write_gpu_table(call, op, evicted));
}

static hk_status write_and_give_evicted(hk_call *call, hk_write_op op, const hk_write_options *options) {
    hk_table *table = call->table;
    hk_call evicted;
    size_t capacity = hk_min(*options->evicted, call->batch.n);
    HK_TRY(
        hk_call_parse(&evicted, table, options->evicted_keys, options->evicted_rows, NULL, capacity, 0, call->stream));
    HK_TRY(hk_call_refuse_capture(call));
    bool can_evict = table->shape.evict && call->batch.n;
    if (!can_evict) HK_TRY(hk_call_give_nothing(&evicted));
    if (can_evict && evicted.on_host) call->on_host |= HK_OTHERS;
    if (can_evict && evicted.on_gpu) call->on_gpu |= HK_OTHERS;
    hk_status status = write_call(call, op, can_evict ? &evicted : NULL);
    if (status == HK_OK || status == HK_ESPACE) *options->evicted = evicted.batch.n;
    if (status == HK_ESPACE && evicted.batch.n > capacity)
        return hk_fail(status, "there is room for %zu evicted keys, and %zu leave", capacity, evicted.batch.n);
    status = hk_call_report_size("evicted_keys", options->evicted_keys, &evicted.batch.keys, status);
    return hk_call_report_size("evicted_rows", options->evicted_rows, &evicted.batch.rows, status);
}

static hk_status delegate_write(hk_table *table, hk_write_op op, const void *keys, size_t n, const void *rows,
                                const hk_write_options *options, hk_stream stream) {
    hk_table_request request = {op == HK_ADD ? HK_DO_ADD : HK_DO_PUT,
                                n,
                                keys,
                                .rows = rows,
                                .keep_existing = options->keep_existing,
                                .insert = options->insert,
                                .out_keys = options->evicted_keys,
                                .out_rows = options->evicted_rows,
                                .mask = options->stored};
    size_t unwanted = 0;
    if (options->keep_existing || options->insert || options->stored || options->evicted) {
        request.verb = op == HK_ADD ? HK_DO_ADD_WITH : HK_DO_PUT_WITH;
        request.total = options->evicted ? options->evicted : &unwanted;
    }
    return hk_table_delegate(table, request, stream);
}

hk_status hk_add_check(const hk_table_options *shape) {
    return shape->dtype == HK_BYTES ? hk_fail(HK_EINVAL, "bytes rows cannot be added") : HK_OK;
}

static hk_status parse_write(hk_call *call, hk_table *table, const void *keys, const void *rows, uint8_t *mask,
                             size_t n, unsigned inputs, hk_stream stream) {
    if (table && table->options.index == HK_INDEX_ORDERED && n > HK_MAX_ORDERED_WRITE)
        return hk_fail(HK_ELIMIT, "%zu keys are more than an ordered write's limit of %zu", n, HK_MAX_ORDERED_WRITE);
    return hk_call_parse(call, table, keys, rows, mask, n, inputs, stream);
}

static hk_status write_rows(hk_table *table, hk_write_op op, const void *keys, size_t n, const void *rows,
                            const hk_write_options *given, hk_stream stream) {
    hk_write_options options;
    hk_call call;
    HK_TRY(hk_copy_options(&options, sizeof options, given));
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (op == HK_ADD) HK_TRY(hk_add_check(&table->options));
    if (op == HK_ADD ? options.keep_existing : options.insert)
        return hk_fail(HK_EINVAL, "keep_existing is an option of put, and insert one of add");
    if (!options.evicted && (options.evicted_keys || options.evicted_rows))
        return hk_fail(HK_EINVAL, "evicted_keys and evicted_rows need `evicted`, for their length");
    if (hk_table_is_elsewhere(table)) return delegate_write(table, op, keys, n, rows, &options, stream);
    if (options.keep_existing) op = HK_INSERT;
    if (op == HK_ADD && table->shape.evict && !options.insert) op = HK_UPDATE;
    HK_TRY(parse_write(&call, table, keys, rows, options.stored, n, HK_KEYS | HK_ROWS, stream));
    return options.evicted ? write_and_give_evicted(&call, op, &options) : write_call(&call, op, NULL);
}

hk_status hk_table_put_with(hk_table *table, const void *keys, size_t n, const void *rows,
                            const hk_write_options *options, hk_stream stream) {
    return write_rows(table, HK_PUT, keys, n, rows, options, stream);
}

hk_status hk_table_add_with(hk_table *table, const void *keys, size_t n, const void *rows,
                            const hk_write_options *options, hk_stream stream) {
    return write_rows(table, HK_ADD, keys, n, rows, options, stream);
}

hk_status hk_table_put(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream) {
    return write_rows(table, HK_PUT, keys, n, rows, NULL, stream);
}

hk_status hk_table_add(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream) {
    return write_rows(table, HK_ADD, keys, n, rows, NULL, stream);
}

hk_status hk_table_delete(hk_table *table, const void *keys, size_t n, uint8_t *removed, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_DELETE, n, keys, .mask = removed}, stream);
    hk_call call;
    HK_TRY(parse_write(&call, table, keys, NULL, removed, n, HK_KEYS, stream));
    return write_call(&call, HK_DELETE, NULL);
}
