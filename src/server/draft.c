#include "server/draft.h"

#include "rows/strings.h"

enum { FEWEST_SLOTS = 64, KEPT_BYTES = 32 << 20 };
#define MOST_BYTES ((size_t)2 << 30)

static inline hk_span string_at(const hk_strings *strings, size_t i) {
    hk_bytes view = hk_strings_view(strings);
    return hk_string_at(&view, i);
}

static inline hk_span key_of(const hk_draft *draft, const hk_draft_slot *slot) {
    return string_at(&draft->keys[slot->kind], slot->item - 1);
}

/* The key's slot, or the empty one where it would go. */
static inline hk_draft_slot *slot_for(const hk_draft *draft, const hk_peek *key) {
    for (size_t i = key->hash;; i++) {
        hk_draft_slot *slot = &draft->slots[i & (draft->slot_count - 1)];
        if (!slot->item || (slot->hash == key->hash && hk_same_string(key_of(draft, slot), key->key))) return slot;
    }
}

static const int64_t *deadline_of(const hk_draft *draft, const hk_draft_slot *slot) {
    return (const int64_t *)draft->deadlines.data + slot->item - 1;
}

static inline hk_loan *loan_of(const hk_draft *draft, const hk_draft_slot *slot) {
    if (!draft->loans.count || !slot->item || slot->kind != HK_DRAFT_PUT) return NULL;
    const int64_t *ends = (const int64_t *)draft->rows.offsets.data + slot->item;
    return hk_loans_find(&draft->loans, (size_t)ends[-1], (size_t)ends[0]);
}

static inline hk_drafted row_put(const hk_draft *draft, const hk_draft_slot *slot) {
    const hk_loan *loan = loan_of(draft, slot);
    return (hk_drafted){.row = string_at(&draft->rows, slot->item - 1), .lent = loan ? loan->string.data : NULL};
}

hk_drafted hk_draft_find(const hk_draft *draft, const hk_peek *key) {
    const hk_draft_slot *slot = draft->used ? slot_for(draft, key) : NULL;
    if (!slot || !slot->item) return (hk_drafted){.row = draft->flushes ? (hk_span){0} : key->row};
    if (slot->kind == HK_DRAFT_RETIME) return (hk_drafted){.row = key->row, .deadline_ms = deadline_of(draft, slot)};
    return slot->kind == HK_DRAFT_PUT ? row_put(draft, slot) : (hk_drafted){0};
}

bool hk_draft_touches(const hk_draft *draft, const hk_peek *key) {
    return draft->flushes || (draft->used && slot_for(draft, key)->item);
}

static hk_status grow(hk_draft *draft) {
    size_t count = hk_max(4 * draft->slot_count, FEWEST_SLOTS);
    hk_draft_slot *slots = calloc(count, sizeof *slots);
    if (!slots) return HK_ENOMEM;
    for (const hk_draft_slot *old = draft->slots; old < draft->slots + draft->slot_count; old++) {
        size_t i = old->hash;
        while (old->item && slots[i & (count - 1)].item) i++;
        if (old->item) slots[i & (count - 1)] = *old;
    }
    free(draft->slots);
    draft->slots = slots;
    draft->slot_count = count;
    return HK_OK;
}

static inline hk_status note(hk_draft *draft, const hk_peek *key, hk_draft_kind kind) {
    hk_strings *keys = &draft->keys[kind];
    if (2 * draft->used >= draft->slot_count) HK_TRY(grow(draft));
    HK_TRY(hk_strings_add(keys, key->key.data, key->key.length));
    hk_draft_slot *slot = slot_for(draft, key);
    hk_loan *earlier = loan_of(draft, slot);
    if (earlier) earlier->is_superseded = true;
    draft->key_bytes += key->key.length;
    draft->used += !slot->item;
    *slot = (hk_draft_slot){key->hash, (uint32_t)keys->count, (uint8_t)kind, slot->is_reprieved};
    return HK_OK;
}

static inline hk_status add_joined(hk_strings *strings, hk_span head, hk_span tail) {
    HK_TRY(hk_strings_add(strings, head.data, head.length));
    if (!tail.length) return HK_OK;
    ((int64_t *)strings->offsets.data)[strings->count] += (int64_t)tail.length;
    return hk_buffer_append(&strings->data, tail.data, tail.length);
}

