/* The members of the two hk_hash_backend tables that have files of their own. */
#ifndef HK_HASH_BACKENDS_H
#define HK_HASH_BACKENDS_H

#include "device/isa.h"
#include "hash/hash.h"

typedef hk_status hk_hash_read_call(const hk_hash_index *index, hk_queue queue, hk_batch *batch);
typedef hk_status hk_hash_write_call(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                     bool checked);
typedef hk_status hk_hash_count_call(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                                     const hk_election *election, size_t *absent);

#ifndef __CUDACC__
HK_ISA_DECLARE(hk_hash_read_call, hk_hash_cpu_read);
HK_ISA_DECLARE(hk_hash_count_call, hk_hash_cpu_count_absent);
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
