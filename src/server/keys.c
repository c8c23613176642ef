/* The commands about keys, whatever their values. */
#include "server/keys.h"

#include "server/glob.h"
#include "server/text.h"

hk_status hk_run_del(const hk_query *request) {
    int64_t erased = 0;
    for (size_t key = 0; key < request->count - 1; key++) erased += hk_erase_value(request, key);
    return hk_reply_integer(request->reply, erased);
}

hk_status hk_run_exists(const hk_query *request) {
    int64_t found = 0;
    for (size_t key = 0; key < request->count - 1; key++) found += hk_value_of(request, key).exists;
    return hk_reply_integer(request->reply, found);
}

hk_status hk_run_type(const hk_query *request) {
    hk_reply_status(request->reply, hk_value_of(request, 0).exists ? "string" : "none");
    return HK_OK;
}

hk_status hk_run_memory_usage(const hk_query *request) {
    for (size_t i = 3; i < request->count; i += 2) {
        int64_t samples;
        if (!hk_wire_is_word(request->args[i], "samples") || i + 1 == request->count) return hk_wrong_syntax();
        HK_TRY(hk_arg_integer(request->args[i + 1], &samples));
        if (samples < 0) return hk_wrong_syntax();
    }
    hk_value value = hk_value_of(request, 0);
    size_t row_bytes =
        value.bytes.length + (value.deadline_ms || value.bytes.length >= HK_LONG_VALUE_BYTES ? HK_TRAILER_BYTES : 0);
    if (!value.exists) return hk_reply_null(request->reply), HK_OK;
    return hk_reply_integer(request->reply, (int64_t)hk_heap_entry_bytes(request->args[2].length, row_bytes));
}

hk_status hk_run_dbsize(const hk_query *request) {
    return hk_reply_integer(request->reply,
                            (int64_t)hk_keyspace_count(&request->server->keyspace, hk_sees_draft(request)));
}

hk_status hk_run_flushdb(const hk_query *request) {
    if (request->count > 2 || (request->count == 2 && !hk_wire_is_word(request->args[1], "sync") &&
                               !hk_wire_is_word(request->args[1], "async")))
        return hk_wrong_syntax();
    hk_keyspace_flush(&request->server->keyspace);
    return hk_reply_ok(request->reply);
}

enum { LONGEST_PATTERN = 4096 };

typedef struct {
    hk_span pattern;
    hk_reply keys;
    size_t count;
} listing;

static hk_status list_key(void *context, const hk_peek *entry) {
    listing *list = context;
    if (list->pattern.data && !hk_glob_matches(list->pattern, entry->key)) return HK_OK;
    hk_reply_bulk(&list->keys, entry->key.data, entry->key.length);
    list->count++;
    return list->keys.overflowed ? HK_ELIMIT : HK_OK;
}

/* A pattern with NULL data matches all. */
static hk_status reply_keys(const hk_query *request, uint64_t first, uint64_t last, hk_span pattern) {
    if (pattern.length > LONGEST_PATTERN) return hk_fail(HK_ELIMIT, "a pattern has at most %d bytes", LONGEST_PATTERN);
    listing list = {pattern, {.limit = request->reply->limit}, 0};
    (void)hk_keyspace_walk(&request->server->keyspace, hk_sees_draft(request), first, last, list_key, &list);
    hk_reply_array(request->reply, list.count);
    return hk_text_append(&list.keys, request->reply);
}

hk_status hk_run_keys(const hk_query *request) { return reply_keys(request, 0, UINT64_MAX, request->args[1]); }

typedef struct {
    hk_span pattern;
    int64_t count;
    bool wants_other_type;
} scan_options;

static hk_status read_type(hk_span type, scan_options *options) {
    static const char *const others[] = {"list", "set", "zset", "hash", "stream"};
    options->wants_other_type = false;
    for (size_t i = 0; i < HK_COUNT(others); i++) options->wants_other_type |= hk_wire_is_word(type, others[i]);
    if (options->wants_other_type || hk_wire_is_word(type, "string")) return HK_OK;
    return hk_fail(HK_EINVAL, "unknown type name '%.*s'", HK_SHOWN(type));
}

static hk_status read_scan_options(const hk_query *request, scan_options *options) {
    for (const hk_span *arg = request->args + 2, *end = request->args + request->count; arg < end; arg += 2) {
        if (arg + 1 == end) return hk_wrong_syntax();
        if (hk_wire_is_word(*arg, "match"))
            options->pattern = arg[1];
        else if (hk_wire_is_word(*arg, "count"))
            HK_TRY(hk_arg_integer(arg[1], &options->count));
        else
            HK_TRY(hk_wire_is_word(*arg, "type") ? read_type(arg[1], options) : hk_wrong_syntax());
        if (options->count < 1) return hk_wrong_syntax();
    }
    return HK_OK;
}

/* A cursor is the top half of the next hash to list. Hashes stay as the table grows, so no key is missed or repeated.
 */
hk_status hk_run_scan(const hk_query *request) {
    const uint64_t cursors = 1ull << 32;
    scan_options options = {.count = 100}; /* Fewer cost more each, since a walk reads past its range. */
    uint64_t cursor;
    if (hk_wire_parse_number(request->args[1], "", &cursor) != HK_OK) return hk_fail(HK_EINVAL, "invalid cursor");
    HK_TRY(read_scan_options(request, &options));
    cursor %= cursors;
    size_t keys = hk_keyspace_count(&request->server->keyspace, hk_sees_draft(request));
    bool takes_all = (uint64_t)options.count >= keys || options.wants_other_type;
    uint64_t step = takes_all ? cursors : (uint64_t)((double)options.count / (double)keys * (double)cursors) + 1;
    uint64_t next = hk_min(cursor + step, cursors);
    char text[HK_REPLY_HEAD_BYTES];
    hk_reply_array(request->reply, 2);
    hk_reply_bulk(request->reply, text, (size_t)(hk_spell_decimal(text, next % cursors) - text));
    if (!options.wants_other_type) return reply_keys(request, cursor << 32, (next << 32) - 1, options.pattern);
    hk_reply_array(request->reply, 0);
    return HK_OK;
}
