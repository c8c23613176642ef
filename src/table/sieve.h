/* The step of a table's top-k that runs where the table is: sifting a chunk of it for the rows that beat a bar. */
#ifndef HK_TABLE_SIEVE_H
#define HK_TABLE_SIEVE_H

#include "device/atomics.h"
#include "rows/batch.h"
#include "rows/key_order.h"
#include "topk/order.h"

HK_HD bool hk_key_is_lower(hk_key_type type, hk_span a, hk_span b) {
    size_t step = type == HK_KEY_BYTES ? 1 : sizeof(uint64_t);
    for (size_t i = 0; i < hk_min(a.length, b.length); i += step) {
        uint64_t x = step == 1 ? a.data[i] : hk_ordered_word(type, hk_load_word(a.data + i, step));
        uint64_t y = step == 1 ? b.data[i] : hk_ordered_word(type, hk_load_word(b.data + i, step));
        if (x != y) return x < y;
    }
    return a.length < b.length;
}

/* A row that passed. Its score is the top-k key of its number in the column. */
typedef struct {
    uint64_t score, key_start, key_length;
} hk_sifted;

typedef struct {
    hk_shape shape;
    hk_batch chunk;
    hk_order order;
    size_t width, column;
    bool has_bar;
    uint64_t bar_score;
    hk_span bar_key;
    /* Outputs, in no order, with room for the whole chunk. */
    uint64_t *used; /* Two counters that start at 0: of `passed`, and of `key_bytes`. */
    hk_sifted *passed;
    uint8_t *key_bytes;
} hk_sieve;

HK_HD void hk_sieve_row(const hk_sieve *sieve, size_t i) {
    const uint8_t *number = hk_batch_row(&sieve->shape, &sieve->chunk, i).data + sieve->column * sieve->width;
    uint64_t score = hk_order_at(sieve->order, sieve->width, number, 0);
    if (score < sieve->bar_score) return;
    if ((hk_load_word(number, sieve->width) & sieve->order.magnitude) > sieve->order.infinity) return;
    hk_span key;
    hk_column_item(&sieve->chunk.keys, sieve->shape.key_bytes, sieve->chunk.n, i, &key);
    if (sieve->has_bar && score == sieve->bar_score && !hk_key_is_lower(sieve->shape.key, key, sieve->bar_key)) return;
    hk_sifted row = {score, hk_atomic_fetch_add(&sieve->used[1], key.length), key.length};
    sieve->passed[hk_atomic_fetch_add(&sieve->used[0], 1)] = row;
    memcpy(sieve->key_bytes + row.key_start, key.data, key.length);
}

typedef struct {
    hk_status (*sift)(hk_queue queue, const hk_sieve *sieve);
} hk_sieve_backend;
HK_EXTERN const hk_sieve_backend hk_sieve_cpu, hk_sieve_cuda;

#endif
