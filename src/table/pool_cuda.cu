/* Pooled lookups on a GPU. A block takes whole bags, and goes through their keys HK_BLOCK at a time.
 * Each thread looks one key up. Then each team of threads, 16 bytes of a row to a thread, walks an equal run of those
 * keys, so the work is even whatever the bags' lengths. A bag that crosses runs is finished, in order, by the team in
 * whose run it ends. If bags may be long, an earlier launch combines the stretches inside them.
 * Like a get, the kernel is given only what never changes, so that a graph survives growth. */
#include "hash/reader.cuh"
#include "rows/copy.cuh"
#include "table/pool.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

enum { UNIT_BYTES = 16, IN_FLIGHT = 4, MOST_KEYS_A_BLOCK = 1024, KEYS_WORTH_A_LAUNCH = 1 << 19 };

struct pool_plan {
    unsigned bags_a_block; /* 0 in the launch that gives each block a stretch */
    size_t stretch;
    void *stretches;                /* NULL, or a partial for each unit of each */
    bool aligned_rows, aligned_out; /* so that whole units can be moved */
};

template <typename T> using sum_of = std::conditional_t<sizeof(T) == sizeof(double), double, float>;

template <typename T> struct alignas(UNIT_BYTES) unit {
    enum { NUMBERS = UNIT_BYTES / sizeof(T) };
    T numbers[NUMBERS];
};

/* One thread's columns of a part of a bag. */
template <typename T> struct partial {
    sum_of<T> sums[unit<T>::NUMBERS];
    uint64_t found;
};

/* In shared memory. */
template <typename T> struct chunk {
    size_t starts[HK_BLOCK + 1]; /* of the block's bags */
    const uint8_t *rows[HK_BLOCK];
    sum_of<T> weights[HK_BLOCK];
    int16_t ends[HK_BLOCK];     /* the bag that a key is the last of, or -1 */
    partial<T> tails[HK_BLOCK]; /* what each run has after its last whole bag */
    /* What a run has of a bag that began in an earlier one; for the first run, what earlier chunks had of that bag. */
    partial<T> heads[HK_BLOCK];
    size_t first, stop; /* the run of keys that the block is at */
    unsigned last_bag;
    uint32_t now;
};

/* Where a thread works. */
struct place {
    size_t first_bag;
    unsigned bags, team_bits;
    unsigned column; /* its first number in a row */
};

template <typename T> HK_DEVICE partial<T> nothing(hk_op op) {
    partial<T> part;
    for (auto &sum : part.sums) sum = op == HK_OP_MAX ? -INFINITY : 0;
    part.found = 0;
    return part;
}

template <typename T> HK_DEVICE void add_row(hk_op op, partial<T> *part, const unit<T> &row, sum_of<T> weight) {
#pragma unroll
    for (int c = 0; c < unit<T>::NUMBERS; c++) {
        sum_of<T> x = (sum_of<T>)row.numbers[c] * weight;
        part->sums[c] = op == HK_OP_MAX ? HK_POOL_MAX(part->sums[c], x) : part->sums[c] + x;
    }
    part->found++;
}

template <typename T> HK_DEVICE void add_partial(hk_op op, partial<T> *part, const partial<T> &more) {
#pragma unroll
    for (int c = 0; c < unit<T>::NUMBERS; c++)
        part->sums[c] = op == HK_OP_MAX ? HK_POOL_MAX(part->sums[c], more.sums[c]) : part->sums[c] + more.sums[c];
    part->found += more.found;
}

template <typename T>
HK_DEVICE unit<T> load_unit(const hk_pool_job *job, const pool_plan *plan, const uint8_t *row, unsigned column) {
    const T *from = (const T *)row + column;
    uint4 bits = {};
    if (plan->aligned_rows) {
        if (row) bits = *(const uint4 *)from;
    } else {
#pragma unroll
        for (int c = 0; c < unit<T>::NUMBERS; c++)
            if (row && column + c < job->shape.numbers) ((T *)&bits)[c] = from[c];
    }
    unit<T> loaded;
    memcpy(loaded.numbers, &bits, sizeof bits);
    return loaded;
}

template <typename T>
HK_DEVICE void store_bag(const hk_pool_job *job, const pool_plan *plan, place at, unsigned bag, partial<T> part) {
    if (job->op == HK_OP_MEAN && part.found > 1)
        for (auto &sum : part.sums) sum /= (sum_of<T>)part.found;
    unit<T> row;
#pragma unroll
    for (int c = 0; c < unit<T>::NUMBERS; c++) row.numbers[c] = (T)(part.found ? part.sums[c] : 0);
    T *to = (T *)job->pooled + (at.first_bag + bag) * job->shape.numbers + at.column;
    if (plan->aligned_out) return __stcs((uint4 *)to, *(const uint4 *)&row);
#pragma unroll
    for (int c = 0; c < unit<T>::NUMBERS; c++)
        if (at.column + c < job->shape.numbers) to[c] = row.numbers[c];
}

