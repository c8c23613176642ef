/* hotkeel: an in-memory key-value and query engine for GPUs, with a CPU back end behind the same calls.
 *
 * A table maps keys to rows, a batch at a time:
 *
 *     hk_table *table;
 *     hk_table_options options = {.size = sizeof options, .dtype = HK_FLOAT32, .dim = 2};
 *     int64_t keys[] = {7, -1};
 *     float rows[] = {1, 2, 3, 4}, out[4];
 *     uint8_t found[2];
 *     if (hk_table_create(&options, &table) || hk_table_put(table, keys, 2, rows, HK_HOST) ||
 *         hk_table_get(table, keys, 2, out, found, NULL, HK_HOST))
 *         fprintf(stderr, "%s\n", hk_last_error());
 *     hk_table_close(table);
 *
 * Errors. A call returns an hk_status, and hk_last_error names the cause. The library never prints or exits. A write
 * that fails changes nothing, HK_ETIMEOUT and HK_EDEVICE aside.
 *
 * Arrays belong to the caller, are contiguous, and are aligned to their element. An output that is not wanted may be
 * NULL. Option structs begin with their own size, and zero is every option's default.
 *
 * When things happen. Any thread may make any call, on any stream.
 *  - A call with an array in host memory has taken effect when it returns, and sees every write that its thread queued
 *    on that table. One exception: a read whose outputs are all on the GPU copies its host keys, then is queued.
 *  - A call on GPU arrays is queued, and takes effect when its stream reaches it; keep the arrays alive until then.
 *    It waits only if the table may have to grow (see hk_table_reserve) or the result's size depends on the data.
 *  - Writes to one table take effect in the order of the calls, whatever their streams.
 *  - Each key's operations are linearizable, and no reader sees half a row. A keyed read may see part of a concurrent
 *    batch; items and save see all of it or none.
 *  - Bad input that only the GPU can see (a NaN key, wrong offsets) voids that write, or makes that key a miss. The
 *    table's next call that waits then returns HK_EINVAL, and does nothing else.
 *  - On GPU arrays, contains and pool, and get, floor and ceil of fixed-size rows, can be captured in a CUDA graph,
 *    which stays valid while the table grows. Capturing any other table call is HK_EINVAL.
 *  - After fork, the child can use its CPU tables. Its GPU tables give HK_EDEVICE, and can only be closed.
 *
 * Environment: HOTKEEL_DEVICE says what the device "auto" means. HOTKEEL_THREADS sets the CPU back end's threads,
 * which otherwise follow the affinity mask. HOTKEEL_ISA (base, avx2, avx512) caps the instructions that it uses.
 *
 * hotkeel/base.h has statuses, dtypes, streams and devices; hotkeel/ordered.h the queries of ordered tables;
 * hotkeel/embedding.h pooled lookups and caches; hotkeel/scan.h and hotkeel/topk.h the array functions. Include
 * hotkeel/client.h to use the tables of a server. */
#ifndef HOTKEEL_H
#define HOTKEEL_H

#include "hotkeel/base.h"
#include "hotkeel/embedding.h"
#include "hotkeel/ordered.h"
#include "hotkeel/scan.h"
#include "hotkeel/topk.h"

/* ---- Keys and rows ---- */

/* No key value is reserved. */
typedef enum {
    HK_KEY_INT64 = 0,
    HK_KEY_UINT64,
    HK_KEY_FLOAT64, /* -0 and +0 are one key; NaN is HK_EINVAL. */
    HK_KEY_PAIR,    /* Two int64: entity, time. */
    HK_KEY_BYTES,   /* Strings of any length, passed as hk_bytes. */
} hk_key_type;

/* "int64", "uint64", "float64", "pair" or "bytes"; NULL for a value that is no key type. */
HK_API const char *hk_key_type_name(hk_key_type key);

