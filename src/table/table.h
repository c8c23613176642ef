/* A table: options, an index with its rows, and the order of its writes. */
#ifndef HK_TABLE_TABLE_H
#define HK_TABLE_TABLE_H

#include "device/lock.h"
#include "hash/hash.h"
#include "resident/resident.h"
#include "table/elsewhere.h"
#include "table/index.h"
#include "tree/index.h"

#include <stdatomic.h>

enum { HK_THREAD_SEATS = 64 };

/* What a table keeps for one thread. Threads that share a seat wait for each other's writes too, which is only slower.
 */
typedef struct {
    alignas(64) hk_event event;  /* after its latest queued write */
    _Atomic uint64_t unfinished; /* that write's serial, until it is known to have finished; then 0 */
    _Atomic uint64_t resident_calls;
} hk_seat;

struct hk_table {
    hk_table_options options;
    hk_delegate delegate; /* If it is set, only the options, their names, the shape and the entities are used. */
    char device_name[16];
    void *names; /* what the options point to */
    const hk_runtime *runtime;
    hk_queue queue;        /* for work that has no caller's stream; used under the write lock */
    hk_resident *resident; /* NULL on the CPU */
    bool orphaned;         /* a GPU table, after fork */
    _Atomic(hk_table *) entities, idle_entities;
    _Atomic size_t name_holds;
    size_t names_after_round; /* for the first holder */
    hk_table *older, *newer;  /* among all open tables */
    hk_shape shape;
    const hk_index_methods *index;
    union {
        hk_hash_index hash;
        hk_tree_index tree;
    };
    hk_gate *gate;                      /* the index's, in the device's memory */
    uint32_t *read_fault, *write_fault; /* the index's, in mapped memory */
    hk_readable readable;               /* for rings */
    hk_seat seats[HK_THREAD_SEATS];

    /* Held to make or queue a write, and for as long as a call needs no write to happen. */
    hk_lock write_lock;
    hk_seat *last_writer; /* Each write follows this one's event. NULL once every write is known to have finished. */
    uint64_t queued_writes;
};

static inline bool hk_table_is_elsewhere(const hk_table *table) { return table && table->delegate.perform; }

HK_EXTERN hk_seat *hk_table_seat(hk_table *table);

/* The read of hk_readable, for a CPU table. */
HK_EXTERN hk_status hk_table_look_up(hk_table *table, hk_batch *batch);

/* Fills in the default dtype, and checks all but the device. */
HK_EXTERN hk_status hk_table_check_options(hk_table_options *options);
/* The checks of hk_table_add and hk_table_pool that read no array. */
HK_EXTERN hk_status hk_add_check(const hk_table_options *shape);
HK_EXTERN hk_status hk_pool_check(const hk_table_options *shape, size_t n, const hk_pool_options *options);
/* Checks options and keeps a copy in the table. */
HK_EXTERN hk_status hk_table_keep_options(hk_table *table, const hk_table_options *options);

/* Keeps a table on the list that fork goes through. */
HK_EXTERN void hk_table_enlist(hk_table *table);
HK_EXTERN void hk_table_delist(hk_table *table);

/* Enters the table's device and takes the write lock; and the reverse, which passes `status` on. */
HK_EXTERN hk_status hk_table_lock(hk_table *table, hk_scope *scope);
HK_EXTERN hk_status hk_table_unlock(hk_table *table, const hk_scope *scope, hk_status status);

/* With the lock: waits for every queued write, then reports any fault that the GPU has met. */
HK_EXTERN hk_status hk_table_settle(hk_table *table);
/* The same, then takes the index's size. */
HK_EXTERN hk_status hk_table_settle_and_measure(hk_table *table, hk_index_size *size);
/* With the lock: makes `stream` wait for the last write; after one is queued there, makes it the last. */
HK_EXTERN hk_status hk_table_follow_writes(hk_table *table, hk_stream stream);
HK_EXTERN hk_status hk_table_note_write(hk_table *table, hk_stream stream);
/* Without the lock or the device: makes `stream`, or with HK_HOST the thread, wait for the writes that it queued. */
HK_EXTERN hk_status hk_table_await_own_writes(hk_table *table, hk_stream stream);
HK_EXTERN hk_status hk_table_take_fault(hk_table *table);

/* Gives the whole table as of one moment, in chunks of bounded size, as host arrays like those of hk_table_put.
 * Writers wait and readers go on. The visitor must not write to, create or close any table. */
HK_EXTERN hk_status hk_table_visit(hk_table *table, hk_table_visitor *visit, void *context);

/* Makes room for a snapshot's items: `keys` in all, of which the `coming` ones have so many bytes of strings. */
HK_EXTERN hk_status hk_table_expect_load(hk_table *table, size_t keys, size_t coming, size_t string_bytes);

/* HK_EINVAL, naming the call, unless the table is there and ordered. */
HK_EXTERN hk_status hk_table_need_order(const hk_table *table, const char *call);

/* With the lock, on a settled ordered table: the ranks from `lo` to `hi`, each NULL or one key in host memory. */
HK_EXTERN hk_status hk_table_places_between(hk_table *table, const void *lo, const void *hi, size_t *first,
                                            size_t *count);

/* What each query's search reads: n * levels places, the root's first, for the caller to free. A place is a guide or a
 * line. Places differ between levels, and rise with the key within one. */
typedef struct {
    size_t levels;
    uint64_t *nodes;
} hk_tree_paths;
HK_EXTERN hk_status hk_table_paths(hk_table *table, const void *keys, size_t n, hk_stream stream, hk_tree_paths *paths);

/* Verifies an ordered table's invariants. HK_EFORMAT names the first that is broken. */
HK_EXTERN hk_status hk_table_check(hk_table *table);

/* The CPU table, from int64 to bytes, behind hk_table_name_entities; NULL or empty while no text is kept. */
HK_EXTERN hk_table *hk_table_entities(hk_table *table);
/* While anybody holds them, a table with a capacity forgets no name that a key has had meanwhile. True for the first.
 */
HK_EXTERN bool hk_table_hold_names(hk_table *table);
HK_EXTERN void hk_table_release_names(hk_table *table);

#endif
