/* A stable sort of a write's keys on the GPU, in two passes where a radix sort takes eight.
 *
 * A small batch is sorted by counting, for each key, those that go before it. Of a larger one a random sample is sorted
 * first, which cuts the keys into buckets. One kernel orders each tile of the batch by bucket. In the next a block
 * collects a bucket from all tiles, spreads it over bins in shared memory, and counts within each bin.
 * A large batch that is in order already, as a time series often is, is only copied. One whose buckets would not fit
 * in shared memory goes to the radix sort. */
#include "base/mix.h"
#include "device/chain.cuh"
#include "device/relay.cuh"
#include "tree/backends.h"

enum {
    MOST_COUNTED = 4096,
    FEWEST_COPIED = 1 << 18, /* more than any sample */
    THREADS = 1024,
    MOST_TILES = THREADS,
    MOST_BUCKETS = 4096,
    SAMPLES_A_BUCKET = 16,
    BIN_BITS = 8, /* between two samples */
    BINS = SAMPLES_A_BUCKET << BIN_BITS,
};

/* With its place in the batch, no key ties with another: so buckets are even whatever the keys. */
template <unsigned WORDS> struct placed_key {
    uint64_t words[WORDS];
    uint32_t item;
};

template <unsigned WORDS> HK_DEVICE placed_key<WORDS> placed(uint64_t high, uint64_t low, uint32_t item) {
    placed_key<WORDS> key = {{}, item};
    key.words[WORDS - 1] = low;
    key.words[0] = high;
    return key;
}

template <unsigned WORDS> HK_DEVICE bool goes_before(placed_key<WORDS> a, placed_key<WORDS> b) {
    bool before = a.item < b.item;
#pragma unroll
    for (int word = WORDS - 1; word >= 0; word--)
        before = (a.words[word] < b.words[word]) | ((a.words[word] == b.words[word]) & before);
    return before;
}

/* hk_sorted also serves for unsorted keys in shared memory. */
template <unsigned WORDS> HK_DEVICE placed_key<WORDS> key_in(const hk_sorted *keys, uint32_t at) {
    return placed<WORDS>(keys->highs[at], WORDS == 2 ? keys->lows[at] : 0, keys->items[at]);
}

template <unsigned WORDS> HK_DEVICE void set_key(const hk_sorted *keys, uint32_t at, placed_key<WORDS> key) {
    keys->highs[at] = key.words[0];
    if (WORDS == 2) keys->lows[at] = key.words[WORDS - 1];
    keys->items[at] = key.item;
}

/* Most comparisons need only the first word. */
template <unsigned WORDS> HK_DEVICE bool is_before(const hk_sorted *keys, uint32_t at, placed_key<WORDS> key) {
    uint64_t high = keys->highs[at];
    return high == key.words[0] ? goes_before(key_in<WORDS>(keys, at), key) : high < key.words[0];
}

static constexpr __host__ __device__ size_t key_bytes(unsigned words) {
    return words * sizeof(uint64_t) + sizeof(uint32_t);
}

static __host__ __device__ hk_sorted keys_at(void *memory, unsigned words, size_t count) {
    uint64_t *highs = (uint64_t *)memory;
    return {highs, highs + count, (uint32_t *)(highs + words * count)};
}

struct sort_job {
    hk_key_type type;
    const void *keys;
    uint32_t batch_keys, n; /* For a sample n is a power of two, and key i is drawn from the i-th of n equal parts. */
    uint64_t seed;
    hk_sorted sorted;
    uint64_t *disordered; /* or NULL, if that has not been looked into */
};

/* A kernel's first step. */
HK_DEVICE bool is_needed(const sort_job *job) {
    hk_take_baton();
    return !job->disordered || *job->disordered;
}

