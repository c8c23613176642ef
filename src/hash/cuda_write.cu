/* Writes by a launch. */
#include "hash/admission.h"
#include "hash/backends.h"
#include "hash/tile.cuh"
#include "rows/cuda.h"

/* The part of a batch that one launch takes. */
struct launch_plan {
    unsigned tile;
    size_t first_tile;
    uint32_t first_stamp;   /* 0 for none */
    uint64_t checked_write; /* 0, or the serial under which a check may have rejected the batch */
    hk_hash_report *report; /* NULL unless this launch ends the write */
    hk_hash_demand demand;
};

HK_DEVICE hk_tile_range range_of(size_t number, unsigned tile, size_t n) {
    return {number * tile, (unsigned)hk_min(tile, n - number * tile)};
}

/* The last tiles start first, so that a put's earlier duplicates find themselves superseded and only read. */
template <hk_storage STORAGE, bool PUT>
static __global__ void __launch_bounds__(HK_BLOCK, STORAGE == HK_INLINE && PUT ? 5
                                                   : STORAGE == HK_HEAP        ? 3
                                                                               : 4)
    write_kernel(const __grid_constant__ hk_write_job job, const __grid_constant__ launch_plan plan) {
    __shared__ hk_tile tile;
    unsigned number = gridDim.x - 1 - blockIdx.x;
    hk_tile_range range = range_of(plan.first_tile + number, plan.tile, job.batch.n);
    hk_write_op op = PUT ? HK_PUT : job.op == HK_ADD ? HK_ADD : HK_DELETE;
    if (!plan.checked_write || job.state->rejected != plan.checked_write)
        hk_tile_write<STORAGE>(&tile, &job, op, range, PUT && plan.first_stamp ? plan.first_stamp + number : 0, false);
    else if (job.batch.mask)
        for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK) job.batch.mask[range.first + i] = 0;

    __syncthreads();
    if (threadIdx.x != 0 || !plan.report) return;
    __threadfence();
    if (hk_atomic_fetch_add_acquire(&job.state->blocks_done, 1) != gridDim.x - 1) return;
    job.state->blocks_done = 0;
    hk_hash_publish(plan.report, plan.demand, &job.state->counts);
}

typedef void write_kernel_type(hk_write_job, launch_plan);
static write_kernel_type *const write_kernels[][2] = {
    {write_kernel<HK_INLINE, false>, write_kernel<HK_INLINE, true>},
    {write_kernel<HK_RECORDS, false>, write_kernel<HK_RECORDS, true>},
    {write_kernel<HK_HEAP, false>, write_kernel<HK_HEAP, true>},
};

/* Short rows have a row of sums for each item, zeroed beforehand, so their losers concede at once. Others get one from
 * `rows_of_sums` when they need it. */
HK_HD bool concedes_at_once(const hk_write_job *job) { return job->op == HK_ADD && job->table.shape.numbers <= 4; }

static __global__ void __launch_bounds__(HK_BLOCK)
    elect_kernel(const __grid_constant__ hk_write_job job, hk_election election, unsigned long long *rows_of_sums,
                 launch_plan plan) {
    __shared__ hk_tile tile;
    hk_tile_range range = range_of(plan.first_tile + blockIdx.x, plan.tile, job.batch.n);
    hk_tile_choose(&tile, &job.table, &job.batch, range, false);
    if (concedes_at_once(&job)) hk_tile_list_duplicates(&tile, range);
    for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK) {
        size_t item = range.first + i;
        if (job.op == HK_DELETE) job.batch.mask[item] = 0;
        if (tile.chosen[i] != i) continue;
        hk_key key = hk_tile_key(&tile, &job.table, &job.batch, range, i);
        size_t winner = hk_elect(&election, &job.table, &job.batch, key, item);
        if (winner == item) continue;
        job.links[item] = HK_FOLLOWER | winner;
        uint64_t *link = &job.links[winner];
        if (job.op == HK_DELETE) {
            atomicMax((unsigned long long *)link, job.batch.n - item);
        } else if (concedes_at_once(&job)) {
            uint64_t own_link = winner - plan.first_tile * plan.tile + 1;
            hk_atomic_store(link, own_link);
            for (unsigned c = 0; c < job.table.shape.numbers; c++)
                hk_atomic_add_wide(job.table.shape.dtype, hk_sums_of(&job, own_link) + c,
                                   hk_tile_sum(&tile, &job, range, i, c, 0));
        } else if (!hk_atomic_load(link) && !hk_atomic_cas(link, 0, 1)) {
            uint64_t own_link = atomicAdd(rows_of_sums, 1) + 1;
            hk_atomic_store(link, own_link);
            for (unsigned c = 0; c < job.table.shape.numbers; c++) hk_sums_of(&job, own_link)[c] = 0;
        }
    }
}

