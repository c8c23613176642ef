#include "cli/entities.h"

#include "base/mix.h"

/* What one thread has met. Most files name a few entities over and over, so it remembers the recent ones. */
typedef struct {
    alignas(64) hk_strings names;
    struct known {
        uint64_t id;
        hk_text name;
    } * known;
} entity_list;

typedef struct {
    hk_sheet *sheet;
    size_t slots;
    entity_list lists[HK_MAX_THREADS];
} census;

static hk_status identify_entities(void *context, size_t i, size_t worker) {
    enum { PROBES = 4 };
    census *job = context;
    entity_list *list = &job->lists[worker];
    const hk_piece *piece = hk_piece_at(job->sheet, i);
    if (!list->known)
        HK_TRY(hk_arena_take(&job->sheet->arenas[worker], job->slots + PROBES, sizeof *list->known, &list->known));
    for (size_t row = 0; row < piece->rows; row++) {
        hk_text name = hk_text_at(&piece->columns->texts, row);
        uint64_t id = piece->keys[2 * row] = (uint64_t)hk_entity_id(name.data, name.size);
        struct known *slot = list->known + hk_mul_high(id, job->slots), *last = slot + PROBES;
        while (slot < last && slot->id != id && slot->name.data) slot++;
        if (slot->id == id && slot->name.data && hk_text_equal(slot->name, name)) continue;
        *slot = (struct known){id, name};
        HK_TRY(hk_strings_add(&list->names, name.data, name.size));
    }
    return HK_OK;
}

static hk_status keep_names(hk_table *table, const hk_strings *names) {
    hk_bytes view = hk_strings_view(names);
    int64_t *ids;
    HK_TRY(hk_malloc(names->count, sizeof *ids, &ids));
    hk_status status = hk_table_name_entities(table, &view, names->count, ids);
    free(ids);
    return status;
}

hk_status hk_name_entities(hk_sheet *sheet, hk_table *table) {
    enum { MOST_SLOTS = 1 << 17 };
    census job = {.sheet = sheet, .slots = hk_min(sheet->rows / 16 + 1, MOST_SLOTS)};
    hk_status status = hk_in_parallel(hk_piece_count(sheet), identify_entities, &job);
    for (entity_list *list = job.lists; list < job.lists + HK_MAX_THREADS; list++) {
        if (status == HK_OK && list->names.count) status = keep_names(table, &list->names);
        hk_strings_free(&list->names);
    }
    return status;
}