/* The bag of key i: the last that starts at or before it. */
template <typename T> HK_DEVICE unsigned bag_of(const chunk<T> *own, unsigned bags, size_t i) {
    unsigned bag = 0;
    for (unsigned step = bags > 1 ? 1u << (31 - __clz(bags - 1)) : 0; step; step /= 2)
        if (bag + step < bags && own->starts[bag + step] <= i) bag += step;
    return bag;
}

/* Fills in a chunk's rows, weights and ends. If `enters`, it enters the gate, and returns the pass. */
template <typename T>
HK_DEVICE uint64_t look_up(const hk_pool_job *job, chunk<T> *own, place at, size_t first, unsigned count, bool enters,
                           bool notes_uses) {
    size_t i = first + threadIdx.x;
    bool mine = threadIdx.x < count;
    hk_block_key key = hk_block_key_fetch(&job->shape, &job->batch, mine && job->state, i, job->fault);
    sum_of<T> weight = mine && job->weights ? __ldcs((const sum_of<T> *)job->weights + i) : 1;
    if (notes_uses) hk_block_tick(job->state, &job->shape, count, &own->now);
    uint64_t pass = enters ? hk_block_enter(&job->state->gate, HK_READER) : 0;
    const uint8_t *row = NULL;
    if (job->state) {
        hk_hash table = {job->shape, job->seed};
        key.wanted &= !job->has_padding || key.word != job->padding;
        hk_spot spot = hk_block_seek(job->state, &table, &key);
        if (spot.outcome == HK_STORED) row = hk_spot_row(&table, &spot).data;
        if (notes_uses) {
            unsigned wanted = __syncthreads_count(key.wanted);
            hk_block_note_uses(job->state, &job->shape, &spot, own->now, wanted);
        }
    } else if (mine) {
        row = hk_fetched_row(job, i);
    }
    if (mine && job->batch.mask) job->batch.mask[i] = row != NULL;
    unsigned bag = bag_of(own, at.bags, i);
    own->rows[threadIdx.x] = row;
    own->weights[threadIdx.x] = weight;
    own->ends[threadIdx.x] = own->starts[bag + 1] == i + 1 ? (int)bag : -1;
    if (threadIdx.x == count - 1) own->last_bag = bag;
    __syncthreads();
    return pass;
}

/* What the runs before run `end` have of a bag that goes on past them. */
template <typename T>
HK_DEVICE partial<T> join_tails(hk_op op, const chunk<T> *own, place at, unsigned bag, size_t first, unsigned run,
                                unsigned end) {
    unsigned member = threadIdx.x & ((1u << at.team_bits) - 1);
    partial<T> part = nothing<T>(op);
    for (unsigned team = own->starts[bag] > first ? (unsigned)(own->starts[bag] - first) / run : 0; team < end; team++)
        add_partial(op, &part, own->tails[team << at.team_bits | member]);
    return part;
}

/* The rows have been read when it returns. */
template <typename T>
HK_DEVICE void combine(const hk_pool_job *job, const pool_plan *plan, chunk<T> *own, place at, size_t first,
                       unsigned count) {
    unsigned team = threadIdx.x >> at.team_bits, teams = HK_BLOCK >> at.team_bits, run = (count + teams - 1) / teams;
    unsigned start = team * run, end = at.column < job->shape.numbers ? min(start + run, count) : 0;
    bool joins = team > 0 && start < end && own->ends[start - 1] < 0;
    int head_bag = -1;
    partial<T> part = team == 0 ? own->heads[threadIdx.x] : nothing<T>(job->op);
    for (unsigned k = start; k < end; k += IN_FLIGHT) {
        unit<T> rows[IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++)
            rows[j] = load_unit<T>(job, plan, k + j < end ? own->rows[k + j] : NULL, at.column);
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++) {
            if (k + j >= end) break;
            if (own->rows[k + j]) add_row(job->op, &part, rows[j], own->weights[k + j]);
            int bag = own->ends[k + j];
            if (bag < 0) continue;
            if (joins)
                own->heads[threadIdx.x] = part, head_bag = bag, joins = false;
            else
                store_bag(job, plan, at, bag, part);
            part = nothing<T>(job->op);
        }
    }
    own->tails[threadIdx.x] = part;
    __syncthreads();
    if (head_bag >= 0) {
        partial<T> whole = join_tails(job->op, own, at, head_bag, first, run, team);
        add_partial(job->op, &whole, own->heads[threadIdx.x]);
        store_bag(job, plan, at, head_bag, whole);
    }
    if (team == 0)
        own->heads[threadIdx.x] = own->ends[count - 1] < 0
                                      ? join_tails(job->op, own, at, own->last_bag, first, run, (count - 1) / run + 1)
                                      : nothing<T>(job->op);
    __syncthreads();
}

