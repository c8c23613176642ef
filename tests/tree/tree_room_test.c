/* A tree keeps the promise of its reserve, and all its rows when it fails to grow. What a GPU alone would bring about,
 * a report that lags and a launch that fails, these tests bring about from inside. */
#include "table/table.h"
#include "tree/tree.h"

#include "table/model.h"

static void delete_from_every_other_leaf(model *m, size_t first_leaf, size_t kept) {
    size_t removed = 0;
    model_run(m, m->config.universe, 0);
    for (size_t id = 0; id < m->config.universe; id++)
        if (id / HK_SPLIT_KEYS % 2 == first_leaf && id % HK_SPLIT_KEYS >= kept) m->ids[removed++] = (uint32_t)id;
    m->n = removed;
    model_delete(m, ALL_DEVICE);
}

/* Each sparse leaf is too large to join a neighbour, and the neighbours then shrink as far as they can unnoticed. */
static void sparse_leaves_beside_full_ones_leave_the_reserve_whole(void **state) {
    size_t reserve = scaled(2000, 400) * HK_SPLIT_KEYS;
    for (size_t way = 0; way < 4; way++) {
        model *m = model_open(
            (model_config){way < 2 ? HK_KEY_INT64 : HK_KEY_PAIR, HK_INT64, .universe = reserve, .ordered = true});
        assert_ok(hk_table_reserve(m->table, reserve));
        model_run(m, reserve, 0);
        model_put(m, ALL_DEVICE);
        delete_from_every_other_leaf(m, way % 2, HK_NODE_KEYS + 1 - HK_SPLIT_KEYS);
        delete_from_every_other_leaf(m, 1 - way % 2, HK_SPARSE_KEYS);
        assert_in_range(table_stats(m->table).capacity, reserve, SIZE_MAX);
        model_close(m);
    }
}

/* The same for the nodes above the leaves, which lose whole children. */
static void sparse_inner_nodes_take_from_full_ones(void **state) {
    enum { UNDER_A_NODE = HK_SPLIT_KEYS * HK_SPLIT_KEYS, NODES = 6, KEYS = NODES * UNDER_A_NODE };
    for (size_t node = 0; node < 2; node++) {
        model *m =
            model_open((model_config){node ? HK_KEY_PAIR : HK_KEY_INT64, HK_INT64, .universe = KEYS, .ordered = true});
        model_run(m, KEYS, 0);
        model_put(m, ALL_DEVICE);
        model_run(m, (size_t)35 * HK_SPLIT_KEYS, node * (NODES - 1) * UNDER_A_NODE);
        model_delete(m, ALL_DEVICE);
        hk_tree_usage used = hk_tree_usage_bound(&m->table->tree);
        assert_int_equal(used.weight - used.keys, HK_SPARSE_KEYS - NODES); /* Only the root is sparse. */
        model_run(m, KEYS, 0);
        model_rank(m, ALL_DEVICE);
        model_close(m);
    }
}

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
        cmocka_unit_test(sparse_leaves_beside_full_ones_leave_the_reserve_whole),
        cmocka_unit_test(sparse_inner_nodes_take_from_full_ones),
        cmocka_unit_test(unfinished_small_puts_stay_within_the_reserve),
        cmocka_unit_test(a_failed_packing_of_the_heap_loses_no_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
