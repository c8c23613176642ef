/* The texts behind a table's entity ids, kept in a second table.
 *
 * A table with a capacity bounds them too. Each time that many more have come, it forgets those that were idle the time
 * before and still are: no key has them, and nobody has given them again. The delay covers the gap between naming a
 * key and storing it, and between evicting one and asking for its name. */
#include "rows/strings.h"
#include "table/call.h"

#include "base/shape.h"

#include <stdlib.h>
#include <xxhash.h>

enum { FEWEST_NAMES_A_ROUND = 1 << 14 };

int64_t hk_entity_id(const char *text, size_t length) {
    return (int64_t)XXH3_64bits(text ? text : "", text ? length : 0);
}

hk_table *hk_table_entities(hk_table *table) { return table->entities; }

static hk_status create_dictionary(hk_table **dictionary) {
    hk_table_options options = {.size = sizeof options, .dtype = HK_BYTES, .device = "cpu"};
    return hk_table_create(&options, dictionary);
}

/* Fails if the dictionary has another text for one of the ids. */
static hk_status check_agreement(hk_table *dictionary, const hk_bytes *texts, size_t n, const int64_t *ids) {
    hk_bytes kept = {.size = texts->size};
    HK_TRY(hk_malloc(hk_size_add((n + 1) * sizeof *kept.offsets + n, texts->size), 1, &kept.offsets));
    uint8_t *found = (uint8_t *)(kept.offsets + n + 1);
    kept.data = found + n;
    hk_status status = hk_table_get(dictionary, ids, n, &kept, found, NULL, HK_HOST);
    if (status == HK_ESPACE) status = hk_fail(HK_EINVAL, "two different texts have the same entity id");
    for (size_t i = 0; i < n && status == HK_OK; i++) {
        hk_span theirs = hk_string_at(&kept, i), ours = hk_string_at(texts, i);
        if (found[i] && !hk_same_string(theirs, ours))
            status = hk_fail(HK_EINVAL, "the texts \"%.*s\" and \"%.*s\" have the same entity id",
                             (int)hk_min(ours.length, 100), ours.data, (int)hk_min(theirs.length, 100), theirs.data);
    }
    free(kept.offsets);
    return status;
}

static hk_status check_among_themselves(const hk_bytes *texts, size_t n, const int64_t *ids) {
    hk_table *trial;
    HK_TRY(create_dictionary(&trial));
    hk_status status = hk_table_put(trial, ids, n, texts, HK_HOST);
    if (status == HK_OK) status = check_agreement(trial, texts, n, ids);
    hk_table_close(trial);
    return status;
}

static hk_status ensure_dictionary(_Atomic(hk_table *) *dictionary) {
    hk_table *made, *none = NULL;
    if (*dictionary) return HK_OK;
    HK_TRY(create_dictionary(&made));
    if (!atomic_compare_exchange_strong(dictionary, &none, made)) hk_table_close(made);
    return HK_OK;
}

typedef struct {
    int64_t *ids; /* for the caller to free */
    size_t n;
} id_list;

/* The entity of each key. The table has no more than `most` keys. */
static hk_status list_entities(hk_table *table, size_t most, id_list *list) {
    size_t words = hk_key_column_count(&table->options);
    list->n = most;
    HK_TRY(hk_malloc(most + 1, words * sizeof *list->ids, &list->ids));
    HK_TRY(hk_table_items(table, list->ids, NULL, &list->n, HK_HOST));
    for (size_t i = 0; i < list->n; i++) list->ids[i] = list->ids[i * words];
    return HK_OK;
}

static hk_status count_keys(hk_table *table, size_t *n) { return hk_table_items(table, NULL, NULL, n, HK_HOST); }

/* With the lock. `names` is how many there are. */
static hk_status forget_idle(hk_table *table, size_t names, id_list used) {
    id_list idle = {0};
    hk_status status = hk_table_delete(table->idle_entities, used.ids, used.n, NULL, HK_HOST);
    if (status == HK_OK) status = list_entities(table->idle_entities, names, &idle);
    if (status == HK_OK) status = hk_table_delete(table->idle_entities, idle.ids, idle.n, NULL, HK_HOST);
    if (status == HK_OK) status = hk_table_delete(table->entities, idle.ids, idle.n, NULL, HK_HOST);
    free(idle.ids);
    return status;
}

