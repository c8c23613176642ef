/* Puts a table's writes in one order, across threads and streams. */
#include "table/table.h"

hk_seat *hk_table_seat(hk_table *table) {
    static atomic_size_t threads;
    static _Thread_local size_t thread_number;
    if (!thread_number) thread_number = ++threads;
    return &table->seats[thread_number % HK_THREAD_SEATS];
}

hk_status hk_table_lock(hk_table *table, hk_scope *scope) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    HK_TRY(hk_device_enter(table->queue.device, scope));
    hk_lock_take(&table->write_lock);
    hk_status status = table->resident ? hk_resident_drain(table->resident) : HK_OK;
    return status == HK_OK ? HK_OK : hk_table_unlock(table, scope, status);
}

hk_status hk_table_unlock(hk_table *table, const hk_scope *scope, hk_status status) {
    hk_lock_give(&table->write_lock);
    hk_device_leave(scope);
    return status;
}

hk_status hk_table_take_fault(hk_table *table) {
    HK_TRY(hk_fault_take(table->write_fault));
    HK_TRY(hk_fault_take(table->read_fault));
    return hk_stall_take(table->queue.device);
}

hk_status hk_table_settle(hk_table *table) {
    if (table->last_writer) {
        HK_TRY(table->runtime->event_wait(table->last_writer->event));
        table->last_writer->unfinished = 0;
        table->last_writer = NULL;
    }
    return hk_table_take_fault(table);
}

hk_status hk_table_settle_and_measure(hk_table *table, hk_index_size *size) {
    HK_TRY(hk_table_settle(table));
    return table->index->measure(table, size);
}

hk_status hk_table_follow_writes(hk_table *table, hk_stream stream) {
    /* Made now, so that a failure comes before the write. */
    hk_seat *seat = hk_table_seat(table);
    if (!seat->event) HK_TRY(table->runtime->event_create(false, &seat->event));
    return table->last_writer ? table->runtime->stream_follow(stream, table->last_writer->event) : HK_OK;
}

hk_status hk_table_note_write(hk_table *table, hk_stream stream) {
    hk_seat *seat = hk_table_seat(table);
    HK_TRY(table->runtime->event_record(seat->event, stream));
    seat->unfinished = ++table->queued_writes;
    table->last_writer = seat;
    return HK_OK;
}

hk_status hk_table_await_own_writes(hk_table *table, hk_stream stream) {
    hk_seat *seat = hk_table_seat(table);
    uint64_t serial = seat->unfinished;
    if (!serial) return HK_OK;
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = stream == HK_HOST ? table->runtime->event_wait(seat->event)
                                         : table->runtime->stream_follow(stream, seat->event);
    hk_device_leave(&scope);
    if (status == HK_OK && stream == HK_HOST) atomic_compare_exchange_strong(&seat->unfinished, &serial, 0);
    return status;
}
