#include "device/threads.h"
#include "scan/carry.h"
#include "scan/chunk.h"

enum { TASK_WORDS = 64 * HK_CHUNK_WORDS };

typedef struct {
    hk_scan_job flat; /* One column of all the numbers. */
    const uint64_t *carry;
    size_t dim, count;
} carrying;

static void apply_part(void *context, size_t part) {
    const carrying *work = context;
    const hk_chunk_loops *loops = HK_ISA_PICK(hk_chunk_loops);
    const hk_combiner combiner = work->flat.combiner;
    const hk_encoding encoding = work->flat.encoding;
    alignas(64) uint64_t words[HK_CHUNK_WORDS + HK_CHUNK_SLACK];
    size_t end = hk_min(work->count, (part + 1) * TASK_WORDS), column = part * TASK_WORDS % work->dim;
    for (size_t first = part * TASK_WORDS; first < end; first += HK_CHUNK_WORDS) {
        size_t count = hk_min(HK_CHUNK_WORDS, end - first);
        loops->widen(&work->flat, first, count, 1, words);
        for (size_t i = 0; i < count; i++) {
            words[i] = hk_combine_encoded(combiner, encoding, work->carry[column], words[i]);
            if (++column == work->dim) column = 0;
        }
        loops->narrow(&work->flat, first, count, 1, words);
    }
}

static hk_status apply(const hk_scan_job *job, const uint64_t *carry, hk_queue queue) {
    (void)queue;
    carrying work = {*job, carry, job->dim, job->segments.rows * job->dim};
    work.flat.dim = 1;
    work.flat.reverse = false;
    hk_parallel(hk_ceil_div(work.count, TASK_WORDS), apply_part, &work);
    return HK_OK;
}

const hk_carry_backend hk_carry_cpu = {apply};