/* Where the bag of key i ends. The block narrows the bags down together. */
HK_DEVICE size_t end_of_bag_at(const hk_pool_job *job, size_t i) {
    size_t bag = 0;
    for (size_t left = job->bags; left > 1;) {
        left = (left + HK_BLOCK - 1) / HK_BLOCK;
        size_t mine = bag + threadIdx.x * left;
        bag += left * __syncthreads_count(threadIdx.x > 0 && mine < job->bags && hk_bag_start(job, mine) <= i);
    }
    return hk_min(hk_bag_start(job, bag + 1), job->batch.n);
}

template <typename T>
HK_DEVICE partial<T> *stretch_result(const hk_pool_job *job, const pool_plan *plan, place at, size_t stretch) {
    size_t units = (job->shape.row_bytes + UNIT_BYTES - 1) / UNIT_BYTES;
    return (partial<T> *)plan->stretches + stretch * units + at.column / unit<T>::NUMBERS;
}

/* Adds the results of `count` stretches from key `first` on to the bag that the block has got to. */
template <typename T>
HK_DEVICE void take_stretches(const hk_pool_job *job, const pool_plan *plan, chunk<T> *own, place at, size_t first,
                              unsigned count) {
    unsigned team = threadIdx.x >> at.team_bits, teams = HK_BLOCK >> at.team_bits;
    partial<T> part = nothing<T>(job->op);
    for (unsigned k = team; k < count && at.column < job->shape.numbers; k += teams)
        add_partial(job->op, &part, *stretch_result<T>(job, plan, at, first / plan->stretch + k));
    own->tails[threadIdx.x] = part;
    __syncthreads();
    for (unsigned k = 0; team == 0 && k < teams; k++)
        add_partial(job->op, &own->heads[threadIdx.x], own->tails[k << at.team_bits | threadIdx.x]);
    __syncthreads();
}

/* From key `first` of the block's, takes any stretches that start there, and finds the next run of keys to look up. */
template <typename T>
static __device__ __noinline__ void find_run(const hk_pool_job *job, const pool_plan *plan, chunk<T> *own, place at,
                                             size_t first) {
    size_t end = own->starts[at.bags], edge = hk_round_up(first, plan->stretch);
    for (; edge < end; edge += plan->stretch) {
        size_t inner = hk_inner_stretches(edge, own->starts[bag_of(own, at.bags, edge) + 1], plan->stretch);
        if (inner && edge > first) break;
        if (!inner) continue;
        take_stretches(job, plan, own, at, first, (unsigned)inner);
        edge = first += inner * plan->stretch;
    }
    __syncthreads();
    if (threadIdx.x == 0) own->first = first, own->stop = hk_min(edge, end);
    __syncthreads();
}

template <typename T>
static __global__ void __launch_bounds__(HK_BLOCK, 4)
    pool_kernel(const __grid_constant__ hk_pool_job job, const __grid_constant__ pool_plan plan) {
    __shared__ chunk<T> own;
    place at = {(size_t)blockIdx.x * plan.bags_a_block};
    at.bags = plan.bags_a_block ? (unsigned)hk_min(plan.bags_a_block, job.bags - at.first_bag) : 1;
    at.team_bits = hk_team_bits((job.shape.row_bytes + UNIT_BYTES - 1) / UNIT_BYTES);
    bool valid = true, empty = false;
    if (!plan.bags_a_block) {
        size_t first = blockIdx.x * plan.stretch, end = end_of_bag_at(&job, first);
        if (!hk_inner_stretches(first, end, plan.stretch)) return;
        if (threadIdx.x == 0) own.first = own.starts[0] = first, own.starts[1] = end, own.stop = first + plan.stretch;
    } else if (threadIdx.x < at.bags) {
        size_t bag = at.first_bag + threadIdx.x, start = hk_bag_start(&job, bag), end = hk_bag_start(&job, bag + 1);
        own.starts[threadIdx.x + 1] = end;
        if (threadIdx.x == 0) own.first = own.starts[0] = start;
        if (threadIdx.x == at.bags - 1) own.stop = end;
        valid = hk_bag_is_valid(&job, bag, start, end);
        empty = start == end;
    }
    if (!__syncthreads_and(valid)) {
        *job.fault = HK_FAULT_OFFSETS;
        return;
    }
    bool any_empty = __syncthreads_or(empty);

    /* Rows too wide for a block take several sweeps, within one stay in the gate so that each shows the same rows. */
    unsigned width = unit<T>::NUMBERS << at.team_bits;
    bool gate_a_chunk = job.state && width >= job.shape.numbers, gate_a_block = job.state && !gate_a_chunk;
    uint64_t block_pass = gate_a_block ? hk_block_enter(&job.state->gate, HK_READER) : 0;
    for (unsigned left = 0; left < job.shape.numbers; left += width) {
        at.column = left + (threadIdx.x & ((1u << at.team_bits) - 1)) * unit<T>::NUMBERS;
        own.heads[threadIdx.x] = nothing<T>(job.op);
        if (any_empty && at.column < job.shape.numbers)
            for (unsigned bag = threadIdx.x >> at.team_bits; bag < at.bags; bag += HK_BLOCK >> at.team_bits)
                if (own.starts[bag] == own.starts[bag + 1]) store_bag(&job, &plan, at, bag, nothing<T>(job.op));
        bool skips = plan.bags_a_block && plan.stretches && own.starts[at.bags] - own.starts[0] > plan.stretch;
        if (skips) find_run(&job, &plan, &own, at, own.starts[0]);
        for (;; find_run(&job, &plan, &own, at, own.stop)) {
            for (size_t first = own.first; first < own.stop; first += HK_BLOCK) {
                unsigned count = (unsigned)hk_min(HK_BLOCK, own.stop - first);
                uint64_t pass = look_up(&job, &own, at, first, count, gate_a_chunk, job.shape.evict && left == 0);
                combine(&job, &plan, &own, at, first, count);
                if (gate_a_chunk && threadIdx.x == 0) hk_gate_leave(&job.state->gate, HK_READER, pass);
            }
            if (!plan.bags_a_block || own.stop == own.starts[at.bags]) break;
        }
        if (!plan.bags_a_block && threadIdx.x >> at.team_bits == 0 && at.column < job.shape.numbers)
            *stretch_result<T>(&job, &plan, at, blockIdx.x) = own.heads[threadIdx.x];
    }
    if (gate_a_block) hk_block_leave(&job.state->gate, HK_READER, block_pass);
}