HK_DEVICE uint32_t item_of(const sort_job *job, uint32_t i) {
    if (job->n == job->batch_keys) return i;
    unsigned bits = __ffs(job->n) - 1;
    uint32_t first = (uint64_t)i * job->batch_keys >> bits, end = (uint64_t)(i + 1) * job->batch_keys >> bits;
    return first + __umulhi((uint32_t)(hk_mix(job->seed + i) >> 32), end - first);
}

template <unsigned WORDS> HK_DEVICE placed_key<WORDS> given_key(const sort_job *job, uint32_t i) {
    uint32_t item = item_of(job, i);
    hk_tree_key key = hk_tree_key_at(WORDS, job->type, job->keys, item);
    return placed<WORDS>(key.high, key.low, item);
}

/* A block counts for `each` of the keys. Each thread compares its share of the batch with all of those. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(THREADS) count_kernel(const __grid_constant__ sort_job job, unsigned each) {
    enum { SHARE = MOST_COUNTED / THREADS };
    __shared__ placed_key<WORDS> own[HK_WARP];
    __shared__ uint32_t counts[HK_WARP];
    if (!is_needed(&job)) return;
    const uint32_t first = blockIdx.x * each, count = min(each, job.n - first);
    placed_key<WORDS> others[SHARE];
#pragma unroll
    for (unsigned k = 0, j = threadIdx.x; k < SHARE; k++, j += THREADS)
        others[k] = j < job.n ? given_key<WORDS>(&job, j) : placed<WORDS>(UINT64_MAX, UINT64_MAX, UINT32_MAX);
    if (threadIdx.x < count) own[threadIdx.x] = given_key<WORDS>(&job, first + threadIdx.x), counts[threadIdx.x] = 0;
    __syncthreads();
    uint32_t counted = 0; /* by this warp, for the key that has the lane's number */
#pragma unroll 4
    for (unsigned nth = 0; nth < count; nth++) {
        uint32_t before = 0;
#pragma unroll
        for (unsigned k = 0; k < SHARE; k++) before += goes_before(others[k], own[nth]);
        before = __reduce_add_sync(HK_ALL_LANES, before);
        if (nth == hk_lane()) counted = before;
    }
    if (counted) atomicAdd(&counts[hk_lane()], counted);
    __syncthreads();
    if (threadIdx.x < count) set_key(&job.sorted, counts[threadIdx.x], own[threadIdx.x]);
}

/* Bucket b has the keys above sample b * SAMPLES_A_BUCKET, up to the next such. The first has no lower end. */
struct deal_job {
    sort_job all;
    hk_sorted sample;
    uint32_t buckets, tile, tiles;
    uint32_t room;     /* for a bucket's keys in shared memory */
    hk_cargo cargo;    /* or zeros */
    uint64_t *dealt;   /* an array for each word of the keys: the tiles, each in the order of its buckets */
    uint16_t *origins; /* where in its tile each dealt key was */
    uint16_t *starts;  /* of each bucket in each tile, and the tile's end */
};

/* Takes the batch as it is, until a block finds it out of order. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(THREADS) copy_kernel(const __grid_constant__ deal_job job) {
    const unsigned bytes = job.cargo.row_bytes;
    for (uint32_t first = blockIdx.x * THREADS; first < job.all.n; first += gridDim.x * THREADS) {
        const uint32_t i = min(first + threadIdx.x, job.all.n - 1);
        const placed_key<WORDS> key = given_key<WORDS>(&job.all, i), before = given_key<WORDS>(&job.all, i - (i > 0));
        const uint64_t row = hk_load_word((const uint8_t *)job.cargo.rows + (size_t)i * bytes, bytes);
        if (__syncthreads_or(goes_before(key, before))) {
            if (threadIdx.x == 0) hk_atomic_store(job.all.disordered, 1);
            return;
        }
        set_key(&job.all.sorted, i, key);
        hk_store_word((uint8_t *)job.cargo.room + (size_t)i * bytes, bytes, row);
    }
}

/* Turns up to EACH * THREADS counts into the sums of those before. */
template <unsigned EACH> HK_DEVICE void sum_up(uint32_t *counts, unsigned n) {
    uint32_t own[EACH], sum = 0, total;
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < EACH; k++) sum += own[k] = threadIdx.x * EACH + k < n ? counts[threadIdx.x * EACH + k] : 0;
    sum = hk_block_sum_before<THREADS>(sum, &total);