/* The losers of an add's election hand their rows to the winners. */
static __global__ void __launch_bounds__(HK_BLOCK)
    concede_kernel(const __grid_constant__ hk_write_job job, launch_plan plan) {
    __shared__ hk_tile tile;
    hk_tile_range range = range_of(plan.first_tile + blockIdx.x, plan.tile, job.batch.n);
    const uint64_t *links = job.links + range.first;
    bool lost = false;
    for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK) lost |= links[i] >= HK_FOLLOWER;
    if (!__syncthreads_or(lost)) return;
    hk_tile_choose(&tile, &job.table, &job.batch, range, false);
    hk_tile_list_duplicates(&tile, range);
    for (unsigned round = 0; round < range.count; round += HK_BLOCK) {
        uint64_t link = round + threadIdx.x < range.count ? links[round + threadIdx.x] : 0;
        uint64_t *sums = link & HK_FOLLOWER ? hk_sums_of(&job, job.links[link - HK_FOLLOWER]) : NULL;
        hk_tile_add(&tile, &job, range, round, NULL, false, sums);
        __syncthreads();
    }
}

/* The tally's top bit says that the election's set is full. From then on every absent key counts. */
#define SET_IS_FULL (1ull << 63)

static __global__ void __launch_bounds__(HK_BLOCK)
    count_absent_kernel(const __grid_constant__ hk_write_job job, hk_election election) {
    size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    bool mine = i < job.batch.n;
    uint64_t tally = threadIdx.x == 0 ? hk_atomic_load(&job.state->tally) : 0;
    hk_key key = mine ? hk_key_at(&job.table, &job.batch, i) : hk_key{};
    bool absent = hk_hash_seek(&job.table, mine, key, HK_TO_READ).outcome != HK_STORED && mine;
    bool elects = !__syncthreads_or(tally >= SET_IS_FULL) && absent;
    size_t winner = elects ? hk_elect(&election, &job.table, &job.batch, key, i) : i;
    bool full = __syncthreads_or(winner == HK_NO_WINNER);
    unsigned count = __syncthreads_count(absent && (winner == i || winner == HK_NO_WINNER));
    if (threadIdx.x == 0 && count) hk_atomic_add(&job.state->tally, count);
    if (threadIdx.x == 0 && full) hk_atomic_or(&job.state->tally, SET_IS_FULL);
}

hk_status hk_hash_cuda_load_writes(void) {
    for (size_t i = 0; i < 2 * HK_COUNT(write_kernels); i++) HK_TRY(hk_cuda_load(write_kernels[i / 2][i % 2]));
    HK_TRY(hk_cuda_load(elect_kernel));
    HK_TRY(hk_cuda_load(concede_kernel));
    return hk_batch_check_load();
}

hk_status hk_hash_cuda_count_absent(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                                    const hk_election *election, size_t *absent) {
    hk_write_job job = {index->table, *batch, HK_PUT, index->state};
    HK_TRY(hk_runtime_cuda.fill(queue, &index->state->tally, 0, sizeof(uint64_t)));
    count_absent_kernel<<<(unsigned)hk_ceil_div(batch->n, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(job,
                                                                                                           *election);
    HK_TRY(hk_cuda_launched());
    HK_TRY(hk_runtime_cuda.copy(queue, absent, &index->state->tally, sizeof *absent));
    HK_TRY(hk_runtime_cuda.stream_wait(queue.stream));
    *absent &= ~SET_IS_FULL;
    return HK_OK;
}

static hk_status launch(hk_queue queue, const hk_write_job *job, const launch_plan *plan, size_t tiles) {
    write_kernel_type *kernel = write_kernels[job->table.shape.storage][job->op == HK_PUT || job->op == HK_INSERT];
    kernel<<<(unsigned)tiles, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, *plan);
    return hk_cuda_launched();
}

