/* A checker of linearizability for the operations of several threads on one key. */
#ifndef HK_TESTS_TABLE_HISTORY_H
#define HK_TESTS_TABLE_HISTORY_H

#include "arrays.h"

enum { HISTORY_THREADS = 4 };

typedef enum { OP_PUT, OP_ADD, OP_DELETE, OP_GET, OP_CONTAINS, OP_KINDS } op_kind;

typedef struct {
    op_kind kind;
    uint64_t value; /* Written or read. Never 0, which stands for a missing key. */
    bool found;
    uint64_t start, end; /* Ticks of a shared counter. */
    const char *path;
} operation;

typedef struct {
    operation *operations[HISTORY_THREADS];
    size_t counts[HISTORY_THREADS];
} history;

/* Whether some order of the operations, in which each follows those that ended before it began, explains every
 * result. If not, and `explain` is set, it prints the operations around the furthest point that any order reached. */
bool history_is_linearizable(const history *h, bool explain);

#endif
