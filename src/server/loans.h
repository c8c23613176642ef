/* Long strings that a buffer has a place for, but no copy of. Each stays where it is until the list is emptied. */
#ifndef HK_SERVER_LOANS_H
#define HK_SERVER_LOANS_H

#include "base/buffer.h"
#include "rows/batch.h"

enum { HK_SHORTEST_LOAN = 8 << 10 };

typedef struct {
    size_t at;
    hk_span string;
    /* In a draft: whether its key was written again, and if not, its place in the table once it has one. */
    bool is_superseded;
    uint8_t *destination;
} hk_loan;

/* In the order of their places. Starts as zero. */
typedef struct {
    hk_loan *list;
    size_t count, capacity;
} hk_loans;

/* False if there is no memory. The string must then be copied. */
bool hk_loans_add(hk_loans *loans, size_t at, hk_span string);
/* The first that lies between `at` and `end`, or NULL. */
hk_loan *hk_loans_find(const hk_loans *loans, size_t at, size_t end);
/* Where the buffer's bytes from `at` on really are, up to `end` or the edge of a loan. */
hk_span hk_loans_piece(const hk_loans *loans, const hk_buffer *buffer, size_t at, size_t end);
/* Forgets those from `at` on. */
void hk_loans_cut(hk_loans *loans, size_t at);
/* Copies into the buffer what it lacks from `at` on, and forgets them all. */
void hk_loans_settle(hk_loans *loans, const hk_buffer *buffer, size_t at);
void hk_loans_free(hk_loans *loans);

#endif
