/* The table of operations. docs/server-tables.md lists the same rows as commands. */
#include "table/table.h"

static hk_status get(hk_table *table, const hk_table_request *r) {
    return hk_table_get(table, r->keys, r->n, r->out_rows, r->mask, r->fill, HK_HOST);
}

static hk_status put(hk_table *table, const hk_table_request *r) {
    return hk_table_put(table, r->keys, r->n, r->rows, HK_HOST);
}

static hk_status add(hk_table *table, const hk_table_request *r) {
    return hk_table_add(table, r->keys, r->n, r->rows, HK_HOST);
}

static hk_status delete_keys(hk_table *table, const hk_table_request *r) {
    return hk_table_delete(table, r->keys, r->n, r->mask, HK_HOST);
}

static hk_status items(hk_table *table, const hk_table_request *r) {
    return hk_table_items(table, r->out_keys, r->out_rows, r->total, HK_HOST);
}

static hk_status topk(hk_table *table, const hk_table_request *r) {
    hk_table_topk_options options = {sizeof options, r->column, r->smallest, r->keys, r->hi};
    return hk_table_topk(table, r->count, r->out_keys, r->out_rows, r->total, &options, HK_HOST);
}

static hk_status reserve(hk_table *table, const hk_table_request *r) { return hk_table_reserve(table, r->count); }

static hk_status sync_table(hk_table *table, const hk_table_request *r) {
    (void)r;
    return hk_table_sync(table);
}

/* Passes `status` on. */
static hk_status keep_facts(const hk_table_request *r, const void *sized_struct, hk_status status) {
    static_assert(sizeof(hk_table_stats) <= (HK_FACTS + 1) * sizeof(uint64_t), "the stats fit");
    const size_t *size = sized_struct;
    if (r->facts) memcpy(memset(r->facts, 0, HK_FACTS * sizeof *r->facts), size + 1, *size - sizeof *size);
    return status;
}

static hk_status measure(hk_table *table, const hk_table_request *r) {
    hk_table_stats stats = {.size = sizeof stats};
    return keep_facts(r, &stats, hk_table_measure(table, &stats));
}

static hk_status name_entities(hk_table *table, const hk_table_request *r) {
    return hk_table_name_entities(table, r->keys, r->n, r->numbers);
}

static hk_status entity_names(hk_table *table, const hk_table_request *r) {
    return hk_table_entity_names(table, r->keys, r->n, r->out_rows, r->mask);
}

static hk_status entities(hk_table *table, const hk_table_request *r) {
    HK_TRY(hk_table_entity_names(table, NULL, 0, NULL, NULL)); /* Makes the dictionary, if there is none yet. */
    return items(hk_table_entities(table), r);
}

static hk_status nearest(hk_table *table, const hk_table_request *r) {
    return (r->verb == HK_DO_FLOOR ? hk_table_floor : hk_table_ceil)(table, r->keys, r->n, r->strict, r->out_keys,
                                                                     r->out_rows, r->mask, r->fill, HK_HOST);
}

static hk_status rank(hk_table *table, const hk_table_request *r) {
    return hk_table_rank(table, r->keys, r->n, r->numbers, HK_HOST);
}

static hk_status count(hk_table *table, const hk_table_request *r) {
    return hk_table_count(table, r->keys, r->hi, r->n, r->numbers, HK_HOST);
}

static hk_status range(hk_table *table, const hk_table_request *r) {
    return hk_table_range(table, r->keys, r->hi, r->n, r->count, r->out_keys, r->out_rows, r->numbers, r->total,
                          HK_HOST);
}

static hk_status aggregate(hk_table *table, const hk_table_request *r) {
    return hk_table_aggregate(table, r->keys, r->hi, r->n, (hk_op)r->choice, r->out_rows, HK_HOST);
}

static hk_status running(hk_table *table, const hk_table_request *r) {
    return hk_table_running(table, r->keys, r->hi, r->n, (hk_op)r->choice, r->out_keys, r->out_rows, r->numbers,
                            r->total, HK_HOST);
}

