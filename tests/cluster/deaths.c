/* Usage: deaths save|die-reading|die-saving|leave PATH. For deaths_test.sh. */
#include "coll/pe.h"
#include "table/arrays.h"

#include <signal.h>
#include <unistd.h>

enum { KEYS = 30000 };

static const char *mode;

/* The victim dies when the PEs before it have sent their shards, and the new file is half written. */
hk_status __real_hk_table_visit(hk_table *table, void *visit, void *context);
hk_status __wrap_hk_table_visit(hk_table *table, void *visit, void *context) {
    if (!strcmp(mode, "die-saving") && test_rank == test_size - 1) (void)raise(SIGKILL);
    return __real_hk_table_visit(table, visit, context);
}

/* A PE that exits while the others are in a collective gives up its shard. */
static int outlive_an_owner(hk_table *table, const int64_t *keys, int64_t *rows) {
    assert_status(hk_cluster_table_get_all(table, keys, KEYS, rows, NULL, NULL, HK_HOST, NULL), HK_EINVAL);
    hk_status status;
    while ((status = hk_table_get(table, keys, KEYS, rows, NULL, NULL, HK_HOST)) == HK_OK) continue;
    assert_status(status, HK_EIO);
    while ((status = hk_table_put(table, keys, KEYS, rows, HK_HOST)) == HK_OK) continue;
    assert_status(status, HK_EIO);
    return 0;
}

int main(int argc, char **argv) {
    test_start_pe();
    assert_int_equal(argc, 3);
    mode = argv[1];
    hk_table *table;
    if (!strcmp(mode, "save")) {
        assert_ok(
            hk_cluster_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64}, NULL, &table));
        put_counted(table, 0, KEYS, 1);
        assert_ok(hk_cluster_table_save(table, argv[2]));
        return 0;
    }
    assert_ok(hk_cluster_table_load(argv[2], NULL, NULL, &table));
    int64_t *keys = count_from(0, KEYS), *rows = allocate(KEYS, sizeof *rows);
    assert_ok(hk_cluster_table_get_all(table, keys, KEYS, rows, NULL, NULL, HK_HOST, NULL));
    for (size_t i = 0; i < KEYS; i++) assert_int_equal(rows[i], keys[i] + 1);
    if (!strcmp(mode, "leave")) return test_rank == test_size - 1 ? 0 : outlive_an_owner(table, keys, rows);
    put_counted(table, 0, KEYS, 2);
    if (!strcmp(mode, "die-saving")) assert_ok(hk_cluster_table_save(table, argv[2]));
    if (test_rank == test_size - 1) (void)raise(SIGKILL);
    for (;;) assert_ok(hk_table_get(table, keys, KEYS, rows, NULL, NULL, HK_HOST));
}
