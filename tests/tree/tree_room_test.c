/* A tree keeps the promise of its reserve, and all its rows when it fails to grow. What a GPU alone would bring about,
 * a report that lags and a launch that fails, these tests bring about from inside. */
#include "table/table.h"
#include "tree/tree.h"

#include "table/model.h"

static void unfinished_small_puts_stay_within_the_reserve(void **state) {
    enum { RESERVE = 40000, UNFINISHED = 300 };
    hk_table *table = ordered_open(HK_KEY_INT64, HK_INT64, 0);
    assert_ok(hk_table_reserve(table, RESERVE));
    put_counted(table, 0, RESERVE / 2, 0);
    hk_tree_usage reported = table->tree.report->unused;
    for (int64_t key = 0; key < UNFINISHED; key++) put_counted(table, -1 - key, 1, 0);
    table->tree.report->unused = reported;
    assert_true(hk_tree_has_room(&table->tree, HK_PUT, &(hk_batch){.n = RESERVE / 2 - UNFINISHED}));
    hk_table_close(table);
}

static hk_status fail_to_pack(const hk_tree_index *index, hk_queue queue, const hk_tree *next, size_t keys) {
    return hk_fail(HK_ENOMEM, "no memory for the kernel");
}

static hk_status fail_to_move(hk_queue queue, const hk_move_job *job, size_t n) {
    return hk_fail(HK_ENOMEM, "no memory for the kernel");
}

static void a_failed_packing_of_the_heap_loses_no_row(void **state) {
    enum { KEYS = 2000, LONG_ROW = 4 << 20 };
    for (int packs = 0; packs < 2; packs++) {
        model *m = model_open((model_config){HK_KEY_INT64, HK_BYTES, .universe = KEYS, .longest = 40, .ordered = true});
        for (size_t n = KEYS; n > KEYS / 100; n /= 10) {
            model_run(m, n, 0);
            model_put(m, 0);
        }
        const hk_tree_backend *sound = m->table->tree.backend;
        hk_tree_backend failing = *sound;
        hk_tree_steps steps = *sound->steps;
        steps.move_readers = fail_to_move;
        failing.steps = &steps;
        if (!packs) failing.pack_heap = fail_to_pack;
        m->table->tree.backend = &failing;
        hk_bytes row = {allocate(LONG_ROW, 1), (int64_t[]){0, LONG_ROW}, LONG_ROW};
        assert_refused(hk_table_put(m->table, m->keys.data, 1, &row, HK_HOST), HK_ENOMEM, "kernel");
        free(row.data);
        m->table->tree.backend = sound;
        model_run(m, KEYS / 100, KEYS / 2);
        model_put(m, 0);
        model_close(m);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unfinished_small_puts_stay_within_the_reserve),
        cmocka_unit_test(a_failed_packing_of_the_heap_loses_no_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
