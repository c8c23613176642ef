#include "rows/cuda.h"

#include "rows/pile.cuh"

static __global__ void check_kernel(hk_shape shape, hk_batch batch, bool with_rows, uint64_t serial, uint64_t *rejected,
                                    uint32_t *fault) {
    size_t step = (size_t)gridDim.x * HK_BLOCK;
    for (size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x; i < batch.n; i += step) {
        hk_fault found = hk_batch_fault(&shape, &batch, true, with_rows, i);
        if (!found) continue;
        if (atomicExch((unsigned long long *)rejected, serial) != serial) *fault = found;
        return;
    }
}

hk_status hk_batch_check_load(void) { return hk_cuda_load(check_kernel); }

hk_status hk_batch_check_on_gpu(hk_queue queue, const hk_shape *shape, const hk_batch *batch, bool with_rows,
                                uint64_t serial, uint64_t *rejected, uint32_t *fault) {
    unsigned blocks = (unsigned)hk_min(hk_ceil_div(batch->n, HK_BLOCK), 1 << 14);
    check_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*shape, *batch, with_rows, serial, rejected, fault);
    return hk_cuda_launched();
}

static __global__ void __launch_bounds__(HK_BLOCK)
    gather_kernel(const uint8_t *const *sources, size_t n, unsigned tile, hk_bytes column) {
    __shared__ hk_moves moves;
    size_t first = (size_t)blockIdx.x * tile, i = first + threadIdx.x;
    unsigned count = (unsigned)hk_min(tile, n - first);
    bool mine = threadIdx.x < count;
    int64_t start = mine ? column.offsets[i] : 0, end = mine ? column.offsets[i + 1] : 0;
    hk_move_strings(&moves, count, mine ? (uint8_t *)column.data + start : NULL, mine ? sources[i] : NULL,
                    (uint32_t)(end - start));
}

hk_status hk_strings_gather_on_gpu(hk_queue queue, const uint8_t *const *sources, size_t n, hk_bytes *column) {
    size_t capacity = column->size;
    HK_TRY(hk_column_sum_lengths(queue, column, n));
    if (column->size > capacity) return HK_ESPACE;
    if (column->size == 0) return HK_OK;
    unsigned tile = hk_keys_a_block(queue, n, column->size / n, HK_BLOCK);
    gather_kernel<<<(unsigned)hk_ceil_div(n, tile), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(sources, n, tile, *column);
    return hk_cuda_launched();
}

hk_status hk_pile_begin(hk_queue queue, const hk_batch *batch, hk_pile *pile) {
    *pile = {};
    if (!batch->rows.offsets) return HK_OK;
    size_t lead = (1 + batch->n) * sizeof(uint64_t);
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, hk_size_add(lead, batch->rows.size), &pile->used));
    pile->sources = (const uint8_t **)(pile->used + 1);
    pile->bytes = (uint8_t *)pile->used + lead;
    return hk_runtime_cuda.fill(queue, pile->used, 0, sizeof *pile->used);
}

hk_status hk_pile_end(hk_queue queue, hk_batch *batch, const hk_pile *pile, hk_status status) {
    if (!pile->used) return status;
    if (status == HK_OK) status = hk_strings_gather_on_gpu(queue, pile->sources, batch->n, &batch->rows);
    hk_runtime_cuda.free_scratch(queue, pile->used);
    return status;
}
