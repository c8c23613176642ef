/* Queries of a table made with HK_INDEX_ORDERED; on any other they are HK_EINVAL. Include <hotkeel.h>.
 *
 *     int64_t when[] = {entity, time}, at[2];            a pair key
 *     float row[2];
 *     uint8_t found;
 *     hk_table_floor(table, when, 1, false, at, row, &found, NULL, HK_HOST);     the entity's row as of that time
 *
 * Order. Numbers order by value, and pairs by entity, then time. A range includes both ends, and is empty if lo > hi.
 * `lo` and `hi` are arrays of n keys, one range each. A NaN as a key or as an end is HK_EINVAL.
 *
 * When. Floor and ceil are keyed reads, like hk_table_get: they never wait for a write, and can be captured in a CUDA
 * graph if the rows have a fixed size. The other calls see all of a concurrent batch or none of it, and cannot be
 * captured. On GPU arrays rank and count are queued, range once it knows its size; the others wait.
 *
 * Numbers. In a row NaN means missing, and is skipped. Each column is worked by itself. A sum is int64 for signed rows,
 * uint64 for unsigned ones and float64 for floats; an integer sum that does not fit is HK_ELIMIT. A mean is float64, a
 * count int64, and min and max keep the rows' dtype. With nothing to combine the result is the identity of hk_op. */
#ifndef HOTKEEL_ORDERED_H
#define HOTKEEL_ORDERED_H

#include "scan.h"

#define HK_MAX_ORDERED_WRITE (((size_t)1 << 31) - 1) /* keys in one put, add or delete */

/* Finds for each of n keys the greatest stored key that is not above it, or with `strict` is below it, and writes that
 * to `nearest`. With pair keys it stays inside the entity. A miss gives the query as its nearest key. Rows, found and
 * fill are as for hk_table_get. */
HK_API hk_status hk_table_floor(hk_table *table, const void *keys, size_t n, bool strict, void *nearest, void *rows,
                                uint8_t *found, const void *fill, hk_stream stream);

/* The same for the least stored key that is not below it, or with `strict` is above it. */
HK_API hk_status hk_table_ceil(hk_table *table, const void *keys, size_t n, bool strict, void *nearest, void *rows,
                               uint8_t *found, const void *fill, hk_stream stream);

/* How many stored keys are below each key, and how many lie in each range. Both take logarithmic time. */
HK_API hk_status hk_table_rank(hk_table *table, const void *keys, size_t n, int64_t *ranks, hk_stream stream);
HK_API hk_status hk_table_count(hk_table *table, const void *lo, const void *hi, size_t n, int64_t *counts,
                                hk_stream stream);

#define HK_NO_LIMIT SIZE_MAX

/* Copies out n ranges end to end, each in key order and cut to its lowest `limit` keys. Range i starts at offsets[i],
 * of which there are n + 1. *total is the capacity of keys and rows on entry, and how many there are on return.
 * HK_ESPACE: *total or an hk_bytes was too small; each now says what it needs, and the arrays hold nothing of use.
 * With keys and rows both NULL any capacity will do. HK_ELIMIT: the ranges hold more than HK_MAX_SCAN numbers. */
HK_API hk_status hk_table_range(hk_table *table, const void *lo, const void *hi, size_t n, size_t limit, void *keys,
                                void *rows, int64_t *offsets, size_t *total, hk_stream stream);

/* Combines each range's rows into one, by HK_OP_SUM, MIN, MAX, MEAN or COUNT. Its memory does not grow with the ranges'
 * lengths. HK_EINVAL: another operator, or bytes rows. */
HK_API hk_status hk_table_aggregate(hk_table *table, const void *lo, const void *hi, size_t n, hk_op op, void *values,
                                    hk_stream stream);

/* hk_table_range with no limit, giving in place of each row the aggregate of its range up to and including that row. */
HK_API hk_status hk_table_running(hk_table *table, const void *lo, const void *hi, size_t n, hk_op op, void *keys,
                                  void *values, int64_t *offsets, size_t *total, hk_stream stream);

/* The dtype of the values that those two write for rows of `dtype`; HK_EINVAL if they would refuse. */
HK_API hk_status hk_aggregate_dtype(hk_dtype dtype, hk_op op, hk_dtype *out_dtype);

/* ---- Regrouping ----
 * Queries that run together share the nodes that their paths share. The cost of an order is the sum, over its groups of
 * HK_GROUP_QUERIES consecutive queries, of the distinct nodes that a group reads. */

enum { HK_GROUP_QUERIES = 32 };

typedef struct {
    size_t size;              /* sizeof(hk_regroup_plan), set by the caller */
    uint64_t accesses_before; /* in the order given */
    uint64_t accesses_after;  /* in the order returned: never more than before, or than in key order */
    uint64_t lower_bound;     /* for any order */
} hk_regroup_plan;

/* Assigns n queries to groups. order[j] is the index of the key that goes j-th. `order` or `plan` may be NULL. */
HK_API hk_status hk_table_regroup(hk_table *table, const void *keys, size_t n, int64_t *order, hk_regroup_plan *plan,
                                  hk_stream stream);

typedef enum { HK_REGROUP_AUTO = 0, HK_REGROUP_ON, HK_REGROUP_OFF } hk_regrouping;

/* Whether later lookups group their queries first. By default they do when the cost model says that it pays. Results
 * are the same, and in the caller's order, either way. Snapshots do not keep the setting. */
HK_API hk_status hk_table_set_regrouping(hk_table *table, hk_regrouping regrouping);

#endif