static inline hk_status put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer, bool lasts) {
    hk_strings *rows = &draft->rows;
    if (hk_draft_bytes(draft) + value.length > MOST_BYTES) return HK_ELIMIT;
    size_t inside = (uintptr_t)value.data - (uintptr_t)rows->data.data;
    HK_TRY(hk_buffer_room(&rows->data, value.length + trailer.length));
    if (inside < rows->data.size) value.data = (uint8_t *)rows->data.data + inside;
    if (lasts && hk_loans_add(&draft->loans, rows->data.size, value)) {
        rows->data.size += value.length;
        value.length = 0;
    }
    HK_TRY(add_joined(rows, value, trailer));
    return note(draft, key, HK_DRAFT_PUT);
}

void hk_draft_put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer, bool lasts) {
    if (draft->failure == HK_OK) draft->failure = put(draft, key, value, trailer, lasts);
}

void hk_draft_erase(hk_draft *draft, const hk_peek *key) {
    if (draft->failure == HK_OK) draft->failure = note(draft, key, HK_DRAFT_ERASE);
}

void hk_draft_retime(hk_draft *draft, const hk_peek *key, int64_t deadline_ms) {
    if (draft->failure == HK_OK) draft->failure = hk_buffer_append(&draft->deadlines, &deadline_ms, sizeof deadline_ms);
    if (draft->failure == HK_OK) draft->failure = note(draft, key, HK_DRAFT_RETIME);
}

void hk_draft_reprieve(hk_draft *draft, const hk_peek *key) {
    if (draft->failure == HK_OK) slot_for(draft, key)->is_reprieved = true;
}

bool hk_draft_has_reprieved(const hk_draft *draft, const hk_peek *key) {
    return draft->used && slot_for(draft, key)->is_reprieved;
}

void hk_draft_flush(hk_draft *draft) {
    hk_status failure = draft->failure;
    hk_draft_clear(draft);
    draft->failure = failure;
    draft->flushes = true;
}

hk_status hk_draft_walk(const hk_draft *draft, uint64_t first, uint64_t last, hk_entry_visitor *visit, void *context) {
    for (size_t i = 0; i < draft->slot_count; i++) {
        const hk_draft_slot *slot = &draft->slots[i];
        if (!slot->item || slot->kind != HK_DRAFT_PUT || slot->hash - first > last - first) continue;
        hk_drafted put = row_put(draft, slot);
        HK_TRY(visit(context, &(hk_peek){key_of(draft, slot), slot->hash, {put.lent ? put.lent : put.row.data, 0}}));
    }
    return HK_OK;
}

hk_status hk_draft_finish(hk_draft *draft) {
    if (draft->failure == HK_ELIMIT) return hk_fail(HK_ELIMIT, "a transaction writes at most 2 GiB");
    if (draft->failure != HK_OK) return hk_fail(draft->failure, "out of host memory");
    if (!draft->keys[HK_DRAFT_ERASE].count && !draft->keys[HK_DRAFT_RETIME].count) return HK_OK;
    for (const hk_draft_slot *slot = draft->slots; slot < draft->slots + draft->slot_count; slot++) {
        if (slot->kind == HK_DRAFT_PUT) continue;
        hk_span key = key_of(draft, slot), deadline = {NULL, sizeof(int64_t)};
        if (slot->kind == HK_DRAFT_RETIME) deadline.data = (uint8_t *)deadline_of(draft, slot);
        HK_TRY(deadline.data ? add_joined(&draft->retimings, deadline, key)
                             : hk_strings_add(&draft->deletes, key.data, key.length));
    }
    return HK_OK;
}

static void each_list(hk_draft *draft, void (*visit)(hk_strings *)) {
    for (size_t kind = 0; kind < HK_DRAFT_KINDS; kind++) visit(&draft->keys[kind]);
    visit(&draft->rows), visit(&draft->deletes), visit(&draft->retimings);
}

void hk_draft_clear(hk_draft *draft) {
    /* Clearing must cost no more than filling did. */
    if (hk_draft_bytes(draft) > KEPT_BYTES || draft->failure != HK_OK) return hk_draft_free(draft);
    if (draft->slot_count > 16 * (draft->used + FEWEST_SLOTS)) {
        free(draft->slots);
        draft->slots = NULL;
        draft->slot_count = 0;
    }
    if (draft->slots && draft->used) memset(draft->slots, 0, draft->slot_count * sizeof *draft->slots);
    each_list(draft, hk_strings_clear);
    draft->used = draft->key_bytes = draft->deadlines.size = draft->loans.count = 0;
    draft->flushes = false;
}

void hk_draft_free(hk_draft *draft) {
    each_list(draft, hk_strings_free);
    hk_buffer_free(&draft->deadlines);
    hk_loans_free(&draft->loans);
    free(draft->slots);
    *draft = (hk_draft){0};
}
