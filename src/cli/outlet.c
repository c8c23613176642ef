#include "cli/outlet.h"

#include "cli/tell.h"
#include "device/turns.h"

hk_status hk_pour(hk_outlet *outlet, size_t number, hk_status made, hk_items items) {
    /* A long wait ends in sleep, so the thread that is next starts a new one. */
    for (unsigned steps = 0; hk_atomic_load_acquire(&outlet->turn) + 1 < number;) hk_back_off(&steps);
    hk_turn_await(&outlet->turn, number);
    hk_status status = hk_failure_raise(&outlet->failure);
    if (status == HK_OK) status = made;
    if (status == HK_OK && items.n) status = outlet->visit(outlet->context, items.keys, items.rows, items.n);
    if (hk_failure_keep(&outlet->failure, status) == HK_OK) outlet->rows += items.n;
    if (outlet->expected_rows) hk_show_progress("saving", outlet->rows, outlet->expected_rows);
    hk_turn_pass(&outlet->turn);
    return status;
}
