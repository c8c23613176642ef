/* A write's sort is stable and right at each size where its method changes, whatever the keys. */
#include "tree/backends.h"

#include "table/model.h"

typedef enum { RANDOM, FEW, MAGNITUDES, ONE, ASCENDING, NEARLY_ASCENDING, DESCENDING, EXTREMES, PATTERNS } pattern;

static int64_t word_of(pattern kind, size_t i, uint64_t *seed) {
    uint64_t random = test_random(seed);
    switch (kind) {
    case RANDOM: return (int64_t)random;
    case FEW: return (int64_t)(random % 37) - 5;
    case ASCENDING: return (int64_t)(i / 3);
    case NEARLY_ASCENDING: return i == 266240 ? -1 : (int64_t)i;
    case DESCENDING: return -(int64_t)i;
    case MAGNITUDES: return (int64_t)random >> test_random(seed) % 64;
    case EXTREMES: return random % 2 ? INT64_MAX - (int64_t)(random % 3) : INT64_MIN + (int64_t)(random % 3);
    default: return 7;
    }
}

/* Keys and items that rise together, each item with its own key, can only be the stable order. */
static void sort_and_check(hk_tree_sort_call *sort, size_t words, pattern kind, size_t n) {
    uint64_t seed = n + kind;
    size_t key_bytes = n * words * sizeof(int64_t), bytes = key_bytes + n * sizeof(uint32_t);
    int64_t *keys = malloc(key_bytes);
    uint64_t *got = malloc(bytes);
    for (size_t i = 0; i < n * words; i++)
        keys[i] = word_of(i % words ? (kind + 1) % PATTERNS : kind, i / words, &seed);
    void *given = test_upload(keys, key_bytes);
    uint64_t *out = test_upload(NULL, bytes);
    hk_sorted sorted = {out, out + n, (uint32_t *)(out + n * words), NULL, false};
    assert_ok(sort(test_queue, words == 2 ? HK_KEY_PAIR : HK_KEY_INT64, given, n, &sorted));
    test_download(got, out, bytes);
    const uint32_t *items = (const uint32_t *)(got + n * words);
    for (size_t i = 0; i < n; i++) {
        if (items[i] >= n) fail_msg("pattern %d, %zu keys: no item at %zu", kind, n, i);
        int order = 0;
        for (size_t word = 0; word < words; word++) {
            int64_t own = keys[items[i] * words + word], before = i ? keys[items[i - 1] * words + word] : own;
            if (got[word * n + i] != (uint64_t)own + (1ull << 63)) fail_msg("pattern %d: wrong key at %zu", kind, i);
            if (!order) order = (own > before) - (own < before);
        }
        if (i && (order ? order < 0 : items[i] <= items[i - 1])) fail_msg("pattern %d: disorder at %zu", kind, i);
    }
    test_release(given);
    test_release(out);
    free(keys);
    free(got);
}

static hk_tree_sort_call *own_sort(void) { return HK_BACKEND(test_queue.device, hk_tree)->sort; }

static void every_pattern_at_every_size(void **state) {
    static const size_t sizes[] = {1, 9, 4096, 4097, 8191, 70001, 300007, 1300021};
    size_t most = scaled(test_queue.device == HK_CPU ? 100000 : SIZE_MAX, 10000);
    for (size_t i = 0; i < HK_COUNT(sizes) && sizes[i] < most; i++)
        for (pattern kind = 0; kind < PATTERNS; kind++)
            for (size_t words = 1; words <= 2; words++) sort_and_check(own_sort(), words, kind, sizes[i]);
}

/* Each row is its own number, so wherever the rows end up they must name the stable order. */
static void sort_with_cargo(size_t n, size_t period) {
    size_t bytes = n * sizeof(uint32_t);
    int64_t *keys = malloc(n * sizeof *keys);
    uint32_t *rows = malloc(bytes), *items = malloc(bytes);
    for (size_t i = 0; i < n; i++) keys[i] = (int64_t)(i % period), rows[i] = (uint32_t)i;
    void *given = test_upload(keys, n * sizeof *keys), *given_rows = test_upload(rows, bytes);
    hk_cargo cargo = {given_rows, test_upload(NULL, bytes), sizeof *rows};
    hk_sorted sorted = {test_upload(NULL, n * sizeof *keys), NULL, test_upload(NULL, bytes), &cargo, false};
    assert_ok(own_sort()(test_queue, HK_KEY_INT64, given, n, &sorted));
    test_download(rows, cargo.rows, bytes);
    test_download(items, sorted.items, bytes);
    for (size_t key = 0, at = 0; key < period; key++)
        for (size_t i = key; i < n; i += period) assert_int_equal(rows[items[at++]], i);
    void *arrays[] = {given, given_rows, cargo.room, sorted.highs, sorted.items};
    for (size_t i = 0; i < HK_COUNT(arrays); i++) test_release(arrays[i]);
    free(keys);
    free(rows);
    free(items);
}

static void items_find_their_rows_in_the_cargo(void **state) {
    size_t n = scaled(300007, 5001);
    sort_with_cargo(n, 1000);
    sort_with_cargo(n, n);
}

#ifdef HK_WITH_CUDA
static hk_status sort_in_little_room(hk_queue queue, hk_key_type key, const void *keys, size_t n,
                                     const hk_sorted *sorted) {
    return hk_tree_cuda_sort_within(queue, key, keys, n, sorted, 300);
}

static hk_status radix_sort_after_a_look(hk_queue queue, hk_key_type key, const void *keys, size_t n,
                                         const hk_sorted *sorted) {
    hk_sorted waiting = *sorted;
    waiting.may_wait = true;
    return hk_tree_cuda_radix_sort(queue, key, keys, n, &waiting);
}

/* By chance alone a bucket outgrows its block too seldom for a test. */
static void a_gpu_sorts_overfull_buckets_and_huge_batches(void **state) {
    if (test_queue.device == HK_CPU) skip();
    for (pattern kind = 0; kind < PATTERNS; kind++)
        for (size_t words = 1; words <= 2; words++) {
            if (kind < scaled(PATTERNS, 1)) sort_and_check(sort_in_little_room, words, kind, 9001);
            sort_and_check(hk_tree_cuda_radix_sort, words, kind, 9001);
            sort_and_check(radix_sort_after_a_look, words, kind, 9001);
        }
}
#endif

static int load_kernels(void **state) {
    hk_table_close(ordered_open(HK_KEY_INT64, HK_INT64, 0));
    return 0;
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pattern_at_every_size),
        cmocka_unit_test(items_find_their_rows_in_the_cargo),
#ifdef HK_WITH_CUDA
        cmocka_unit_test(a_gpu_sorts_overfull_buckets_and_huge_batches),
#endif
    };
    return cmocka_run_group_tests(tests, load_kernels, NULL);
}
