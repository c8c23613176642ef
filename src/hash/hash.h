/* A hash index with its rows, on either back end. Batches are in the memory of the index's device.
 * Reads may come from any thread at any time. The caller runs everything else one call at a time, in one order. */
#ifndef HK_HASH_HASH_H
#define HK_HASH_HASH_H

#include "device/for_host.h"
#include "device/gate.h"
#include "hash/change.h"
#include "hash/election.h"
#include "hash/usage.h"

/* In the device's memory, at one address for life: kernels and captured graphs find the table through it. */
typedef struct {
    hk_gate gate;
    hk_hash table; /* Growth replaces its layout, as a writer inside the gate. */
    alignas(128) hk_hash_counts counts;
    uint64_t blocks_done; /* of the running write */
    uint64_t rejected;    /* the serial of the latest write whose input was bad */
    uint64_t tally;       /* the result of a kernel that counts */
    alignas(128) hk_usage usage;
} hk_hash_state;

/* The most that all writes so far can have taken, had every key been new. */
typedef struct {
    uint64_t keys, heap_bytes;
} hk_hash_demand;

/* In mapped memory. Each finished write leaves here how far the demand overstated the truth, so the host can bound the
 * table's size without waiting. The words are independent, and an old value only loosens the bound. */
typedef struct {
    hk_hash_demand unused;
    uint64_t stale_marks;
    uint32_t read_fault, write_fault;
} hk_hash_report;

HK_HD void hk_hash_publish(hk_hash_report *report, hk_hash_demand demand, const hk_hash_counts *counts) {
    hk_atomic_store_for_host(&report->unused.keys, demand.keys - hk_atomic_load(&counts->keys));
    hk_atomic_store_for_host(&report->unused.heap_bytes, demand.heap_bytes - hk_atomic_load(&counts->heap_used));
    hk_atomic_store_for_host(&report->stale_marks, hk_atomic_load(&counts->stale_marks));
}

typedef struct hk_hash_backend hk_hash_backend;
typedef struct hk_admission hk_admission;

typedef struct {
    int device;
    const hk_hash_backend *backend;
    hk_hash_state *state;
    hk_hash_report *report;
    bool dense;
    size_t limit;     /* on keys */
    size_t gpu_bytes; /* for entries, past which they are in host memory */
    hk_hash table;    /* Readers may use its shape and seed, but not its layout. */
    size_t sized_for, capacity, heap_bytes;
    hk_hash_demand demand;
    uint64_t swept_marks, writes, rebuilds;
    uint32_t last_stamp;
    hk_hash_counts counted; /* as of so many writes and rebuilds: */
    uint64_t counted_changes;
} hk_hash_index;

struct hk_hash_backend {
    uint32_t fewest_buckets;
    uint32_t
        buckets_for_stamps; /* Wide rows get more than their keys need, up to this, so that more tiles run at once. */
    /* Or NULL. Loads the kernels of calls that must not wait, since loading one waits for the whole GPU. */
    hk_status (*load)(void);
    /* get, or contains if the batch has no rows. Bytes rows wait, set rows.size, and may give HK_ESPACE. */
    hk_status (*read)(const hk_hash_index *index, hk_queue queue, hk_batch *batch);
    /* There is room. It publishes the counts when done. `checked`: the input is known to be good.
     * A masked batch, as every HK_INSERT is, comes with its admission; any other with NULL. Never HK_UPDATE. */
    hk_status (*write)(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked,
                       const hk_admission *admission);
    /* At least the number of distinct keys that are absent. Waits. */
    hk_status (*count_absent)(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                              const hk_election *election, size_t *absent);
    hk_status (*sweep)(hk_hash_index *index, hk_queue queue);
    /* Places every key in `next`, packing a heap, then moves the readers there. Records are already copied. */
    hk_status (*rebuild)(const hk_hash_index *index, hk_queue queue, const hk_hash *next);
    /* Copies out what a range of slots holds. out->n and the sizes of strings are capacities, and become what is
     * needed; HK_ESPACE if one was too small, when the others may still be. Waits for those numbers. */
    hk_status (*copy_out)(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots, hk_batch *out);
};
HK_EXTERN const hk_hash_backend hk_hash_cpu, hk_hash_cuda;

/* Call on the entered device. Destroy accepts what a failed create left. */
HK_EXTERN hk_status hk_hash_create(hk_hash_index *index, hk_queue queue, const hk_table_options *options);
HK_EXTERN void hk_hash_destroy(hk_hash_index *index);

/* The back end's read, but counted rightly on a table that evicts. */
HK_EXTERN hk_status hk_hash_read(const hk_hash_index *index, hk_queue queue, hk_batch *batch);

/* Whether a put of n keys may make some leave. Never waits. */
HK_EXTERN bool hk_hash_may_evict(const hk_hash_index *index, size_t n);
/* Whether a write surely fits. Never waits. */
HK_EXTERN bool hk_hash_has_room(const hk_hash_index *index, hk_write_op op, const hk_batch *batch);
/* Whether deletes have left enough overflow bits behind to slow misses down, so that the next write will sweep. */
HK_EXTERN bool hk_hash_needs_sweep(const hk_hash_index *index);

/* These three need every earlier write to have finished, and wait. Of the batch, only keys are read. */
HK_EXTERN hk_status hk_hash_count(hk_hash_index *index, hk_queue queue, hk_hash_counts *counts);
HK_EXTERN hk_status hk_hash_make_room(hk_hash_index *index, hk_queue queue, const hk_batch *batch);
HK_EXTERN hk_status hk_hash_reserve(hk_hash_index *index, hk_queue queue, size_t keys);

/* For a dense CPU index of strings that nobody else is reading: makes room for a put of the batch without copying the
 * heap. Growth is then cheap enough to go in small steps. A small table, or one short of memory, may stay as it is. */
HK_EXTERN void hk_hash_stretch(hk_hash_index *index, hk_queue queue, const hk_batch *batch);

/* After a write that needed room, on its queue: gives back heap that its duplicates turned out not to need. Waits. */
HK_EXTERN hk_status hk_hash_trim(hk_hash_index *index, hk_queue queue);

/* Queues a write for which there is room. On a table that evicts, a put or an add may have a mask, and `evicted`. */
HK_EXTERN hk_status hk_hash_write(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                  bool checked);
/* Counts a write that is about to be made, by that call or by the resident kernel. */
HK_EXTERN void hk_hash_expect(hk_hash_index *index, hk_write_op op, const hk_batch *batch);

/* Waits. */
HK_EXTERN hk_status hk_hash_usage(const hk_hash_index *index, hk_queue queue, hk_usage *usage);

/* On the table's device, and in pinned host memory. */
HK_EXTERN size_t hk_hash_memory_bytes(const hk_hash_index *index);
HK_EXTERN size_t hk_hash_host_bytes(const hk_hash_index *index);

#endif
