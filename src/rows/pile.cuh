/* A read of bytes rows copies them to a pile of scratch memory in any order, within the gate, and gathers them once
 * their offsets are known. */
#ifndef HK_ROWS_PILE_CUH
#define HK_ROWS_PILE_CUH

#include "rows/copy.cuh"

struct hk_pile {
    uint64_t *used;
    const uint8_t **sources;
    uint8_t *bytes; /* as many as the batch's rows have room for */
};

/* These go round a read's launch, and do nothing unless the batch has bytes rows. The end always follows the beginning.
 * It passes a failure on, or else is hk_strings_gather_on_gpu. */
hk_status hk_pile_begin(hk_queue queue, const hk_batch *batch, hk_pile *pile);
hk_status hk_pile_end(hk_queue queue, hk_batch *batch, const hk_pile *pile, hk_status status);

/* By a whole block: each of its first `count` threads gives the row of its item i. */
HK_DEVICE void hk_pile_rows(const hk_pile *pile, const hk_batch *batch, hk_moves *moves, unsigned count, size_t i,
                            hk_span row) {
    uint64_t start = hk_block_claim(pile->used, row.length);
    if (threadIdx.x < count) batch->rows.offsets[i + 1] = (int64_t)row.length, pile->sources[i] = pile->bytes + start;
    bool fits = row.length && start + row.length <= batch->rows.size;
    hk_move_strings(moves, count, fits ? pile->bytes + start : NULL, row.data, (uint32_t)row.length);
}

#endif
