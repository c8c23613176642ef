#include "table/sieve.h"

static hk_status sift(hk_queue queue, const hk_sieve *sieve) {
    (void)queue;
    const hk_sieve local = *sieve;
    for (size_t i = 0; i < local.chunk.n; i++) hk_sieve_row(&local, i);
    return HK_OK;
}

const hk_sieve_backend hk_sieve_cpu = {sift};
