/* Random calls on tables of several shapes. */
#ifndef HK_TESTS_WIRE_DRAWN_H
#define HK_TESTS_WIRE_DRAWN_H

#include "support/support.h"
#include "wire/wire.h"

enum { SHAPES = 6 };

hk_table *open_shape(size_t i);

/* A random request, whose arrays have exactly their size, so that a sanitizer sees any overrun. */
typedef struct {
    hk_table_request request;
    hk_bytes strings[HK_MAX_FIELDS];
    hk_span spans[HK_MAX_FIELDS][2];
    size_t total;
} drawn_call;

void call_draw(drawn_call *s, const hk_table_options *options, hk_verb verb, uint64_t random);
void call_discard(drawn_call *s);

#endif