static hk_status regroup(hk_table *table, const hk_table_request *r) {
    hk_regroup_plan plan = {.size = sizeof plan};
    return keep_facts(r, &plan, hk_table_regroup(table, r->keys, r->n, r->numbers, r->facts ? &plan : NULL, HK_HOST));
}

static hk_status set_regrouping(hk_table *table, const hk_table_request *r) {
    return hk_table_set_regrouping(table, (hk_regrouping)r->choice);
}

static hk_status write_with(hk_table *table, const hk_table_request *r) {
    hk_write_options options = {sizeof options, r->keep_existing, r->insert,  r->mask,
                                r->total,       r->out_keys,      r->out_rows};
    return (r->verb == HK_DO_PUT_WITH ? hk_table_put_with : hk_table_add_with)(table, r->keys, r->n, r->rows, &options,
                                                                               HK_HOST);
}

hk_pool_options hk_request_bags(const hk_table_request *request) {
    return (hk_pool_options){sizeof(hk_pool_options), (hk_op)request->choice, request->count,  request->offsets,
                             request->int32_offsets,  request->weights,       request->padding};
}

static hk_status pool(hk_table *table, const hk_table_request *r) {
    hk_pool_options bags = hk_request_bags(r);
    return hk_table_pool(table, r->keys, r->n, r->out_rows, r->mask, &bags, HK_HOST);
}

static hk_status check_pool(const hk_table_options *options, const hk_table_request *r) {
    hk_pool_options bags = hk_request_bags(r);
    return hk_pool_check(options, r->n, &bags);
}

static hk_status check_add(const hk_table_options *options, const hk_table_request *r) {
    (void)r;
    return hk_add_check(options);
}

static hk_status check_op(const hk_table_options *options, const hk_table_request *r) {
    return hk_aggregate_dtype(options->dtype, (hk_op)r->choice, &(hk_dtype){0});
}

/* clang-format off */
#define FIELD(role, name, member, item, extent) {name, HK_##role, HK_ITEM_##item, HK_##extent, offsetof(hk_table_request, member)}
#define EACH(name, member, item) FIELD(REQUIRED, name, member, item, EACH_KEY)
#define OPTION(name, member, item) FIELD(OPTIONAL, name, member, item, ONE)
#define GIVES(name, member, item) FIELD(RESULT, name, member, item, EACH_KEY)
#define LISTS(name, member, item) FIELD(RESULT, name, member, item, EACH_RESULT)

#define KEYS EACH("keys", keys, KEY)
#define RANGES EACH("lo", keys, KEY), EACH("hi", hi, KEY)
#define FILL OPTION("fill", fill, ELEMENT)
#define FOUND GIVES("found", mask, FLAG)
#define FACTS(name) FIELD(RESULT, name, facts, INT64, EACH_FACT)
#define OFFSETS FIELD(RESULT, "offsets", numbers, INT64, EACH_BOUND)
#define TOTAL FIELD(RESULT, "total", total, INT64, ONE)
#define ITEMS LISTS("keys", out_keys, KEY), LISTS("rows", out_rows, ROW)
#define EVICTED GIVES("stored", mask, FLAG), ITEMS, TOTAL
#define NEAREST KEYS, OPTION("strict", strict, NUMBER), FILL, GIVES("keys", out_keys, KEY), GIVES("rows", out_rows, ROW), FOUND

