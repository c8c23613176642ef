/* Brings tables through fork. It waits for running writes to CPU tables, so the child finds them whole; the child then
 * forgets the threads that it does not have. */
#include "table/table.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static hk_table *oldest, *newest;

void hk_table_enlist(hk_table *table) {
    pthread_mutex_lock(&list_lock);
    table->older = newest;
    *(newest ? &newest->newer : &oldest) = table;
    newest = table;
    pthread_mutex_unlock(&list_lock);
}

void hk_table_delist(hk_table *table) {
    pthread_mutex_lock(&list_lock);
    *(table->older ? &table->older->newer : &oldest) = table->newer;
    *(table->newer ? &table->newer->older : &newest) = table->older;
    pthread_mutex_unlock(&list_lock);
}

/* Oldest first: a table's lock is taken before that of its entities, which is younger. */
static void before_fork(void) {
    pthread_mutex_lock(&list_lock);
    for (hk_table *table = oldest; table; table = table->newer)
        if (table->queue.device == HK_CPU) hk_lock_take(&table->write_lock);
}

static void in_parent(void) {
    for (hk_table *table = oldest; table; table = table->newer)
        if (table->queue.device == HK_CPU) hk_lock_give(&table->write_lock);
    pthread_mutex_unlock(&list_lock);
}

static void in_child(void) {
    for (hk_table *table = oldest; table; table = table->newer) {
        hk_lock_init(&table->write_lock);
        table->orphaned = table->queue.device != HK_CPU;
        if (!table->orphaned) table->gate->word = 0;
    }
    pthread_mutex_unlock(&list_lock);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
