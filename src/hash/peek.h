/* Reading a CPU index of bytes keys and rows in place, without its gate. The index must be neither bounded nor split,
 * and the caller keeps writes away for as long as it uses what it finds. */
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

/* Visits each entry whose hash is from `first` to `last`, once. An entry's hash never changes, so ranges that cover all
 * hashes meet every entry that stays, whatever happens to the index between them. Costs HK_PROBE_REACH buckets more
 * than the range has. */
typedef hk_status hk_entry_visitor(void *context, const hk_peek *entry);
HK_EXTERN hk_status hk_hash_walk(const hk_hash_index *index, uint64_t first, uint64_t last, hk_entry_visitor *visit,
                                 void *context);

#endif