const hk_operation hk_operations[HK_VERBS] = {
    [HK_DO_GET]      = {"get", HK_KEYED, get, NULL, {KEYS, FILL, GIVES("rows", out_rows, ROW), FOUND}},
    [HK_DO_CONTAINS] = {"contains", HK_KEYED, get, NULL, {KEYS, FOUND}},
    [HK_DO_PUT]      = {"put", HK_WRITES, put, NULL, {KEYS, EACH("rows", rows, ROW)}},
    [HK_DO_ADD]      = {"add", HK_WRITES, add, check_add, {KEYS, EACH("rows", rows, ROW)}},
    [HK_DO_DELETE]   = {"delete", HK_WRITES, delete_keys, NULL, {KEYS, GIVES("removed", mask, FLAG)}},
    [HK_DO_ITEMS]    = {"items", 0, items, NULL, {ITEMS, TOTAL}},
    [HK_DO_TOPK]     = {"topk", 0, topk, NULL,
                        {FIELD(REQUIRED, "k", count, NUMBER, ONE), OPTION("column", column, NUMBER),
                         OPTION("smallest", smallest, NUMBER), OPTION("lo", keys, KEY), OPTION("hi", hi, KEY),
                         ITEMS, TOTAL}},
    [HK_DO_RESERVE]  = {"reserve", 0, reserve, NULL, {FIELD(REQUIRED, "n", count, NUMBER, ONE)}},
    [HK_DO_SYNC]     = {"sync", 0, sync_table, NULL, {{0}}},
    [HK_DO_MEASURE]  = {"stats", 0, measure, NULL, {FACTS("stats")}},

    [HK_DO_NAME_ENTITIES] = {"nameentities", HK_WRITES, name_entities, NULL,
                             {EACH("texts", keys, TEXT), GIVES("ids", numbers, INT64)}},
    [HK_DO_ENTITY_NAMES]  = {"entitynames", HK_KEYED, entity_names, NULL,
                             {EACH("ids", keys, INT64), GIVES("texts", out_rows, TEXT), FOUND}},
    [HK_DO_ENTITIES]      = {"entities", 0, entities, NULL,
                             {LISTS("ids", out_keys, INT64), LISTS("texts", out_rows, TEXT), TOTAL}},

    [HK_DO_FLOOR]     = {"floor", HK_KEYED, nearest, NULL, {NEAREST}},
    [HK_DO_CEIL]      = {"ceil", HK_KEYED, nearest, NULL, {NEAREST}},
    [HK_DO_RANK]      = {"rank", 0, rank, NULL, {KEYS, GIVES("ranks", numbers, INT64)}},
    [HK_DO_COUNT]     = {"count", 0, count, NULL, {RANGES, GIVES("counts", numbers, INT64)}},
    [HK_DO_RANGE]     = {"range", 0, range, NULL, {RANGES, OPTION("limit", count, LIMIT), ITEMS, OFFSETS, TOTAL}},
    [HK_DO_AGGREGATE] = {"aggregate", 0, aggregate, check_op,
                         {RANGES, OPTION("op", choice, OP), GIVES("values", out_rows, AGGREGATE)}},
    [HK_DO_RUNNING]   = {"running", 0, running, check_op,
                         {RANGES, OPTION("op", choice, OP), LISTS("keys", out_keys, KEY),
                          LISTS("values", out_rows, AGGREGATE), OFFSETS, TOTAL}},
    [HK_DO_REGROUP]   = {"regroup", 0, regroup, NULL, {KEYS, GIVES("order", numbers, INT64), FACTS("plan")}},
    [HK_DO_SET_REGROUPING] = {"regrouping", 0, set_regrouping, NULL, {FIELD(REQUIRED, "mode", choice, REGROUPING, ONE)}},

    [HK_DO_PUT_WITH] = {"putwith", HK_WRITES, write_with, NULL,
                        {KEYS, EACH("rows", rows, ROW), OPTION("keep", keep_existing, NUMBER), EVICTED}},
    [HK_DO_ADD_WITH] = {"addwith", HK_WRITES, write_with, check_add,
                        {KEYS, EACH("rows", rows, ROW), OPTION("insert", insert, NUMBER), EVICTED}},
    [HK_DO_POOL]     = {"pool", 0, pool, check_pool,
                        {KEYS, FIELD(REQUIRED, "bags", count, NUMBER, ONE), OPTION("op", choice, OP),
                         FIELD(OPTIONAL, "offsets", offsets, OFFSET, EACH_BAG_BOUND), OPTION("int32", int32_offsets, NUMBER),
                         FIELD(OPTIONAL, "weights", weights, WEIGHT, EACH_KEY), OPTION("padding", padding, INT64),
                         FIELD(RESULT, "pooled", out_rows, ROW, EACH_BAG), FOUND}},
};
/* clang-format on */
