/* The members of the two hk_hash_backend tables that have files of their own. */
#ifndef HK_HASH_BACKENDS_H
#define HK_HASH_BACKENDS_H

#include "device/isa.h"
#include "hash/hash.h"

typedef hk_status hk_hash_read_call(const hk_hash_index *index, hk_queue queue, hk_batch *batch);
typedef hk_status hk_hash_write_call(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                     bool checked, const hk_admission *admission);
typedef hk_status hk_hash_count_call(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                                     const hk_election *election, size_t *absent);
typedef hk_status hk_hash_copy_call(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots,
                                    hk_batch *out);

/* Inside the gate, for pooling: points to the rows of `count` keys of a batch from `first` on, or to NULL. They count
 * as used. A one-word key equal to *padding, if that is given, is not looked up. */
enum { HK_LOCATED_KEYS = 1024 };
typedef void hk_hash_locate_call(hk_hash_state *state, const hk_batch *batch, size_t first, size_t count,
                                 const uint64_t *padding, const uint8_t **rows);

/* Places the keys of a range of the index's slots in `next`. Unless it is `alone`, other threads place other ranges
 * meanwhile. `packs`: the entries move to the heap of `next`. */
typedef void hk_hash_place_call(const hk_hash_index *index, const hk_hash *next, size_t first, size_t end, bool alone,
                                bool packs);

#ifndef __CUDACC__
enum { HK_HUGE_PAGE_BUCKETS = (2 << 20) / (HK_BUCKET_SLOTS * sizeof(hk_slot)) };

/* A write that changes nothing. A page that is read first faults twice, and before Linux 6.13 ends up in small pages.
 */
static inline void hk_touch_home(const hk_hash_layout *layout, uint64_t hash) {
    hk_atomic_cas(&hk_bucket(layout, hash, 0)->word, 0, 0);
}

HK_ISA_DECLARE(hk_hash_place_call, hk_hash_cpu_place);
HK_ISA_DECLARE(hk_hash_locate_call, hk_hash_cpu_locate);
HK_ISA_DECLARE(hk_hash_read_call, hk_hash_cpu_read);
HK_ISA_DECLARE(hk_hash_count_call, hk_hash_cpu_count_absent);
HK_ISA_DECLARE(hk_hash_copy_call, hk_hash_cpu_copy_out);
HK_ISA_DECLARE(hk_hash_write_call, hk_hash_cpu_write);
#endif

HK_EXTERN hk_hash_read_call hk_hash_cuda_read;
HK_EXTERN hk_hash_write_call hk_hash_cuda_write;
HK_EXTERN hk_hash_count_call hk_hash_cuda_count_absent;
HK_EXTERN hk_status hk_hash_cuda_load_reads(void);
HK_EXTERN hk_status hk_hash_cuda_load_writes(void);
/* Queues the first `passes` of a sweep. */
HK_EXTERN hk_status hk_hash_cuda_sweep(hk_hash_index *index, hk_queue queue, int passes);

#endif
