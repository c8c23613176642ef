/* The HK.* commands that make, describe, list and drop typed tables. */
#include "rows/strings.h"
#include "server/server.h"
#include "table/table.h"

static hk_status describe(hk_reply *reply, const hk_table *table) {
    hk_strings pairs = {0};
    hk_status status = hk_wire_encode_options(hk_table_describe(table), &pairs);
    if (status == HK_OK) hk_reply_array(reply, pairs.count);
    hk_bytes view = hk_strings_view(&pairs);
    for (size_t i = 0; status == HK_OK && i < pairs.count; i++) {
        hk_span word = hk_string_at(&view, i);
        hk_reply_bulk(reply, word.data, word.length);
    }
    hk_strings_free(&pairs);
    return status;
}

typedef struct {
    hk_table_options options;
    hk_buffer names;
    const hk_named_table *existing; /* with EXISTOK, and the same options */
} creation;

static hk_status plan_creation(const hk_query *request, creation *plan) {
    const hk_catalog *catalog = &request->server->catalog;
    bool exist_ok = request->count > 2 && hk_wire_is_word(request->args[2], "existok");
    size_t first = 2 + exist_ok;
    HK_TRY(hk_wire_parse_options(request->args + first, request->count - first, &plan->options, &plan->names));
    HK_TRY(hk_table_check_options(&plan->options));
    plan->existing = exist_ok ? hk_catalog_find(catalog, request->args[1]) : NULL;
    if (plan->existing) return hk_wire_match_options(hk_table_describe(plan->existing->table), &plan->options);
    return hk_catalog_check_name(catalog, request->args[1]);
}

/* Only before the log: the directory may later be served from another device. */
static hk_status check_device(const char *wanted, const char *ours) {
    int asked, used;
    if (!wanted || !strcmp(wanted, "auto")) return HK_OK;
    HK_TRY(hk_device_find(wanted, &asked));
    HK_TRY(hk_device_find(ours, &used));
    return asked == used ? HK_OK
                         : hk_fail(HK_EINVAL, "device is \"%s\", and the server's tables are on another", wanted);
}

hk_status hk_check_create(const hk_query *request) {
    creation plan = {0};
    hk_status status = plan_creation(request, &plan);
    if (status == HK_OK) status = check_device(plan.options.device, request->server->catalog.device);
    hk_buffer_free(&plan.names);
    return status;
}

static hk_status create(const hk_query *request, creation *plan) {
    hk_catalog *catalog = &request->server->catalog;
    hk_table *table;
    HK_TRY(plan_creation(request, plan));
    if (plan->existing) return describe(request->reply, plan->existing->table);
    plan->options.device = catalog->device;
    HK_TRY(hk_table_create(&plan->options, &table));
    hk_status status = describe(request->reply, table);
    if (status == HK_OK) return hk_catalog_add(catalog, request->args[1], table);
    hk_table_close(table);
    return status;
}

hk_status hk_run_create(const hk_query *request) {
    creation plan = {0};
    hk_status status = create(request, &plan);
    hk_buffer_free(&plan.names);
    return status;
}

hk_status hk_run_describe(const hk_query *request) {
    hk_named_table *named;
    HK_TRY(hk_catalog_need(&request->server->catalog, request->args[1], &named));
    return describe(request->reply, named->table);
}

hk_status hk_run_list(const hk_query *request) {
    const hk_catalog *catalog = &request->server->catalog;
    hk_reply_array(request->reply, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) hk_reply_string(request->reply, catalog->tables[i]->name);
    return HK_OK;
}

hk_status hk_check_drop(const hk_query *request) {
    if (request->count == 2)
        return hk_catalog_need(&request->server->catalog, request->args[1], &(hk_named_table *){0});
    return request->count == 3 && hk_wire_is_word(request->args[2], "missingok") ? HK_OK : hk_wrong_syntax();
}

hk_status hk_run_drop(const hk_query *request) {
    HK_TRY(hk_check_drop(request));
    hk_named_table *named = hk_catalog_find(&request->server->catalog, request->args[1]);
    if (named) hk_catalog_drop(&request->server->catalog, named);
    return hk_reply_ok(request->reply);
}
