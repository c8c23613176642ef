/* The keys of the Redis commands: one table of bytes in host memory, and the draft of the writes on their way to it.
 *
 *   row:  | value |     or     | value | deadline: 8 bytes | C1 |
 *
 * Only a key that expires pays for a deadline. Once a row has one, it changes in place; so a long value gets one of 0.
 * So does a value that itself ends in C1, as no UTF-8 does.
 * A key past its deadline counts as absent, so removing it needs no record in the log. */
#ifndef HK_SERVER_KEYSPACE_H
#define HK_SERVER_KEYSPACE_H

#include "hash/upkeep.h"
#include "server/draft.h"
#include "server/watch.h"
#include "store/log.h"
#include "table/table.h"

enum {
    HK_TRAILER_BYTES = 9,
    HK_TRAILER_MARK = 0xc1,
    HK_LONG_VALUE_BYTES = 512,
    HK_ZONE_BITS = 12,
    HK_ZONES = 1 << HK_ZONE_BITS
};

typedef struct {
    bool exists;
    hk_span bytes;
    int64_t deadline_ms; /* since 1970, or 0 for never */
} hk_value;

typedef struct {
    /* Only the server's thread changes the table, and it holds the lock to; a snapshot's thread holds it to read. */
    hk_table *table;
    pthread_mutex_t lock;
    uint64_t flushes;
    hk_hash_upkeep upkeep;

    uint64_t file; /* as for a named table */
    int64_t now_ms;
    hk_draft draft;
    int64_t draft_keys, draft_expiring; /* what the draft adds to the counts */
    hk_watches watches;

    size_t expiring;
    int64_t earliest_ms[HK_ZONES]; /* No key of that range of hashes has an earlier deadline. */
    size_t next_zone;
    uint64_t hits, misses, expired;
} hk_keyspace;

/* `snapshot` is a file that hk_keyspace_save wrote, or NULL. Close accepts what a failed open left. */
hk_status hk_keyspace_open(hk_keyspace *keyspace, const char *snapshot);
void hk_keyspace_close(hk_keyspace *keyspace);

/* Reads the clock for the commands that follow. */
void hk_keyspace_tick(hk_keyspace *keyspace);

static inline hk_value hk_row_value(hk_span row) {
    hk_value value = {row.data != NULL, row, 0};
    if (row.data && row.length >= HK_TRAILER_BYTES && row.data[row.length - 1] == HK_TRAILER_MARK) {
        value.bytes.length -= HK_TRAILER_BYTES;
        memcpy(&value.deadline_ms, row.data + value.bytes.length, sizeof value.deadline_ms);
    }
    return value;
}

static inline hk_value hk_drafted_value(hk_drafted drafted) {
    hk_value value = hk_row_value(drafted.row);
    if (drafted.deadline_ms) value.deadline_ms = *drafted.deadline_ms;
    if (drafted.lent) value.bytes.data = drafted.lent;
    return value;
}

static inline bool hk_keyspace_is_past(const hk_keyspace *keyspace, int64_t deadline_ms) {
    return deadline_ms && deadline_ms < keyspace->now_ms;
}

/* To those who do not see the draft, a key whose deadline it has lifted in time must not vanish and then come back. */
static inline bool hk_keyspace_has_expired(const hk_keyspace *keyspace, const hk_peek *key, int64_t deadline_ms,
                                           bool sees_draft) {
    return hk_keyspace_is_past(keyspace, deadline_ms) && (sees_draft || !hk_draft_has_reprieved(&keyspace->draft, key));
}

/* The value of a key that has been peeked at, until the next write. Only those who write to the draft see it. */
static inline hk_value hk_keyspace_get(const hk_keyspace *keyspace, const hk_peek *key, bool sees_draft) {
    hk_value value = sees_draft ? hk_drafted_value(hk_draft_find(&keyspace->draft, key)) : hk_row_value(key->row);
    return hk_keyspace_has_expired(keyspace, key, value.deadline_ms, sees_draft) ? (hk_value){0} : value;
}

/* These write to the draft. If one does not fit, the draft as a whole fails. `lasts` is as in hk_draft_put. */
void hk_keyspace_set(hk_keyspace *keyspace, const hk_peek *key, hk_span bytes, int64_t deadline_ms, bool lasts);
void hk_keyspace_erase(hk_keyspace *keyspace, const hk_peek *key);
void hk_keyspace_flush(hk_keyspace *keyspace);

/* With the expired keys that have not been removed yet. */
size_t hk_keyspace_count(const hk_keyspace *keyspace, bool sees_draft);
/* hk_hash_walk over the keys that exist. */
hk_status hk_keyspace_walk(const hk_keyspace *keyspace, bool sees_draft, uint64_t first, uint64_t last,
                           hk_entry_visitor *visit, void *context);

/* The way of a finished draft: into the log, from any thread; into the table, wholly or not at all; and away. */
hk_status hk_keyspace_log(const hk_keyspace *keyspace, hk_log *log);
hk_status hk_keyspace_apply(hk_keyspace *keyspace);
void hk_keyspace_drop_draft(hk_keyspace *keyspace);

/* Applies a record of the log. After the last, recount. */
hk_status hk_keyspace_replay(hk_keyspace *keyspace, hk_span record);
void hk_keyspace_recount(hk_keyspace *keyspace);

/* With no draft: removes expired keys for about a millisecond, or goes on with the index's upkeep. True if much
 * more is due. */
bool hk_keyspace_tidy(hk_keyspace *keyspace);

/* From another thread, while writes go on: saves each key as it was at some moment of the call. Replaying the log from
 * before the call makes that exact, since its records hold values, not changes. Stops with HK_EIO once *cancelled. */
hk_status hk_keyspace_save(hk_keyspace *keyspace, const char *path, const atomic_bool *cancelled);

/* An empty table of the keyspace's kind. */
hk_status hk_keyspace_new_table(hk_table **table);

#endif