#pragma unroll
    for (unsigned k = 0; k < EACH; sum += own[k++])
        if (threadIdx.x * EACH + k < n) counts[threadIdx.x * EACH + k] = sum;
    __syncthreads();
}

extern __shared__ uint64_t shared_words[];

/* The splitters, and later one word of each of the tile's keys. */
static __host__ __device__ size_t stage_words(unsigned words, const deal_job *job) {
    return hk_max(job->buckets * key_bytes(words) / sizeof(uint64_t), job->tile);
}

static size_t deal_shared_bytes(unsigned words, const deal_job *job) {
    return stage_words(words, job) * sizeof(uint64_t) + (job->buckets + job->tile) * sizeof(uint32_t);
}

HK_DEVICE void prefetch_bytes(const uint8_t *bytes, unsigned count) {
    enum { LINE = 128 };
    for (unsigned at = threadIdx.x * LINE; at < count; at += THREADS * LINE) hk_prefetch(bytes + at);
}

/* Takes a word of each of a tile's keys, and gives them in their new order: stores of part of a sector are slow. */
template <typename Word, typename Take, typename Give>
HK_DEVICE void deal_words(const uint32_t *places, unsigned count, Take take, Give give) {
    Word *stage = (Word *)shared_words;
#pragma unroll 8
    for (unsigned k = threadIdx.x; k < count; k += THREADS) stage[places[k]] = take(k);
    __syncthreads();
#pragma unroll 4
    for (unsigned k = threadIdx.x; k < count; k += THREADS) give(k, stage[k]);
    __syncthreads();
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(THREADS, 1) deal_kernel(const __grid_constant__ deal_job job) {
    /* A complete binary search tree, with the children of i at 2i and 2i + 1, so that a level is spread over the banks.
     */
    const hk_sorted splitters = keys_at(shared_words, WORDS, job.buckets);
    uint32_t *counts = (uint32_t *)(shared_words + stage_words(WORDS, &job)), *places = counts + job.buckets;
    if (!is_needed(&job.all)) return;
    const uint32_t first = blockIdx.x * job.tile, count = min(job.tile, job.all.n - first);
#pragma unroll 4
    for (unsigned at = threadIdx.x; at < job.buckets; at += THREADS) {
        unsigned depth = 31 - __clz(at | 1), bucket = at ? (2 * at + 1 - (2 << depth)) * job.buckets >> (depth + 1) : 0;
        set_key(&splitters, at, key_in<WORDS>(&job.sample, bucket * SAMPLES_A_BUCKET));
        counts[at] = 0;
    }
    const uint8_t *keys = (const uint8_t *)job.all.keys + (size_t)first * WORDS * sizeof(uint64_t);
    if (job.all.n == job.all.batch_keys) prefetch_bytes(keys, count * WORDS * sizeof(uint64_t));
    placed_key<WORDS> next = given_key<WORDS>(&job.all, first + min(threadIdx.x, count - 1));
    __syncthreads();
    for (unsigned k = threadIdx.x; k < count; k += THREADS) {
        const placed_key<WORDS> key = next;
        if (k + THREADS < count) next = given_key<WORDS>(&job.all, first + k + THREADS);
        unsigned at = 1;
        while (at < job.buckets) at = 2 * at + is_before(&splitters, at, key);
        places[k] = atomicAdd(&counts[at - job.buckets], 1) * MOST_BUCKETS + at - job.buckets;
    }
    sum_up<MOST_BUCKETS / THREADS>(counts, job.buckets);
    for (unsigned at = threadIdx.x; at <= job.buckets; at += THREADS)
        job.starts[blockIdx.x * (job.buckets + 1) + at] = (uint16_t)(at < job.buckets ? counts[at] : count);
    for (unsigned k = threadIdx.x; k < count; k += THREADS)
        places[k] = counts[places[k] % MOST_BUCKETS] + places[k] / MOST_BUCKETS;
#pragma unroll
    for (unsigned word = 0; word < WORDS; word++)
        deal_words<uint64_t>(
            places, count, [&](unsigned k) { return given_key<WORDS>(&job.all, first + k).words[word]; },
            [&](unsigned k, uint64_t key) { job.dealt[(size_t)word * job.all.n + first + k] = key; });
    const uint8_t *rows = (const uint8_t *)job.cargo.rows + (size_t)first * job.cargo.row_bytes;
    prefetch_bytes(rows, count * job.cargo.row_bytes);
    deal_words<uint16_t>(
        places, count, [&](unsigned k) { return (uint16_t)k; },
        [&](unsigned k, uint16_t origin) { job.origins[first + k] = origin; });
    if (const unsigned bytes = job.cargo.row_bytes)
        deal_words<uint64_t>(
            places, count, [&](unsigned k) { return hk_load_word(rows + k * bytes, bytes); },
            [&](unsigned k, uint64_t row) {
                hk_store_word((uint8_t *)job.cargo.room + (size_t)(first + k) * bytes, bytes, row);
            });
}

/* A bucket's keys in one tile are a cell. */
struct cells {
    uint32_t before[MOST_TILES]; /* the bucket's keys in earlier cells */
    uint32_t offset[MOST_TILES]; /* from a key's number in the bucket to its place among the dealt */
};

template <unsigned WORDS>
HK_DEVICE placed_key<WORDS> cell_key(const deal_job *job, const cells *of, unsigned cell, uint32_t nth) {
    uint32_t at = of->offset[cell] + nth;
    return placed<WORDS>(job->dealt[at], WORDS == 2 ? job->dealt[(size_t)job->all.n + at] : 0,
                         item_of(&job->all, cell * job->tile + job->origins[at]));
}

template <unsigned WORDS> HK_DEVICE placed_key<WORDS> bucket_key(const deal_job *job, const cells *of, uint32_t nth) {
    unsigned cell = 0;
    for (unsigned step = 1u << 31 >> __clz((job->tiles - 1) | 1); step; step /= 2)
        cell += of->before[cell + step] <= nth ? step : 0;
    return cell_key<WORDS>(job, of, cell, nth);
}

/* With cargo, an item is numbered by its place among the dealt. */
template <unsigned WORDS>
HK_DEVICE void set_sorted(const deal_job *job, const cells *of, uint32_t at, placed_key<WORDS> key, uint32_t nth) {
    if (job->cargo.row_bytes) key.item = of->offset[key.item / job->tile] + nth;
    set_key(&job->all.sorted, at, key);
}

/* Bins divide evenly what lies between two samples, in the first word where those differ. Keys that cluster even there
 * only make the counting longer. */
template <unsigned WORDS> struct bin_ends {
    uint64_t highs[SAMPLES_A_BUCKET + 1], lows[SAMPLES_A_BUCKET + 1];
    uint32_t items[SAMPLES_A_BUCKET + 1];

    __device__ hk_sorted keys() { return {highs, lows, items}; }
};

/* The least and the greatest second word among a bucket's inner samples. */
HK_DEVICE ulonglong2 span_of_lows(const hk_sorted *ends) {
    ulonglong2 span = {UINT64_MAX, 0};
    for (unsigned at = 1; at < SAMPLES_A_BUCKET; at++)
        span = {hk_min(span.x, ends->lows[at]), hk_max(span.y, ends->lows[at])};
    return span;
}

template <unsigned WORDS> HK_DEVICE unsigned bin_of(const hk_sorted *ends, ulonglong2 lows, placed_key<WORDS> key) {
    unsigned part = 0;
#pragma unroll
    for (unsigned step = SAMPLES_A_BUCKET / 2; step; step /= 2) part += is_before(ends, part + step, key) * step;
    const placed_key<WORDS> low = key_in<WORDS>(ends, part), high = key_in<WORDS>(ends, part + 1);
    uint64_t width = high.item - low.item, offset = key.item - low.item;
#pragma unroll
    for (int word = WORDS - 1; word >= 0; word--)
        if (high.words[word] != low.words[word])
            width = high.words[word] - low.words[word], offset = key.words[word] - low.words[word];
    const int spare_bits = __clzll(width) - (64 - BIN_BITS);
    if (WORDS == 1 || spare_bits <= 0 || high.words[0] == low.words[0])
        return (part << BIN_BITS) + (unsigned)(offset >> max(-spare_bits, 0));
    /* A few entities lie between the samples, and their times share out the bins that they leave. */
    uint64_t time = hk_min(hk_max(key.words[WORDS - 1], lows.x), lows.y) - lows.x;
    return (part << BIN_BITS) +
           (unsigned)(offset << spare_bits | time >> max(64 - spare_bits - __clzll(lows.y - lows.x), 0));
}

static constexpr size_t bucket_bytes_a_key(unsigned words) { return key_bytes(words) + 2 * sizeof(uint16_t); }

template <unsigned WORDS>
static __global__ void __launch_bounds__(THREADS, 1) bucket_kernel(const __grid_constant__ deal_job job) {
    __shared__ cells own_cells;
    __shared__ bin_ends<WORDS> own_ends;
    __shared__ uint32_t bin_places[BINS];
    const hk_sorted keys = keys_at(shared_words, WORDS, job.room), ends = own_ends.keys();
    uint16_t *bins = (uint16_t *)(keys.items + job.room), *order = bins + job.room;
    for (unsigned bin = threadIdx.x; bin < BINS; bin += THREADS) bin_places[bin] = 0;
    if (!is_needed(&job.all)) return;
    uint32_t start = 0, length = 0, first, count;
    if (threadIdx.x < job.tiles) {
        const uint16_t *starts = &job.starts[threadIdx.x * (job.buckets + 1) + blockIdx.x];
        start = starts[0], length = starts[1] - start;
    }
    if (unsigned end = THREADS - 1 - threadIdx.x, at = blockIdx.x * SAMPLES_A_BUCKET + end; end <= SAMPLES_A_BUCKET)
        set_key(&ends, end,
                at == 0                               ? placed<WORDS>(0, 0, 0)
                : at < job.buckets * SAMPLES_A_BUCKET ? key_in<WORDS>(&job.sample, at)
                                                      : placed<WORDS>(UINT64_MAX, UINT64_MAX, UINT32_MAX));
    own_cells.before[threadIdx.x] = hk_block_sum_before<THREADS>(length, &count);
    own_cells.offset[threadIdx.x] = threadIdx.x * job.tile + start - own_cells.before[threadIdx.x];
    __syncthreads();
    hk_block_sum_before<THREADS>(start, &first);

    if (count > job.room) { /* A sample leaves fewer than one bucket in a million so full. */
        for (uint32_t k = threadIdx.x; k < count; k += THREADS) {
            const placed_key<WORDS> key = bucket_key<WORDS>(&job, &own_cells, k);
            uint32_t at = first;
            for (uint32_t j = 0; j < count; j++) at += goes_before(bucket_key<WORDS>(&job, &own_cells, j), key);
            set_sorted(&job, &own_cells, at, key, k);
        }
        return;
    }
#pragma unroll 4
    for (unsigned k = threadIdx.x; k < count; k += THREADS) set_key(&keys, k, bucket_key<WORDS>(&job, &own_cells, k));
    const ulonglong2 lows = WORDS == 2 ? span_of_lows(&ends) : ulonglong2{};
    for (unsigned k = threadIdx.x; k < count; k += THREADS)
        atomicAdd(&bin_places[bins[k] = (uint16_t)bin_of(&ends, lows, key_in<WORDS>(&keys, k))], 1);
    sum_up<BINS / THREADS>(bin_places, BINS);
    for (unsigned k = threadIdx.x; k < count; k += THREADS) order[atomicAdd(&bin_places[bins[k]], 1)] = (uint16_t)k;
    __syncthreads();
    for (unsigned k = threadIdx.x; k < count; k += THREADS) {
        const placed_key<WORDS> key = key_in<WORDS>(&keys, order[k]);
        unsigned bin = bins[order[k]], at = bin ? bin_places[bin - 1] : 0;
        for (unsigned j = at, end = bin_places[bin]; j < end; j++) at += j != k && is_before(&keys, order[j], key);
        set_sorted(&job, &own_cells, first + at, key, order[k]);
    }
}

/* The most keys that a block can hold, and so the most that a bucket should have on average. */
static size_t most_room(hk_queue queue, unsigned words) {
    enum { STATIC_BYTES = sizeof(cells) + BINS * sizeof(uint32_t) + 1024 };
    return (hk_cuda_limits_of(queue.device)->block_shared_bytes - STATIC_BYTES) / bucket_bytes_a_key(words) / 4 * 4;
}
static size_t most_dealing_bytes(hk_queue queue) { return hk_cuda_limits_of(queue.device)->block_shared_bytes - 1024; }
static size_t most_mean(hk_queue queue, unsigned words) { return most_room(queue, words) * 4 / 11; }

/* More buckets shorten the second kernel, while their sample is small enough to count. */
static deal_job plan(hk_queue queue, unsigned words, const sort_job *all, size_t room) {
    enum { FEWEST_BUCKETS = 16, FEW_KEYS = 512, ROOM_OVER_MEAN = 4 };
    size_t n = all->n, multiprocessors = hk_cuda_limits_of(queue.device)->multiprocessors, buckets = FEWEST_BUCKETS;
    while (n / buckets > most_mean(queue, words) ||
           (n / buckets > FEW_KEYS && 2 * buckets * SAMPLES_A_BUCKET <= MOST_COUNTED))
        buckets *= 2;
    if (buckets > MOST_BUCKETS) return {*all, {}, (uint32_t)buckets};
    /* Whole waves of blocks, with a few keys of each bucket in each tile. */
    size_t longest = (most_dealing_bytes(queue) - buckets * sizeof(uint32_t)) / (sizeof(uint64_t) + sizeof(uint32_t));
    size_t waves = hk_ceil_div(n, multiprocessors * longest);
    size_t tile = hk_max(hk_ceil_div(n, hk_min(waves * multiprocessors, MOST_TILES)), THREADS);
    return {*all,
            {},
            (uint32_t)buckets,
            (uint32_t)tile,
            (uint32_t)hk_ceil_div(n, tile),
            (uint32_t)hk_min(hk_min(n / buckets * ROOM_OVER_MEAN, room), most_room(queue, words))};
}

static bool fits(hk_queue queue, unsigned words, const deal_job *job) {
    return job->buckets <= MOST_BUCKETS && job->tile <= UINT16_MAX &&
           deal_shared_bytes(words, job) <= most_dealing_bytes(queue);
}

template <unsigned WORDS> static hk_status copy_if_in_order(hk_queue queue, deal_job *job) {
    job->all.disordered = job->dealt + (size_t)job->all.n * WORDS;
    HK_TRY(hk_runtime_cuda.fill(queue, job->all.disordered, 0, sizeof *job->all.disordered));
    copy_kernel<WORDS>
        <<<2 * hk_cuda_limits_of(queue.device)->multiprocessors, THREADS, 0, hk_cuda_stream(queue)>>>(*job);
    return hk_cuda_launched();
}

template <unsigned WORDS> static hk_status sort(hk_queue queue, const sort_job *all, size_t room) {
    if (all->n <= MOST_COUNTED) {
        size_t each = hk_min(hk_ceil_div(all->n, hk_cuda_limits_of(queue.device)->multiprocessors), HK_WARP);
        return hk_relay(count_kernel<WORDS>, hk_ceil_div(all->n, each), THREADS, 0, queue, *all, (unsigned)each);
    }
    deal_job job = plan(queue, WORDS, all, room);
    if (!fits(queue, WORDS, &job)) return hk_tree_cuda_radix_sort(queue, all->type, all->keys, all->n, &all->sorted);
    size_t samples = job.buckets * SAMPLES_A_BUCKET, dealt_bytes = (all->n * WORDS + 1) * sizeof *job.dealt;
    size_t places_bytes = (all->n + (size_t)job.tiles * (job.buckets + 1)) * sizeof(uint16_t);
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, dealt_bytes + samples * key_bytes(WORDS) + places_bytes, &job.dealt));
    job.sample = keys_at((uint8_t *)job.dealt + dealt_bytes, WORDS, samples);
    job.origins = (uint16_t *)(job.sample.items + samples);
    job.starts = job.origins + all->n;
    if (hk_cargo *cargo = all->sorted.cargo) job.cargo = *cargo, cargo->rows = cargo->room;
    hk_status status = all->n >= FEWEST_COPIED ? copy_if_in_order<WORDS>(queue, &job) : HK_OK;
    sort_job sample = job.all;
    sample.n = (uint32_t)samples, sample.seed = hk_mix(all->seed), sample.sorted = job.sample;
    if (status == HK_OK) status = sort<WORDS>(queue, &sample, room);
    if (status == HK_OK)
        status = hk_relay(deal_kernel<WORDS>, job.tiles, THREADS, deal_shared_bytes(WORDS, &job), queue, job);
    if (status == HK_OK)
        status = hk_relay(bucket_kernel<WORDS>, job.buckets, THREADS, job.room * bucket_bytes_a_key(WORDS), queue, job);
    hk_runtime_cuda.free_scratch(queue, job.dealt);
    return status;
}

