#include "server/server.h"

#include "base/shape.h"

/* A note is a head, then the flat form of the `stored` flags and of the array of keys that left. */
typedef struct {
    uint64_t offset, bytes, key_count;
} note_head;

enum { MOST_PARTS = 3 };

static hk_status take_note(hk_evictions *evictions, const hk_table_request *call, const hk_table_options *options) {
    const hk_bytes *strings = call->out_keys;
    size_t n = *call->total, count = hk_key_bytes(options) ? 2 : 3;
    hk_span parts[MOST_PARTS] = {{call->mask, call->n}, {call->out_keys, n * hk_key_bytes(options)}};
    if (!hk_key_bytes(options)) {
        parts[1] = (hk_span){(uint8_t *)strings->offsets, (n + 1) * sizeof(int64_t)};
        parts[2] = (hk_span){strings->data, strings->size};
    }
    note_head head = {evictions->offset, hk_wire_flat_bytes(parts, count), n};
    HK_TRY(hk_buffer_room(&evictions->notes, sizeof head + head.bytes));
    HK_TRY(hk_buffer_append(&evictions->notes, &head, sizeof head));
    hk_wire_flatten(parts, count, evictions->notes.data + evictions->notes.size);
    evictions->notes.size += head.bytes;
    return HK_OK;
}

hk_status hk_evictions_run(hk_server *server, hk_job *job, hk_table *table, size_t limit) {
    const hk_table_options *options = hk_table_describe(table);
    hk_table_request *call = &job->request;
    hk_verb asked = call->verb;
    hk_verb with = asked == HK_DO_PUT ? HK_DO_PUT_WITH : asked == HK_DO_ADD ? HK_DO_ADD_WITH : asked;
    if (!server->options.dir || !options->evict || (with != HK_DO_PUT_WITH && with != HK_DO_ADD_WITH))
        return hk_job_run(job, table, limit);

    /* The call runs with every result that a note needs, and replies with those that were asked for. */
    bool unasked[HK_MAX_FIELDS] = {0}, tells = false;
    call->verb = with;
    call->total = &job->total;
    HK_EACH_FIELD(field, call) {
        size_t i = (size_t)(field - hk_operations[with].fields);
        unasked[i] = field->role == HK_RESULT && (asked != with || job->unwanted[i]);
        tells |= field->extent == HK_EACH_RESULT && !unasked[i];
        job->unwanted[i] = unasked[i] && field->item == HK_ITEM_ROW;
    }
    for (size_t i = 0; i < HK_MAX_FIELDS; i++)
        if (unasked[i] || !tells) job->rooms[i] = SIZE_MAX; /* The caller has no room for what it did not ask for. */
    HK_TRY(hk_job_run(job, table, limit));
    /* Without its note the log is no longer exact, and a snapshot must take its place. */
    if (*call->total && take_note(&server->evictions, call, options) != HK_OK) server->checkpoint.is_wanted = true;
    server->evictions.are_told |= tells && *call->total;
    HK_EACH_FIELD(field, call) {
        if (unasked[field - hk_operations[with].fields]) *hk_field_array(call, field) = NULL;
    }
    call->verb = asked;
    hk_wire_results(options, call, &job->reply);
    return HK_OK;
}

/* Notes that nobody has been told of can wait for the next sync: if they are lost, any other choice will do. */
void hk_evictions_log(hk_server *server) {
    hk_evictions *evictions = &server->evictions;
    hk_log *log = &server->directory.log;
    if (!evictions->notes.size) return;
    uint64_t start = log->end;
    hk_span record = {(uint8_t *)evictions->notes.data, evictions->notes.size};
    if (hk_log_append(log, HK_RECORD_NOTES, &record, 1) != HK_OK ||
        (evictions->are_told && hk_log_sync(log) != HK_OK)) {
        server->group.log_is_lost = hk_log_cut(log, start) != HK_OK;
        server->checkpoint.is_wanted = true;
    }
    hk_buffer_free(&evictions->notes);
    evictions->are_told = false;
}

hk_status hk_evictions_read(hk_evictions *evictions, hk_span record) {
    evictions->notes.size = evictions->next = 0;
    return hk_buffer_append(&evictions->notes, record.data, record.length);
}

/* In place, in the reader's copy of the record. `each` is 0 for an hk_bytes. Returns how many items are left. */
static size_t keep_stored(const void *array, size_t each, hk_span stored) {
    hk_bytes fixed = {.data = (void *)array}, *column = each ? &fixed : (hk_bytes *)array;
    size_t kept = 0, to = 0;
    for (size_t i = 0, from = 0, end; i < stored.length; i++, from = end) {
        end = each ? from + each : (size_t)column->offsets[i + 1];
        if (!stored.data[i]) continue;
        if (end > from) memmove((char *)column->data + to, (char *)column->data + from, end - from);
        to += end - from;
        kept++;
        if (!each) column->offsets[kept] = (int64_t)to;
    }
    column->size = to;
    return kept;
}

hk_status hk_evictions_repeat(hk_evictions *evictions, hk_job *job, hk_table *table) {
    const hk_table_options *options = hk_table_describe(table);
    hk_table_request *call = &job->request;
    size_t left = evictions->notes.size - evictions->next, each = hk_key_bytes(options), count = MOST_PARTS;
    const note_head *head = left >= sizeof *head ? (const note_head *)(evictions->notes.data + evictions->next) : NULL;
    if (!head || head->offset != evictions->offset) return HK_OK;
    hk_span parts[MOST_PARTS] = {0};
    if (head->bytes > left - sizeof *head ||
        hk_wire_unflatten((hk_span){(uint8_t *)(head + 1), head->bytes}, parts, &count) != HK_OK || !call->rows ||
        parts[0].length != call->n || head->key_count > call->n ||
        parts[1].length != (each ? head->key_count * each : (head->key_count + 1) * sizeof(int64_t)))
        return hk_fail(HK_EFORMAT, "the note of its evictions does not fit it");
    evictions->next += sizeof *head + head->bytes;
    hk_bytes strings = {parts[2].data, (int64_t *)parts[1].data, parts[2].length};
    HK_TRY(hk_table_delete(table, each ? (void *)parts[1].data : &strings, head->key_count, NULL, HK_HOST));
    keep_stored(call->keys, each, parts[0]);
    call->n = keep_stored(call->rows, hk_row_bytes(options), parts[0]);
    return HK_OK;
}

/* A table that evicted in the replay had lost a note. Its new choices must not be made afresh by the next replay. */
void hk_evictions_recovered(hk_server *server) {
    hk_buffer_free(&server->evictions.notes);
    for (size_t i = 0; i < server->catalog.count; i++) {
        hk_table_stats stats = {.size = sizeof stats};
        if (hk_table_measure(server->catalog.tables[i]->table, &stats) == HK_OK && stats.evictions)
            server->checkpoint.is_wanted = true;
    }
}
