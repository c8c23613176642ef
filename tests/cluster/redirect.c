/* Linked into a table suite in place of main and hk_table_create, this shards its tables. PE 0 runs the suite. The
 * other PEs make each table with it and close their handles at once, so their programs take no part in any call.
 * TEST_OWNERS is "all", "others" (PE 0 is a pure client) or "last". With TEST_MIXED, only the last PE uses the GPU. */
#include "coll/channel.h"
#include "coll/pe.h"

int __real_main(void);
hk_status __real_hk_table_create(const hk_table_options *options, hk_table **table);

typedef struct {
    bool more;
    hk_table_options options;
} order;

static hk_status create_together(hk_table_options options, hk_table **table) {
    const char *choice = getenv("TEST_OWNERS");
    int owners[HK_MAX_PES], first = !choice || !strcmp(choice, "all") ? 0
                                    : !strcmp(choice, "others")       ? 1
                                                                      : test_size - 1;
    if (options.evict) first = test_size - 1; /* Several owners would each evict when their own part is full. */
    for (int pe = first; pe < test_size; pe++) owners[pe - first] = pe;
    hk_shard_options placement = {sizeof placement, owners, (size_t)(test_size - first)};
    options.device = getenv("TEST_MIXED") && test_rank != test_size - 1 ? "cpu" : "auto";
    return hk_cluster_table_create(&options, &placement, table);
}

static void share(order *next) { assert_ok(hk_cluster_broadcast(next, sizeof *next, 0, HK_HOST, NULL)); }

/* The tables that the library makes for itself, such as shards, name their device. */
hk_status __wrap_hk_table_create(const hk_table_options *options, hk_table **table) {
    order next = {.more = true};
    HK_TRY(hk_copy_options(&next.options, sizeof next.options, options));
    if (next.options.device) return __real_hk_table_create(options, table);
    assert_true(!next.options.columns && !next.options.key_columns);
    share(&next);
    return create_together(next.options, table);
}

int __wrap_main(void) {
    test_start_pe();
    if (test_rank == 0) {
        int failures = __real_main();
        if (!failures) share(&(order){0});
        return failures;
    }
    for (order next = {0}; share(&next), next.more;) {
        hk_table *table;
        if (create_together(next.options, &table) == HK_OK) hk_table_close(table);
    }
    return 0;
}
