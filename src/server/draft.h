/* The writes to the keyspace that are not yet in its table, kept as the one put and one delete that will apply them. */
#ifndef HK_SERVER_DRAFT_H
#define HK_SERVER_DRAFT_H

#include "base/buffer.h"
#include "hash/peek.h"

/* A key's latest write. */
typedef struct {
    uint64_t hash;
    uint32_t item; /* Its place in `keys` or `erased`, plus one; 0 in an empty slot. */
    bool is_erased;
    bool is_reprieved; /* A write lifted the deadline of the key's row in the table before that had passed. */
} hk_draft_slot;

/* Starts as zero. */
typedef struct {
    hk_strings keys, rows; /* Every put, in order: the table lets the last win. */
    hk_strings erased;     /* Every delete. */
    hk_strings deletes;    /* Those that nothing came after, once hk_draft_finish has run. */
    hk_draft_slot *slots;
    size_t slot_count, used;
    bool flushes;      /* The table is emptied first. */
    hk_status failure; /* A write did not fit, so none may be applied. */
} hk_draft;

static inline size_t hk_draft_bytes(const hk_draft *draft) {
    return draft->keys.data.size + draft->rows.data.size + draft->erased.data.size + draft->used * 32;
}

static inline bool hk_draft_is_empty(const hk_draft *draft) {
    return !draft->used && !draft->flushes && !draft->failure;
}

/* Whether the draft decides the key. If so, *row becomes its row, with NULL data if it is gone, until the next write.
 */
bool hk_draft_find(const hk_draft *draft, const hk_peek *key, hk_span *row);

/* The row is `value`, which may lie in the draft, then `trailer`. */
void hk_draft_put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer);
void hk_draft_erase(hk_draft *draft, const hk_peek *key);
void hk_draft_flush(hk_draft *draft);

/* The first is for a key that has just been put. */
void hk_draft_reprieve(hk_draft *draft, const hk_peek *key);
bool hk_draft_has_reprieved(const hk_draft *draft, const hk_peek *key);

/* Visits the keys that the draft puts, whose hashes are from `first` to `last`. */
hk_status hk_draft_walk(const hk_draft *draft, uint64_t first, uint64_t last, hk_entry_visitor *visit, void *context);

/* Lists the deletes, or reports the failure. */
hk_status hk_draft_finish(hk_draft *draft);
void hk_draft_clear(hk_draft *draft);
void hk_draft_free(hk_draft *draft);

#endif