hk_status hk_tree_cuda_sort_within(hk_queue queue, hk_key_type type, const void *keys, size_t n,
                                   const hk_sorted *sorted, size_t room) {
    sort_job job = {type, keys, (uint32_t)n, (uint32_t)n, hk_now_ns(), *sorted};
    return type == HK_KEY_PAIR ? sort<2>(queue, &job, room) : sort<1>(queue, &job, room);
}

hk_status hk_tree_cuda_sort(hk_queue queue, hk_key_type type, const void *keys, size_t n, const hk_sorted *sorted) {
    return hk_tree_cuda_sort_within(queue, type, keys, n, sorted, SIZE_MAX);
}

template <unsigned WORDS> static hk_status load(hk_queue queue) {
    const cudaFuncAttribute most_shared = cudaFuncAttributeMaxDynamicSharedMemorySize;
    HK_TRY(hk_cuda_status(cudaFuncSetAttribute(deal_kernel<WORDS>, most_shared, (int)most_dealing_bytes(queue))));
    HK_TRY(hk_cuda_status(cudaFuncSetAttribute(bucket_kernel<WORDS>, most_shared,
                                               (int)(most_room(queue, WORDS) * bucket_bytes_a_key(WORDS)))));
    HK_TRY(hk_cuda_load(copy_kernel<WORDS>));
    return hk_cuda_load(count_kernel<WORDS>);
}

hk_status hk_tree_cuda_load_sorts(hk_queue queue) {
    HK_TRY(load<1>(queue));
    HK_TRY(load<2>(queue));
    return hk_tree_cuda_load_radix_sort(queue);
}
