/* The writes to the keyspace that are not yet in its table, kept as the lists of puts and deletes to apply. */
#ifndef HK_SERVER_DRAFT_H
#define HK_SERVER_DRAFT_H

#include "hash/peek.h"
#include "server/loans.h"

typedef enum {
    HK_DRAFT_PUT,
    HK_DRAFT_ERASE,
    HK_DRAFT_RETIME, /* The row in the table stays, with another deadline. */
    HK_DRAFT_KINDS
} hk_draft_kind;

/* A key's latest write. */
typedef struct {
    uint64_t hash;
    uint32_t item; /* Its place among the keys of its kind, plus one; 0 in an empty slot. */
    uint8_t kind;
    bool is_reprieved; /* A write lifted the deadline of the key's row in the table before that had passed. */
} hk_draft_slot;

/* Starts as zero. */
typedef struct {
    hk_strings keys[HK_DRAFT_KINDS]; /* Every write, in order. Of two puts, the table lets the last win. */
    hk_strings rows;                 /* of the puts */
    hk_loans loans;                  /* of their long values */
    hk_buffer deadlines;             /* of the retimings */
    /* The others that nothing came after, once hk_draft_finish has run. A retiming is its deadline, then its key. */
    hk_strings deletes, retimings;
    size_t key_bytes;
    hk_draft_slot *slots;
    size_t slot_count, used;
    bool flushes;      /* The table is emptied first. */
    hk_status failure; /* A write did not fit, so none may be applied. */
} hk_draft;

static inline size_t hk_draft_bytes(const hk_draft *draft) {
    return draft->key_bytes + draft->rows.data.size + draft->used * 32;
}

static inline bool hk_draft_is_empty(const hk_draft *draft) {
    return !draft->used && !draft->flushes && !draft->failure;
}

/* What the draft makes of a key that has been peeked at, until the next write. */
typedef struct {
    hk_span row;                /* Its data is NULL if the key is gone. */
    const int64_t *deadline_ms; /* in place of the row's own, or NULL */
    uint8_t *lent;              /* or NULL: where the value really is */
} hk_drafted;
hk_drafted hk_draft_find(const hk_draft *draft, const hk_peek *key);
bool hk_draft_touches(const hk_draft *draft, const hk_peek *key);

/* The row is `value`, which may lie in the draft, then `trailer`. A long value that `lasts` as long as the draft is not
 * copied. */
void hk_draft_put(hk_draft *draft, const hk_peek *key, hk_span value, hk_span trailer, bool lasts);
void hk_draft_erase(hk_draft *draft, const hk_peek *key);
void hk_draft_retime(hk_draft *draft, const hk_peek *key, int64_t deadline_ms);
void hk_draft_flush(hk_draft *draft);

/* The first is for a key that has just been put or retimed. */
void hk_draft_reprieve(hk_draft *draft, const hk_peek *key);
bool hk_draft_has_reprieved(const hk_draft *draft, const hk_peek *key);

/* Visits the keys that the draft puts, whose hashes are from `first` to `last`. Their rows only say where the
 * values are. */
hk_status hk_draft_walk(const hk_draft *draft, uint64_t first, uint64_t last, hk_entry_visitor *visit, void *context);

/* Lists the deletes and the retimings, or reports the failure. */
hk_status hk_draft_finish(hk_draft *draft);
void hk_draft_clear(hk_draft *draft);
void hk_draft_free(hk_draft *draft);

#endif
