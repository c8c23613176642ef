/* Reading and writing a CPU index of bytes keys and rows in place, without its gate. The index must be neither bounded
 * nor split, and the caller keeps writes away for as long as it uses what it finds. */
#ifndef HK_HASH_PEEK_H
#define HK_HASH_PEEK_H

#include "hash/hash.h"

typedef struct {
    hk_span key;
    uint64_t hash;
    hk_span row; /* Its data is NULL if the key is absent. */
} hk_peek;

/* Fills in the hash and row of n keys. */
HK_EXTERN void hk_hash_peek(const hk_hash_index *index, hk_peek *keys, size_t n);

/* Puts n keys in order, for which there is room and no reader. Fills in their hashes, and points their rows to the new
 * ones. A row with no data is left for the caller to write, unless its key comes again.
 * A row that shrinks leaves an unused entry after it, so that the heap can be read from end to end. */
HK_EXTERN void hk_hash_poke(hk_hash_index *index, hk_peek *items, size_t n);

/* Deletes n keys, with no reader. It leaves sweeping to the caller. */
HK_EXTERN void hk_hash_pluck(hk_hash_index *index, const hk_bytes *keys, size_t n);

/* Visits each entry whose hash is from `first` to `last`, once. An entry's hash never changes, so ranges that cover all
 * hashes meet every entry that stays, whatever happens to the index between them. Costs up to HK_PROBE_REACH buckets
 * more than the range has. */
typedef hk_status hk_entry_visitor(void *context, const hk_peek *entry);
HK_EXTERN hk_status hk_hash_walk(const hk_hash_index *index, uint64_t first, uint64_t last, hk_entry_visitor *visit,
                                 void *context);

#endif
