/* Benchmark data and floors on the GPU. */
#include "bench/tables_data.h"
#include "device/cuda.cuh"

enum { BLOCK = 256, ECHO_BLOCK = 64, COMPUTE_WAVES = 256, COMPUTE_STEPS = 1024, CHAINS = 8 };
static const long long ECHO_PATIENCE_CYCLES = 4000000000;

HK_DEVICE size_t thread_index() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }
static unsigned blocks_for(size_t threads) { return (unsigned)hk_ceil_div(threads, BLOCK); }

static __global__ void generate_kernel(hk_sample sample, hk_rows_kind rows) {
    size_t i = thread_index() / sample.row_words;
    if (i < sample.n) hk_sample_generate(&sample, rows, i, thread_index() % sample.row_words);
}

static hk_status generate(hk_queue queue, const hk_sample *sample, hk_rows_kind rows) {
    generate_kernel<<<blocks_for(sample->n * sample->row_words), BLOCK, 0, hk_cuda_stream(queue)>>>(*sample, rows);
    return hk_cuda_launched();
}

static __global__ void check_kernel(hk_sample sample, hk_rows_kind rows, uint32_t *wrong) {
    size_t i = thread_index() / sample.row_words;
    bool bad = i < sample.n && !hk_sample_is_right(&sample, rows, i, thread_index() % sample.row_words);
    if (__syncthreads_or(bad) && threadIdx.x == 0) *wrong = 1;
}

static hk_status check(hk_queue queue, const hk_sample *sample, hk_rows_kind rows, uint32_t *wrong) {
    check_kernel<<<blocks_for(sample->n * sample->row_words), BLOCK, 0, hk_cuda_stream(queue)>>>(*sample, rows, wrong);
    return hk_cuda_launched();
}

/* A record is 2^shift pieces. Each thread has two reads in flight. */
template <typename Piece> static __global__ void gather_kernel(hk_sample sample, hk_records records, unsigned shift) {
    size_t first = (size_t)blockIdx.x * 2 * BLOCK + threadIdx.x, pieces = sample.n << shift;
    Piece read[2] = {};
    for (int j = 0; j < 2; j++) {
        size_t at = first + j * BLOCK;
        if (at >= pieces) break;
        size_t record = hk_mul_high(sample.keys[(at >> shift) * hk_sample_key_words(&sample)], records.records);
        read[j] = ((const Piece *)records.words)[(record << shift) + (at & ((1u << shift) - 1))];
    }
    for (int j = 0; j < 2; j++)
        if (first + j * BLOCK < pieces) ((Piece *)sample.rows)[first + j * BLOCK] = read[j];
}

static hk_status gather(hk_queue queue, const hk_sample *sample, hk_records records) {
    bool wide = sample->row_words > 1;
    unsigned shift = __builtin_ctzll(sample->row_words) - wide;
    auto kernel = wide ? gather_kernel<ulonglong2> : gather_kernel<uint64_t>;
    kernel<<<blocks_for(hk_ceil_div(sample->n << shift, 2)), BLOCK, 0, hk_cuda_stream(queue)>>>(*sample, records,
                                                                                                shift);
    return hk_cuda_launched();
}

static __global__ void swap_kernel(hk_sample sample, hk_records records) {
    size_t i = thread_index();
    if (i >= sample.n) return;
    unsigned long long key = sample.keys[i * hk_sample_key_words(&sample)];
    size_t slots = records.records * sample.row_words / 2;
    unsigned long long *slot = (unsigned long long *)records.words + 2 * hk_mul_high(key, slots);
    atomicCAS(slot, *slot, key);
}

static hk_status swap(hk_queue queue, const hk_sample *sample, hk_records records) {
    swap_kernel<<<blocks_for(sample->n), BLOCK, 0, hk_cuda_stream(queue)>>>(*sample, records);
    return hk_cuda_launched();
}

/* A thread a word. Lines may tear: a floor only moves the bytes. */
static __global__ void echo_kernel(const volatile uint64_t *requests, volatile uint64_t *replies, size_t words,
                                   hk_records records) {
    size_t i = thread_index();
    unsigned lanes = __ballot_sync(HK_ALL_LANES, i < words), tag_lane = threadIdx.x % 32 | HK_ECHO_LINE_KEYS;
    if (i >= words) return;
    uint64_t next = 1;
    for (long long start = clock64(); __all_sync(lanes, clock64() - start < ECHO_PATIENCE_CYCLES);) {
        uint64_t word = requests[i], tag = __shfl_sync(lanes, word, tag_lane);
        if (__any_sync(lanes, tag == HK_ECHO_STOP)) return;
        if (!__all_sync(lanes, tag == next)) continue;
        uint64_t reply = threadIdx.x % 32 == tag_lane ? next : records.words[hk_mul_high(word, records.records)];
        __syncwarp(lanes);
        replies[i] = reply;
        next++;
    }
}

static hk_status echo(hk_queue queue, const uint64_t *requests, uint64_t *replies, size_t lines, hk_records records) {
    size_t words = lines * HK_ECHO_LINE_WORDS;
    unsigned blocks = (unsigned)hk_ceil_div(words, ECHO_BLOCK);
    echo_kernel<<<blocks, ECHO_BLOCK, 0, hk_cuda_stream(queue)>>>(requests, replies, words, records);
    return hk_cuda_launched();
}

static __global__ void compute_kernel(unsigned steps, float *sink) {
    float chains[CHAINS], sum = 0;
    for (int j = 0; j < CHAINS; j++) chains[j] = (float)(threadIdx.x + j);
    for (unsigned step = 0; step < steps; step++)
        for (int j = 0; j < CHAINS; j++) chains[j] = chains[j] * 0.999f + 1;
    for (int j = 0; j < CHAINS; j++) sum += chains[j];
    if (sum < 0) *sink = sum;
}

static hk_status compute(hk_queue queue, bool persistent, float *sink) {
    const hk_cuda_limits *limits = hk_cuda_limits_of(queue.device);
    int shared = persistent ? (int)limits->block_shared_bytes : 0;
    HK_TRY(hk_cuda_status(cudaFuncSetAttribute(compute_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared)));
    unsigned blocks = limits->multiprocessors * (persistent ? 1 : COMPUTE_WAVES);
    unsigned steps = COMPUTE_STEPS * (persistent ? COMPUTE_WAVES : 1);
    /* The default stream, because the bench's own has a priority that an application's would not. */
    compute_kernel<<<blocks, BLOCK, shared>>>(steps, sink);
    HK_TRY(hk_cuda_launched());
    return hk_cuda_status(cudaStreamSynchronize(NULL));
}

const hk_sample_backend hk_sample_backend_cuda = {generate, check, gather, swap, echo, compute};
