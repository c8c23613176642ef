#include "scene.h"

array counted_array(int64_t first, size_t n) {
    int64_t *numbers = count_from(first, n);
    array made = device_array(numbers, n * sizeof *numbers);
    stream_finish(test_queue.stream);
    free(numbers);
    return made;
}

array output_array(size_t bytes) {
    array made = device_array(NULL, bytes);
    stream_finish(test_queue.stream);
    return made;
}

int scene_open(void **state) {
    scene *b = *state = allocate(1, sizeof *b);
    *b = (scene){table_open(HK_KEY_INT64, HK_INT64, 0),
                 counted_array(0, N),
                 {counted_array(SHIFTS[0], N), counted_array(SHIFTS[1], N)},
                 test_queue.stream,
                 stream_open()};
    assert_ok(hk_table_reserve(b->table, (size_t)8 * N));
    return 0;
}

int scene_close(void **state) {
    scene *b = *state;
    hk_table_close(b->table);
    stream_close(b->other);
    array_free(&b->keys);
    array_free(&b->rows[0]);
    array_free(&b->rows[1]);
    free(b);
    return 0;
}
