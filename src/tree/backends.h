/* The members of the two hk_tree_backend tables that have files of their own. */
#ifndef HK_TREE_BACKENDS_H
#define HK_TREE_BACKENDS_H

#include "device/isa.h"
#include "tree/tree.h"

typedef hk_status hk_tree_read_call(const hk_tree_index *index, hk_queue queue, hk_batch *batch, double worthwhile);
typedef hk_status hk_tree_sort_call(hk_queue queue, hk_key_type key, const void *keys, size_t n,
                                    const hk_sorted *sorted);
typedef hk_status hk_tree_write_call(const hk_tree_index *index, hk_queue queue, hk_tree_write *job,
                                     hk_write_tally *tally);
typedef hk_status hk_tree_find_call(hk_queue queue, const hk_ranges *ranges);
typedef hk_status hk_tree_copy_call(hk_queue queue, const hk_ranges *ranges, hk_batch *out);

#ifndef __CUDACC__
/* What a write needs of a hk_tree_spot in a leaf. */
typedef struct {
    uint32_t node, parent;
    uint8_t pos, child;
    bool equal;
} hk_finding;

HK_ISA_DECLARE(hk_tree_read_call, hk_tree_cpu_read);
HK_ISA_DECLARE(hk_tree_find_call, hk_tree_cpu_find_ranges);
HK_ISA_DECLARE(hk_tree_sort_call, hk_tree_cpu_sort);
HK_ISA_DECLARE(hk_tree_write_call, hk_tree_cpu_write);
#endif

HK_EXTERN hk_tree_read_call hk_tree_cuda_read;
HK_EXTERN hk_tree_sort_call hk_tree_cuda_sort;
HK_EXTERN hk_tree_sort_call hk_tree_cuda_radix_sort;
/* With no more than `room` keys in a block's shared memory. */
HK_EXTERN hk_status hk_tree_cuda_sort_within(hk_queue queue, hk_key_type key, const void *keys, size_t n,
                                             const hk_sorted *sorted, size_t room);
HK_EXTERN hk_tree_write_call hk_tree_cuda_write;
HK_EXTERN unsigned hk_tree_cuda_probe_tile(hk_queue queue, const hk_tree_write *job);
/* `links` has a zeroed word for each tile. */
HK_EXTERN hk_status hk_tree_cuda_probe(const hk_tree_index *index, hk_queue queue, const hk_tree_write *job,
                                       uint64_t *links);
HK_EXTERN hk_tree_find_call hk_tree_cuda_find_ranges;
HK_EXTERN hk_tree_copy_call hk_tree_cuda_copy_ranges;
HK_EXTERN size_t hk_tree_cuda_fold_entries(const hk_ranges *ranges);
HK_EXTERN hk_status hk_tree_cuda_fold(hk_queue queue, const hk_fold_job *job, bool running);
HK_EXTERN hk_status hk_tree_cuda_load_reads(void);
HK_EXTERN hk_status hk_tree_cuda_load_ranges(void);
HK_EXTERN hk_status hk_tree_cuda_load_writes(void);
HK_EXTERN hk_status hk_tree_cuda_load_probes(void);
HK_EXTERN hk_status hk_tree_cuda_load_sorts(hk_queue queue);
HK_EXTERN hk_status hk_tree_cuda_load_radix_sort(hk_queue queue);

#endif
