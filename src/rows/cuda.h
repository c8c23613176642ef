/* Work on batches in GPU memory that does not depend on the index. */
#ifndef HK_ROWS_CUDA_H
#define HK_ROWS_CUDA_H

#include "rows/batch.h"

/* Queues a check of a write's input. If it is bad, *rejected becomes `serial` and *fault says why. */
HK_EXTERN hk_status hk_batch_check_on_gpu(hk_queue queue, const hk_shape *shape, const hk_batch *batch, bool with_rows,
                                          uint64_t serial, uint64_t *rejected, uint32_t *fault);

HK_EXTERN hk_status hk_batch_check_load(void);

/* Makes a column of n strings, each at sources[i] with its length in column->offsets[i + 1]. Waits for the total,
 * which becomes column->size; HK_ESPACE if that is more than it was. */
HK_EXTERN hk_status hk_strings_gather_on_gpu(hk_queue queue, const uint8_t *const *sources, size_t n, hk_bytes *column);

#endif
