/* Under churn the keyspace packs, sweeps and grows by degrees: no key is lost, space stays bounded, and past a small
 * size the index is never rebuilt or swept at once. */
#include "server/keyspace.h"
#include "support/support.h"

enum { KEYS = 130000, BATCH = 500, ABSENT = 0 };

static hk_keyspace keyspace;
static struct {
    uint16_t length_plus_one;
    uint8_t byte;
} model[KEYS];

static hk_peek look_up(uint32_t *number) {
    hk_peek key = {.key = {(uint8_t *)number, sizeof *number}};
    hk_hash_peek(&keyspace.table->hash, &key, 1);
    return key;
}

static void write_batch(uint32_t keys, size_t longest, unsigned erased_percent, uint64_t *seed) {
    for (size_t i = 0; i < BATCH; i++) {
        uint8_t value[256];
        uint32_t number = (uint32_t)(test_random(seed) % (i % 16 ? keys : 5));
        size_t length = test_random(seed) % longest;
        hk_peek key = look_up(&number);
        bool erases = test_random(seed) % 100 < erased_percent;
        model[number].length_plus_one = erases ? ABSENT : (uint16_t)(length + 1);
        memset(value, model[number].byte = (uint8_t)test_random(seed), length);
        if (erases)
            hk_keyspace_erase(&keyspace, &key);
        else
            hk_keyspace_set(&keyspace, &key, (hk_span){value, length}, 0, false);
    }
    assert_ok(hk_draft_finish(&keyspace.draft));
    assert_ok(hk_keyspace_apply(&keyspace));
    hk_keyspace_drop_draft(&keyspace);
}

static void check_every_key(void) {
    size_t present = 0;
    for (uint32_t number = 0; number < KEYS; number++) {
        hk_value value = hk_row_value(look_up(&number).row);
        assert_int_equal(value.exists + value.bytes.length, model[number].length_plus_one);
        bool same = true;
        for (size_t k = 0; k < value.bytes.length; k++) same &= value.bytes.data[k] == model[number].byte;
        assert_true(same);
        present += value.exists;
    }
    assert_int_equal(hk_keyspace_count(&keyspace, false), present);
}

static size_t live_bytes(const hk_hash_index *index) {
    const hk_hash_counts *counts = &index->state->counts;
    return hk_heap_bound(&index->table.shape, counts->keys, counts->key_bytes + counts->row_bytes);
}

static size_t overflow_bits(const hk_hash_layout *layout) {
    size_t set = 0;
    for (size_t i = 0; i < hk_slot_count(layout); i++) set += (layout->slots[i].word & hk_overflow_bit(layout)) != 0;
    return set;
}

static void churn_loses_nothing_and_leaves_little(void **state) {
    uint64_t seed = 1;
    assert_ok(hk_keyspace_open(&keyspace, NULL));
    hk_hash_index *index = &keyspace.table->hash;
    size_t packed_while_growing = 0;
    for (uint32_t keys = BATCH; keys <= KEYS; keys += BATCH / 5) {
        write_batch(keys, 200, 10, &seed);
        packed_while_growing += keyspace.upkeep.scanned && keyspace.upkeep.growth.moved;
        assert_true(index->state->counts.heap_used < live_bytes(index) * 7 / 4 + (100 << 10));
        if (keys % 20000 == 0) check_every_key();
    }
    assert_true(packed_while_growing);

    uint64_t rebuilds = index->rebuilds;
    for (size_t batch = 0; batch < 1500; batch++) {
        write_batch(KEYS, 200, 25, &seed);
        assert_false(hk_hash_needs_sweep(index));
    }
    assert_int_equal(index->rebuilds, rebuilds);
    check_every_key();

    size_t bits = overflow_bits(&index->table.layout);
    assert_ok(index->backend->sweep(index, keyspace.table->queue));
    assert_true(bits - overflow_bits(&index->table.layout) < hk_slot_count(&index->table.layout) / 16);

    for (size_t batch = 0; batch < 500; batch++) write_batch(KEYS, 9, 60, &seed);
    while (hk_keyspace_tidy(&keyspace)) continue;
    assert_true(index->state->counts.heap_used <= live_bytes(index) * 4 / 3);
    check_every_key();
    hk_keyspace_close(&keyspace);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {cmocka_unit_test(churn_loses_nothing_and_leaves_little)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
