/* Hashing and comparing keys. A one-word key hashes by a bijection, so its hash stands for it. Pairs and bytes are
 * strings, which the store keeps. The seed is each table's secret, so nobody can choose keys that collide. */
#ifndef HK_HASH_KEY_H
#define HK_HASH_KEY_H

#include "hash/layout.h"

typedef struct {
    uint64_t hash;
    hk_span string; /* empty for a one-word key */
} hk_key;

HK_HD uint64_t hk_string_hash(uint64_t seed, hk_span string) {
    uint64_t secret = seed * HK_GOLDEN + 1, hash = hk_fold(seed ^ string.length, secret);
    for (size_t at = 0; at < string.length; at += 16) {
        size_t left = string.length - at;
        uint64_t second = left > 8 ? hk_load_word(string.data + at + 8, left - 8) : 0;
        hash = hk_fold(hk_load_word(string.data + at, left) ^ secret, second ^ hash);
    }
    return hk_mix(hash);
}

HK_HD hk_key hk_word_key(const hk_shape *shape, uint64_t seed, uint64_t word) {
    bool negative_zero = shape->key == HK_KEY_FLOAT64 && word == 1ull << 63;
    hk_key key = {hk_mix((negative_zero ? 0 : word) ^ seed), {NULL, 0}};
    return key;
}

HK_HD hk_key hk_key_of(const hk_shape *shape, uint64_t seed, hk_span given) {
    if (!hk_store_keeps_key(shape)) return hk_word_key(shape, seed, *(const uint64_t *)given.data);
    hk_key key = {hk_string_hash(seed, given), given};
    return key;
}

HK_HD uint64_t hk_word_key_of_hash(uint64_t seed, uint64_t hash) { return hk_unmix(hash) ^ seed; }

/* The string of key i of a batch, as in hk_key. */
HK_HD hk_span hk_key_string_at(const hk_shape *shape, const hk_batch *batch, size_t i) {
    hk_span string = {NULL, 0};
    if (hk_store_keeps_key(shape)) hk_column_item(&batch->keys, shape->key_bytes, batch->n, i, &string);
    return string;
}

HK_HD hk_key hk_key_at(const hk_hash *table, const hk_batch *batch, size_t i) {
    hk_span given;
    hk_batch_key(&table->shape, batch, i, &given);
    return hk_key_of(&table->shape, table->seed, given);
}

/* A run of keys, for a CPU thread. One-word keys have a loop of their own, which vectorises. */
static inline void hk_hash_keys(const hk_hash *table, const hk_batch *batch, size_t first, size_t count,
                                uint64_t *hashes) {
    hk_shape shape = table->shape;
    uint64_t seed = table->seed;
    const void *words = batch->keys.data;
    if (hk_store_keeps_key(&shape))
        for (size_t i = 0; i < count; i++) hashes[i] = hk_key_at(table, batch, first + i).hash;
    else
        for (size_t i = 0; i < count; i++)
            hashes[i] = hk_word_key(&shape, seed, ((const uint64_t *)words)[first + i]).hash;
}

HK_HD bool hk_same_string(hk_span a, hk_span b) {
    if (a.length != b.length) return false;
    for (size_t at = 0; at < a.length; at += 8)
        if (hk_load_word(a.data + at, a.length - at) != hk_load_word(b.data + at, a.length - at)) return false;
    return true;
}

#endif