/* n strings, end to end: string i is data[offsets[i]] up to data[offsets[i + 1]]. The n + 1 offsets rise from 0 to
 * `size`. Where a table has bytes keys or rows, the `keys` or `rows` argument points to one of these. The struct is in
 * host memory; data and offsets are both there too, or both on the GPU.
 * As an output, `size` is the capacity of data on entry, and the bytes needed on return, also with HK_ESPACE. */
typedef struct {
    void *data;
    int64_t *offsets;
    size_t size;
} hk_bytes;

#define HK_MAX_KEYS ((size_t)1 << 33)               /* in one table */
#define HK_MAX_BATCH ((size_t)1 << 39)              /* keys in one call */
#define HK_MAX_ROW_BYTES ((size_t)1 << 24)          /* in a row of numbers */
#define HK_MAX_STRING_BYTES (((size_t)1 << 32) - 1) /* in a bytes key or row */
#define HK_MAX_NAME_BYTES ((size_t)4096)            /* in a column's name */

/* ---- Tables ---- */

typedef enum {
    HK_INDEX_HASH = 0,
    HK_INDEX_ORDERED, /* Also answers the queries of hotkeel/ordered.h. Not for bytes keys. */
} hk_index_kind;

typedef enum {
    HK_COLUMN_PLAIN = 0,
    HK_COLUMN_TIME, /* An int64 key, or either half of a pair: nanoseconds since 1970 UTC. */
    HK_COLUMN_TEXT, /* A bytes key that holds UTF-8, or an int64 key or pair's entity made by hk_entity_id. */
} hk_column_kind;

typedef struct {
    const char *name;
    hk_column_kind kind;
} hk_key_column;

typedef struct {
    size_t size; /* sizeof(hk_table_options) */
    hk_key_type key;
    hk_dtype dtype;                   /* Default: HK_FLOAT32. */
    size_t dim;                       /* Numbers in a row. 0 is one number, with no axis in Python; HK_BYTES needs 0. */
    const char *device;               /* As for hk_device_find. */
    const char *const *columns;       /* NULL, or a name for each number in a row (one for HK_BYTES). */
    const hk_key_column *key_columns; /* NULL, or one entry; two for a pair. */
    bool dense;                       /* Index 21 bytes a reserved key instead of 32, for slightly slower calls. */
    /* Aligned past the padding after `dense`, which an earlier release's caller may have left unset. */
    hk_index_kind index __attribute__((aligned(8)));
    size_t capacity;   /* The most keys that the table may hold; 0 for no bound. See hotkeel/embedding.h. */
    hk_eviction evict; /* Which keys leave a full table. Needs a capacity, and a hash index. */
    /* GPU memory for rows, past which they live in pinned host memory: 0 for no limit, and 1 to keep them all there.
     * The index, with rows of up to 8 bytes, stays on the GPU. For a hash index; a CPU table only remembers it. */
    size_t gpu_bytes;
} hk_table_options;

/* Makes an empty table. `options` may be NULL, and is copied. On failure *table is NULL. */
HK_API hk_status hk_table_create(const hk_table_options *options, hk_table **table);

/* Waits for the table's queued work and frees it. No other call on it may be in progress, and no graph that captured
 * it may run again. NULL is fine. */
HK_API void hk_table_close(hk_table *table);

/* The table's options with the defaults filled in, and "cpu" or "cuda:N" as device. They last as long as the table. */
HK_API const hk_table_options *hk_table_describe(const hk_table *table);

/* The device that holds the table. */
HK_API int hk_table_device(const hk_table *table);

/* Looks up n keys. found[i] becomes 1 or 0, and a miss is no error: each number of its row becomes *fill, one element
 * of the table's dtype in host memory (NULL: zero). A missing bytes row is empty.
 * Bytes rows make the call wait; HK_ESPACE: rows->size was too small, and the outputs hold nothing of use. */
HK_API hk_status hk_table_get(hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found, const void *fill,
                              hk_stream stream);

/* hk_table_get without the rows. */
HK_API hk_status hk_table_contains(hk_table *table, const void *keys, size_t n, uint8_t *found, hk_stream stream);