typedef void pool_kernel_type(hk_pool_job, pool_plan);

static pool_kernel_type *kernel_for(hk_dtype dtype) {
    return dtype == HK_FLOAT16    ? pool_kernel<__half>
           : dtype == HK_BFLOAT16 ? pool_kernel<__nv_bfloat16>
           : dtype == HK_FLOAT32  ? pool_kernel<float>
                                  : pool_kernel<double>;
}

/* Few enough stretches to start at once, so that finding no long bag costs one short launch. */
static hk_status combine_stretches(hk_queue queue, const hk_pool_job *job, pool_plan *plan) {
    enum { MOST_STRETCHES = 512 };
    size_t n = job->batch.n, units = hk_ceil_div(job->shape.row_bytes, UNIT_BYTES);
    plan->stretch = hk_round_up(hk_ceil_div(n, MOST_STRETCHES), HK_BLOCK);
    bool has_long = n / job->bags > 2 * hk_max(plan->stretch, MOST_KEYS_A_BLOCK);
    if (!has_long && (!job->offsets || n < KEYS_WORTH_A_LAUNCH)) return HK_OK;
    size_t stretches = n / plan->stretch;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, stretches * units * sizeof(partial<__half>), &plan->stretches));
    kernel_for(job->shape.dtype)<<<(unsigned)stretches, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, *plan);
    return hk_cuda_launched();
}

static hk_status run(hk_queue queue, const hk_pool_job *job) {
    const hk_shape *shape = &job->shape;
    pool_plan plan = {};
    plan.aligned_rows = job->state ? shape->storage == HK_RECORDS : shape->row_bytes % UNIT_BYTES == 0;
    plan.aligned_out = ((uintptr_t)job->pooled | shape->row_bytes) % UNIT_BYTES == 0;
    hk_status status = combine_stretches(queue, job, &plan);
    size_t keys = hk_keys_a_block(queue, hk_max(job->batch.n, job->bags), shape->row_bytes, MOST_KEYS_A_BLOCK);
    size_t bags = keys * job->bags / hk_max(job->batch.n, job->bags);
    /* Rounding down spares a block one more chunk; where that has room, rounding up spares the GPU one more wave. */
    if (keys < HK_BLOCK) bags = hk_ceil_div(keys * job->bags, hk_max(job->batch.n, job->bags));
    plan.bags_a_block = (unsigned)hk_min(hk_max(bags, hk_ceil_div(job->bags, INT32_MAX)), HK_BLOCK);
    unsigned blocks = (unsigned)hk_ceil_div(job->bags, plan.bags_a_block);
    if (status == HK_OK) kernel_for(shape->dtype)<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, plan);
    if (status == HK_OK) status = hk_cuda_launched();
    hk_runtime_cuda.free_scratch(queue, plan.stretches);
    return status;
}

static hk_status load(hk_dtype dtype) { return hk_cuda_load(kernel_for(dtype)); }

const hk_pool_backend hk_pool_cuda = {run, load};