/* With the lock. */
static hk_status mark_idle(hk_table *table, size_t names, id_list used) {
    id_list all = {0};
    hk_bytes no_texts = {0};
    hk_status status = list_entities(table->entities, names, &all);
    if (status == HK_OK) status = hk_malloc(all.n + 1, sizeof *no_texts.offsets, &no_texts.offsets);
    if (status == HK_OK) {
        memset(no_texts.offsets, 0, (all.n + 1) * sizeof *no_texts.offsets);
        status = hk_table_put(table->idle_entities, all.ids, all.n, &no_texts, HK_HOST);
    }
    if (status == HK_OK) status = hk_table_delete(table->idle_entities, used.ids, used.n, NULL, HK_HOST);
    if (status == HK_OK) table->names_after_round = all.n;
    free(no_texts.offsets);
    free(all.ids);
    return status;
}

static hk_status end_round_if_due(hk_table *table) {
    size_t names = 0, capacity = table->options.capacity;
    HK_TRY(count_keys(table->entities, &names));
    if (names < table->names_after_round + hk_max(capacity, FEWEST_NAMES_A_ROUND)) return HK_OK;
    id_list used = {0};
    hk_status status = list_entities(table, capacity, &used);
    hk_lock_take(&table->write_lock);
    if (status == HK_OK) status = count_keys(table->entities, &names);
    if (status == HK_OK) status = forget_idle(table, names, used);
    if (status == HK_OK) status = mark_idle(table, names, used);
    hk_lock_give(&table->write_lock);
    free(used.ids);
    return status;
}

static hk_status bound_names(hk_table *table) {
    if (!table->options.capacity || (table->options.key != HK_KEY_INT64 && table->options.key != HK_KEY_PAIR))
        return HK_OK;
    HK_TRY(ensure_dictionary(&table->idle_entities));
    hk_status status = hk_table_hold_names(table) ? end_round_if_due(table) : HK_OK;
    hk_table_release_names(table);
    return status;
}

bool hk_table_hold_names(hk_table *table) { return table->name_holds++ == 0; }

void hk_table_release_names(hk_table *table) { table->name_holds--; }

hk_status hk_table_name_entities(hk_table *table, const hk_bytes *texts, size_t n, int64_t *ids) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (!n) return HK_OK;
    HK_TRY(hk_check_batch_length(n));
    if (!texts || !texts->offsets || (texts->size && !texts->data) || !ids)
        return hk_fail(HK_EINVAL, "texts or ids is NULL");
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_NAME_ENTITIES, n, texts, .numbers = ids}, HK_HOST);
    hk_shape shape = hk_shape_of(&(hk_table_options){.key = HK_KEY_BYTES});
    HK_TRY(hk_batch_check(&shape, &(hk_batch){.keys = *texts, .n = n}, true, false));
    for (size_t i = 0; i < n; i++)
        ids[i] = hk_entity_id((const char *)hk_string_at(texts, i).data, hk_string_at(texts, i).length);
    HK_TRY(check_among_themselves(texts, n, ids));
    HK_TRY(ensure_dictionary(&table->entities));
    HK_TRY(bound_names(table));
    hk_lock_take(&table->write_lock);
    hk_status status = check_agreement(table->entities, texts, n, ids);
    if (status == HK_OK && table->idle_entities) status = hk_table_delete(table->idle_entities, ids, n, NULL, HK_HOST);
    if (status == HK_OK) status = hk_table_put(table->entities, ids, n, texts, HK_HOST);
    hk_lock_give(&table->write_lock);
    return status;
}

hk_status hk_table_entity_names(hk_table *table, const int64_t *ids, size_t n, hk_bytes *texts, uint8_t *found) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(
            table, (hk_table_request){HK_DO_ENTITY_NAMES, n, ids, .out_rows = texts, .mask = found}, HK_HOST);
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    HK_TRY(ensure_dictionary(&table->entities));
    return hk_table_get(table->entities, ids, n, texts, found, NULL, HK_HOST);
}