/* Stamps rise through all of a table's puts, and are cleared when they run out. */
static hk_status put_with_stamps(hk_hash_index *index, hk_queue queue, const hk_write_job *job, launch_plan plan) {
    size_t stamps = hk_stamp_mask(&index->table.layout) - 1;
    while (plan.tile < HK_TILE && job->batch.n > stamps * plan.tile) plan.tile *= 2;
    for (size_t left = hk_ceil_div(job->batch.n, plan.tile); left;) {
        size_t tiles = hk_min(left, stamps);
        if (index->last_stamp + tiles > stamps) HK_TRY(hk_hash_cuda_sweep(index, queue, HK_CLEAR_STAMPS + 1));
        plan.first_stamp = index->last_stamp + 1;
        plan.report = tiles == left ? index->report : NULL;
        index->last_stamp += (uint32_t)tiles;
        HK_TRY(launch(queue, job, &plan, tiles));
        plan.first_tile += tiles;
        left -= tiles;
    }
    return HK_OK;
}

static hk_status elect(hk_queue queue, const hk_write_job *job, hk_election election, uint64_t *rows_of_sums,
                       const launch_plan *plan, unsigned tiles) {
    elect_kernel<<<tiles, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, election, (unsigned long long *)rows_of_sums,
                                                                *plan);
    if (job->op == HK_ADD && !concedes_at_once(job))
        concede_kernel<<<tiles, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, *plan);
    return hk_cuda_launched();
}

/* Unless it must round once, a batch goes in slices, which bounds the scratch memory. */
static hk_status write_after_elections(hk_queue queue, hk_write_job *job, launch_plan plan,
                                       const hk_admission *admission) {
    enum { SLICE_KEYS = 1 << 22 };
    size_t n = job->batch.n,
           step = job->op == HK_ADD && hk_add_rounds(job->table.shape.dtype) ? n : hk_min(n, SLICE_KEYS);
    hk_election election = hk_full_election(step);
    size_t sums_at = 1 + election.cells + step, sum_rows = job->op != HK_ADD       ? 0
                                                           : concedes_at_once(job) ? step
                                                                                   : step / 2;
    size_t words = hk_size_add(sums_at, hk_size_mul(sum_rows, job->table.shape.numbers));
    size_t zeroed_words = concedes_at_once(job) ? words : sums_at;
    uint64_t *scratch;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, hk_size_mul(words, 8), &scratch));
    election.set = scratch + 1;
    job->sums = scratch + sums_at;
    hk_hash_report *report = plan.report;
    hk_status status = hk_admission_evict(admission, queue);
    for (size_t first = 0; first < n && status == HK_OK; first += step) {
        size_t tiles = hk_ceil_div(hk_min(step, n - first), plan.tile);
        job->links = election.set + election.cells - first; /* indexed by an item's number in the whole batch */
        plan.first_tile = first / plan.tile;
        plan.report = first + step >= n ? report : NULL;
        status = hk_runtime_cuda.fill(queue, scratch, 0, zeroed_words * 8);
        if (status == HK_OK) status = elect(queue, job, election, scratch, &plan, (unsigned)tiles);
        if (status == HK_OK) status = launch(queue, job, &plan, tiles);
    }
    hk_runtime_cuda.free_scratch(queue, scratch);
    return status;
}

hk_status hk_hash_cuda_write(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked,
                             const hk_admission *admission) {
    const hk_shape *shape = &index->table.shape;
    hk_write_job job = {index->table, *batch, op, index->state, &index->report->write_fault};
    size_t row_bytes = op == HK_DELETE ? 0 : shape->row_bytes + batch->rows.size / batch->n;
    launch_plan plan = {hk_keys_a_block(queue, batch->n, row_bytes, HK_TILE), 0, 0, 0, index->report, index->demand};
    if (!checked && hk_batch_needs_check(shape, true, op != HK_DELETE)) {
        plan.checked_write = index->writes;
        HK_TRY(hk_batch_check_on_gpu(queue, shape, batch, op != HK_DELETE, plan.checked_write, &index->state->rejected,
                                     job.fault));
    }
    bool elects = op == HK_ADD ? !hk_add_is_atomic(shape) : op == HK_DELETE && batch->mask;
    if (elects && batch->n <= HK_TILE && shape->storage == HK_INLINE) plan.tile = HK_TILE; /* which needs none */
    size_t tiles = hk_ceil_div(batch->n, plan.tile);
    if (tiles > 1 && elects) return write_after_elections(queue, &job, plan, admission);
    HK_TRY(hk_admission_evict(admission, queue));
    return tiles > 1 && op == HK_PUT ? put_with_stamps(index, queue, &job, plan) : launch(queue, &job, &plan, tiles);
}