/* Stores n rows, growing the table if needed. Of a batch's equal keys the last wins. */
HK_API hk_status hk_table_put(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream);

/* Adds n rows to those stored; a missing key starts from zero. A key's stored row and all its rows in the batch are
 * summed in float64, in any order, and rounded once. Integers wrap. HK_EINVAL: the table has bytes rows. */
HK_API hk_status hk_table_add(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream);

/* Removes n keys, whose space later writes reuse. removed[i] becomes 1 at a stored key's first mention, else 0. */
HK_API hk_status hk_table_delete(hk_table *table, const void *keys, size_t n, uint8_t *removed, hk_stream stream);

/* Copies out the whole table as of one moment, in key order if it is ordered. Waits. Keyed reads go on meanwhile.
 * *n is the capacity of the outputs in keys on entry, and the table's size on return. HK_ESPACE: *n or an hk_bytes
 * was too small; each now says what it needs, and no array was written. With both outputs NULL it only sets *n. */
HK_API hk_status hk_table_items(hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream);

/* Makes room for n keys in all. While the keys stored, plus those named by unfinished puts and adds, stay within n, no
 * write waits or grows the table, except to make room for strings, or in an ordered table whose deletes have left
 * much of it as lone, nearly empty leaves. Waits; never shrinks. */
HK_API hk_status hk_table_reserve(hk_table *table, size_t n);

/* Waits for every write queued on the table, and reports a fault that the GPU has met in any finished call on it. */
HK_API hk_status hk_table_sync(hk_table *table);

typedef struct {
    size_t size;             /* sizeof(hk_table_stats), set by the caller */
    size_t keys;             /* stored */
    size_t capacity;         /* keys that fit before the table grows */
    size_t memory_bytes;     /* allocated on the table's device */
    size_t string_bytes;     /* in the stored bytes keys and rows */
    uint64_t rebuilds;       /* times that the table grew, or packed its strings */
    uint64_t resident_calls; /* calls that the resident kernel served */
    uint64_t hits, misses;   /* keys that get and pool have found and not found, counted if the table evicts */
    uint64_t evictions;      /* keys that left, or were not admitted */
    size_t host_bytes;       /* of pinned memory, for the rows past gpu_bytes */
} hk_table_stats;

/* Waits as hk_table_sync does, then fills in *stats. */
HK_API hk_status hk_table_measure(hk_table *table, hk_table_stats *stats);

/* ---- Text entities ---- */

/* The int64 that stands for a text in an HK_COLUMN_TEXT key column: the XXH3-64 of its UTF-8. */
HK_API int64_t hk_entity_id(const char *text, size_t length);

/* Gives the ids of n texts, and keeps the texts with the table and its snapshots. Host arrays.
 * HK_EINVAL: two different texts have one id; nothing is kept.
 * A table with a capacity forgets a text that no key has, but not before that many new ones have come, or 16,384 if
 * that is more. Where other threads may give so many before your write, give yours again after it. */
HK_API hk_status hk_table_name_entities(hk_table *table, const hk_bytes *texts, size_t n, int64_t *ids);

/* The texts kept for n ids, as hk_table_get gives bytes rows. Host arrays. */
HK_API hk_status hk_table_entity_names(hk_table *table, const int64_t *ids, size_t n, hk_bytes *texts, uint8_t *found);

/* ---- Snapshots ---- */

/* Writes the table as of one moment to `path`, synced, replacing the file there atomically: after any failure the old
 * file is whole. Keyed reads go on meanwhile; writes wait. The format is the same for every device. */
HK_API hk_status hk_table_save(hk_table *table, const char *path);

/* Reads a snapshot onto `device`, named as for hk_device_find. HK_EFORMAT: the file is truncated, damaged or no
 * snapshot, and the message says which. On failure *table is NULL. */
HK_API hk_status hk_table_load(const char *path, const char *device, hk_table **table);

#endif
