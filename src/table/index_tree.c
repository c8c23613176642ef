/* A tree as a table's index. */
#include "table/table.h"
#include "tree/tree.h"

static hk_status create(hk_table *table) {
    HK_TRY(hk_tree_create(&table->tree, table->queue, &table->options));
    table->gate = &table->tree.state->gate;
    table->read_fault = &table->tree.report->read_fault;
    table->write_fault = &table->tree.report->write_fault;
    return HK_OK;
}

static void destroy(hk_table *table) { hk_tree_destroy(&table->tree); }

static hk_status read_keys(const hk_table *table, hk_queue queue, hk_batch *batch) {
    return hk_tree_read(&table->tree, queue, batch);
}

static bool has_room(const hk_table *table, hk_write_op op, const hk_batch *batch) {
    return hk_tree_has_room(&table->tree, op, batch);
}

static hk_status write_keys(hk_table *table, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked) {
    return hk_tree_write_batch(&table->tree, queue, op, batch, checked);
}

static hk_status trim(hk_table *table, hk_queue queue) { return hk_tree_trim(&table->tree, queue); }

static hk_status reserve(hk_table *table, size_t keys) {
    return hk_tree_reserve(&table->tree, table->queue, keys, false);
}

static hk_status expect_load(hk_table *table, size_t keys, size_t coming, size_t string_bytes) {
    HK_TRY(hk_tree_reserve(&table->tree, table->queue, keys, true));
    hk_tree_room strings = {.heap_bytes = hk_heap_bound(&table->tree.rows, coming, string_bytes)};
    return hk_tree_make_room(&table->tree, table->queue, strings);
}

static hk_status measure(hk_table *table, hk_index_size *size) {
    const hk_tree_index *tree = &table->tree;
    hk_tree_state state;
    size_t keys;
    HK_TRY(hk_tree_fetch_state(tree, table->queue, &state, &keys));
    *size = (hk_index_size){.keys = keys,
                            .row_bytes = state.row_bytes,
                            .places = keys,
                            .capacity = hk_tree_capacity(tree, &state, keys),
                            .memory_bytes = hk_tree_memory_bytes(tree),
                            .rebuilds = tree->rebuilds};
    return HK_OK;
}

static hk_status copy_out(const hk_table *table, hk_queue queue, size_t first, size_t places, hk_batch *out) {
    return hk_tree_copy_out(&table->tree, queue, first, places, out);
}

const hk_index_methods hk_ordered_index = {
    .create = create,
    .destroy = destroy,
    .read = read_keys,
    .has_room = has_room,
    .write = write_keys,
    .trim = trim,
    .reserve = reserve,
    .expect_load = expect_load,
    .measure = measure,
    .copy_out = copy_out,
};
