/* Arrays that a test passes to a table, on the host or the device, between guard bytes; and small shared steps. */
#ifndef HK_TESTS_TABLE_ARRAYS_H
#define HK_TESTS_TABLE_ARRAYS_H

#include "support/support.h"

#define assert_refused(call, status, words)                                                           \
    do {                                                                                              \
        assert_status(call, status);                                                                  \
        if (!strstr(hk_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", hk_last_error(), words); \
    } while (0)

enum { POISON = 0xa5 };

/* When the CPU is under test, both are the host. */
typedef enum { ON_HOST, ON_DEVICE } place;

typedef struct {
    void *data;
    size_t bytes, lead, tail;
    hk_queue queue;
} array;

/* A copy of `content`, or if that is NULL an output full of poison. It starts `lead` bytes past an aligned address.
 * On the device it is filled in the order of `stream`. */
array array_make(place where, const void *content, size_t bytes, size_t lead, hk_stream stream);
/* The same, aligned, on the device and test_queue. */
array device_array(const void *content, size_t bytes);
/* Waits for the array's stream, checks its guards, frees it, and gives its content, for the caller to free. */
void *array_take(array *taken);
void array_free(array *freed);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t each);
/* first, first + 1, ...; for the caller to free. */
int64_t *count_from(int64_t first, size_t n);

bool on_gpu(void);
hk_stream stream_open(void);
void stream_finish(hk_stream stream);
void stream_close(hk_stream stream);
void sleep_ms(unsigned ms);

/* Ordered if TEST_ORDERED is set. */
hk_index_kind index_under_test(void);
/* Skips a test of what only a hash table has or promises. */
void need_hash_index(void);

/* A table on the device under test, with the index under test. */
hk_table *table_open(hk_key_type key, hk_dtype dtype, size_t dim);
hk_table *ordered_open(hk_key_type key, hk_dtype dtype, size_t dim);
hk_table_stats table_stats(hk_table *table);
void force_growth(hk_table *table);
/* For int64 keys and one int64 a row: puts the n keys from `first`, each with itself plus `shift` as its row... */
void put_counted(hk_table *table, int64_t first, size_t n, int64_t shift);
/* ...and checks that they are so. Both use host arrays. */
void expect_counted(hk_table *table, int64_t first, size_t n, int64_t shift);
/* Checks that an output holds first, first + 1, ..., and frees it. */
void expect_array_counts_from(array *output, int64_t first);
/* The error comes from the call, or if only the GPU can see it, once, from the next call that waits. */
void expect_bad_input(hk_table *table, hk_status status, place where, const char *words);

#endif
