/* What the tests of streams start from: an empty table with room reserved, and arrays that are ready on the device. */
#ifndef HK_TESTS_TABLE_SCENE_H
#define HK_TESTS_TABLE_SCENE_H

#include "arrays.h"

enum { N = 3000, ROW_BYTES = N * sizeof(int64_t), STALL_MS = 20, LONG_STALL_MS = 100 };

/* Keys 0 to N - 1 on the device, two sets of rows for them, and a second stream. */
typedef struct {
    hk_table *table;
    array keys, rows[2];
    hk_stream stream, other;
} scene;

static const int64_t SHIFTS[] = {1000000, 2000000};

array counted_array(int64_t first, size_t n);
array output_array(size_t bytes);

int scene_open(void **state);
int scene_close(void **state);
#define scene_test(test) cmocka_unit_test_setup_teardown(test, scene_open, scene_close)

#endif
