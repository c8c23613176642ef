/* Puts a table's writes in one order, across threads and streams. */
#include "table/table.h"

/* 0 until the thread first queues a write on any table. */
static _Thread_local size_t thread_number;

hk_status hk_table_lock(hk_table *table, hk_scope *scope) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    HK_TRY(hk_device_enter(table->queue.device, scope));
    hk_lock_take(&table->write_lock);
    return HK_OK;
}

hk_status hk_table_unlock(hk_table *table, const hk_scope *scope, hk_status status) {
    hk_lock_give(&table->write_lock);
    hk_device_leave(scope);
    return status;
}

hk_status hk_table_take_fault(hk_table *table) {
    HK_TRY(hk_fault_take(&table->index.report->fault));
    return hk_fault_take(hk_device_fault_word(table->queue.device));
}

hk_status hk_table_settle(hk_table *table) {
    if (table->last_writer) {
        HK_TRY(table->runtime->event_wait(table->last_writer->event));
        table->last_writer->unfinished = 0;
        table->last_writer = NULL;
    }
    return hk_table_take_fault(table);
}

hk_status hk_table_follow_writes(hk_table *table, hk_stream stream) {
    static atomic_size_t threads;
    if (!thread_number) thread_number = ++threads;
    /* Made now, so that a failure comes before the write. */
    hk_seat *seat = &table->seats[thread_number % HK_THREAD_SEATS];
    if (!seat->event) HK_TRY(table->runtime->event_create(false, &seat->event));
    return table->last_writer ? table->runtime->stream_follow(stream, table->last_writer->event) : HK_OK;
}

hk_status hk_table_note_write(hk_table *table, hk_stream stream) {
    hk_seat *seat = &table->seats[thread_number % HK_THREAD_SEATS];
    HK_TRY(table->runtime->event_record(seat->event, stream));
    seat->unfinished = table->index.writes;
    table->last_writer = seat;
    return HK_OK;
}

hk_status hk_table_await_own_writes(hk_table *table) {
    hk_seat *seat = &table->seats[thread_number % HK_THREAD_SEATS];
    uint64_t serial = thread_number ? seat->unfinished : 0;
    if (!serial) return HK_OK;
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = table->runtime->event_wait(seat->event);
    hk_device_leave(&scope);
    if (status == HK_OK) atomic_compare_exchange_strong(&seat->unfinished, &serial, 0);
    return status;
}
