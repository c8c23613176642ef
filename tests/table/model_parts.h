/* What the model's files share: its checks, and the arguments of its calls. */
#ifndef HK_TESTS_TABLE_MODEL_PARTS_H
#define HK_TESTS_TABLE_MODEL_PARTS_H

#include "model.h"

void model_describe(const model *m);

#define expect(m, condition, ...) \
    do {                          \
        if (condition) break;     \
        model_describe(m);        \
        fail_msg(__VA_ARGS__);    \
    } while (0)

#define expect_status(m, call, expected)                                             \
    do {                                                                             \
        hk_status status_;                                                           \
        do {                                                                         \
            if ((m)->before) (m)->before();                                          \
            status_ = (call);                                                        \
        } while ((m)->retry && (m)->retry(status_));                                 \
        expect(m, status_ == (expected), "status %d: %s", status_, hk_last_error()); \
    } while (0)

uint8_t *string_at(const strings *list, size_t i);
size_t length_at(const strings *list, size_t i);
void strings_close(strings *list);

/* Keys or rows, as a call takes them. All zero: not wanted. */
typedef struct {
    array data, offsets;
    hk_bytes bytes;
} column;

/* Starts a step, and gives the stream that the flags ask for. */
hk_stream model_begin(model *m, const char *call, unsigned flags);
array place_array(const model *m, unsigned device_flag, const void *content, size_t bytes, size_t element);
/* An input, or if there is no content an output, of n keys or rows and `bytes` in all. */
column column_open(const model *m, unsigned device_flag, const strings *content, size_t n, size_t bytes);
/* The keys of m->n ids, as an input. */
column column_of_keys(model *m, const uint32_t *ids);
void *argument(column *c);
/* What a call wrote to an output that was exactly large enough. */
strings column_take(const model *m, column *c, size_t n);
void column_close(column *c);

void expect_row(const model *m, const strings *rows, size_t i, size_t id, const uint8_t *row, size_t length);
/* Takes an output, and checks that it holds the keys of n ids. One that was not wanted passes. */
void expect_keys(const model *m, column *keys, const uint32_t *ids, size_t n);

/* Makes a call like hk_table_get on the batch, whose key i must give the entry of answers[i]. */
typedef hk_status keyed_read(void *context, const void *keys, size_t n, void *rows, uint8_t *found, const void *fill,
                             hk_stream stream);
void model_read(model *m, keyed_read *read, void *context, const uint32_t *answers, hk_stream stream);

#endif
