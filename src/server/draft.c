#include "server/draft.h"

enum { FEWEST_SLOTS = 64, KEPT_BYTES = 32 << 20 };
#define MOST_BYTES ((size_t)2 << 30)

static inline hk_span string_at(const hk_strings *strings, size_t i) {
    const int64_t *offsets = (const int64_t *)strings->offsets.data;
    return (hk_span){(uint8_t *)strings->data.data + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
}

static inline hk_span key_of(const hk_draft *draft, const hk_draft_slot *slot) {
    return string_at(slot->is_erased ? &draft->erased : &draft->keys, slot->item - 1);
}

/* The key's slot, or the empty one where it would go. */
static inline hk_draft_slot *slot_for(const hk_draft *draft, const hk_peek *key) {
    for (size_t i = key->hash;; i++) {
        hk_draft_slot *slot = &draft->slots[i & (draft->slot_count - 1)];
        if (!slot->item || (slot->hash == key->hash && hk_same_string(key_of(draft, slot), key->key))) return slot;
    }
}

bool hk_draft_find(const hk_draft *draft, const hk_peek *key, hk_span *row) {
    const hk_draft_slot *slot = draft->used ? slot_for(draft, key) : NULL;
    bool written = slot && slot->item;
    if (!written && !draft->flushes) return false;
    *row = written && !slot->is_erased ? string_at(&draft->rows, slot->item - 1) : (hk_span){NULL, 0};
    return true;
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

static inline hk_status note(hk_draft *draft, const hk_peek *key, bool is_erased) {
    hk_strings *keys = is_erased ? &draft->erased : &draft->keys;
    if (2 * draft->used >= draft->slot_count) HK_TRY(grow(draft));
    HK_TRY(hk_strings_add(keys, key->key.data, key->key.length));
    hk_draft_slot *slot = slot_for(draft, key);
    draft->used += !slot->item;
    *slot = (hk_draft_slot){key->hash, (uint32_t)keys->count, is_erased, slot->is_reprieved};
    return HK_OK;
}

static inline hk_status put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer) {
    hk_strings *rows = &draft->rows;
    if (hk_draft_bytes(draft) + value.length > MOST_BYTES) return HK_ELIMIT;
    size_t inside = (uintptr_t)value.data - (uintptr_t)rows->data.data;
    HK_TRY(hk_buffer_room(&rows->data, value.length + trailer.length));
    HK_TRY(
        hk_strings_add(rows, inside < rows->data.size ? rows->data.data + inside : (char *)value.data, value.length));
    if (trailer.length) {
        HK_TRY(hk_buffer_append(&rows->data, trailer.data, trailer.length));
        ((int64_t *)rows->offsets.data)[rows->count] += (int64_t)trailer.length;
    }
    return note(draft, key, false);
}

void hk_draft_put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer) {
    if (draft->failure == HK_OK) draft->failure = put(draft, key, value, trailer);
}

void hk_draft_erase(hk_draft *draft, const hk_peek *key) {
    if (draft->failure == HK_OK) draft->failure = note(draft, key, true);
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
        if (slot->item && !slot->is_erased && slot->hash - first <= last - first)
            HK_TRY(
                visit(context, &(hk_peek){key_of(draft, slot), slot->hash, string_at(&draft->rows, slot->item - 1)}));
    }
    return HK_OK;
}

hk_status hk_draft_finish(hk_draft *draft) {
    if (draft->failure == HK_ELIMIT) return hk_fail(HK_ELIMIT, "a transaction writes at most 2 GiB");
    if (draft->failure != HK_OK) return hk_fail(draft->failure, "out of host memory");
    for (size_t i = 0; draft->erased.count && i < draft->slot_count; i++) {
        if (!draft->slots[i].is_erased) continue;
        hk_span key = key_of(draft, &draft->slots[i]);
        HK_TRY(hk_strings_add(&draft->deletes, key.data, key.length));
    }
    return HK_OK;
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
    hk_strings *all[] = {&draft->keys, &draft->rows, &draft->erased, &draft->deletes};
    for (size_t i = 0; i < HK_COUNT(all); i++) hk_strings_clear(all[i]);
    draft->used = 0;
    draft->flushes = false;
}

void hk_draft_free(hk_draft *draft) {
    hk_strings *all[] = {&draft->keys, &draft->rows, &draft->erased, &draft->deletes};
    for (size_t i = 0; i < HK_COUNT(all); i++) hk_strings_free(all[i]);
    free(draft->slots);
    *draft = (hk_draft){0};
}
