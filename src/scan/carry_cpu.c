#include "device/threads.h"
#include "scan/carry.h"
#include "scan/chunk.h"

enum { BATCH = 1024, TASK_WORDS = 64 * BATCH };

typedef struct {
    const hk_scan_job *job;
    const uint64_t *carry;
    size_t dim, count;
} carrying;

static void apply_part(void *context, size_t part) {
    const carrying *work = context;
    const hk_scan_job *job = work->job;
    const hk_chunk_loops *loops = HK_ISA_PICK(hk_chunk_loops);
    const hk_combiner combiner = job->combiner;
    const hk_encoding encoding = job->encoding;
    alignas(64) uint64_t words[BATCH];
    size_t end = hk_min(work->count, (part + 1) * TASK_WORDS), column = part * TASK_WORDS % work->dim;
    for (size_t first = part * TASK_WORDS; first < end; first += BATCH) {
        size_t count = hk_min(BATCH, end - first);
        loops->widen(encoding, job->in_dtype, (const char *)job->in + first * job->in_bytes, count, words);
        for (size_t i = 0; i < count; i++) {
            words[i] = hk_combine_encoded(combiner, encoding, work->carry[column], words[i]);
            if (++column == work->dim) column = 0;
        }
        loops->narrow(encoding, job->out_dtype, (char *)job->out + first * job->out_bytes, count, words);
    }
}

static hk_status apply(const hk_scan_job *job, const uint64_t *carry, hk_queue queue) {
    (void)queue;
    carrying work = {job, carry, job->dim, job->segments.rows * job->dim};
    hk_parallel(hk_ceil_div(work.count, TASK_WORDS), apply_part, &work);
    return HK_OK;
}

const hk_carry_backend hk_carry_cpu = {apply};
