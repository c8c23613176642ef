/* Tables whose content follows from a few numbers, so that a copy can be checked without its original. */
#ifndef HK_TESTS_STORE_SAMPLE_H
#define HK_TESTS_STORE_SAMPLE_H

#include "support/support.h"

#include "base/buffer.h"

typedef struct {
    hk_table_options options;
    size_t keys;
    size_t longest; /* A bytes row is shorter than this; 0 means 40. */
} sample;

/* `device` NULL is the one under test. */
hk_table *sample_make(const sample *s, const char *device);

/* Fails the test unless the table has the sample's options, items and entity names. Closes it. */
void sample_expect(const sample *s, hk_table *table);
void sample_expect_file(const sample *s, const char *path);

/* A set-up and tear-down for cmocka: the test runs in an empty folder of its own. */
int enter_empty_folder(void **state);
int remove_folder(void **state);

/* Hidden ones too. */
size_t count_files(const char *folder);
hk_buffer read_file(const char *path);
void write_file(const char *path, const void *data, size_t bytes);
/* Makes every checksum of a snapshot, which has a whole header, right again. */
void reseal(hk_buffer *file);

#endif
