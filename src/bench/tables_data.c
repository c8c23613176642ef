/* Benchmark data and floors on the CPU. */
#include "bench/tables_data.h"
#include "device/threads.h"

enum { TASK_KEYS = 1 << 14, CACHED_KEYS = 1 << 16, PREFETCH_KEYS = 32, LINE_WORDS = 8 };

typedef struct job job;
struct job {
    void (*run)(const job *work, size_t begin, size_t end);
    const hk_sample *sample;
    hk_rows_kind rows;
    uint32_t *wrong;
    hk_records records;
};

static void run_task(void *context, size_t task) {
    const job *work = context;
    work->run(work, task * TASK_KEYS, hk_min((task + 1) * TASK_KEYS, work->sample->n));
}

static hk_status run_job(job work) {
    hk_parallel(hk_ceil_div(work.sample->n, TASK_KEYS), run_task, &work);
    return HK_OK;
}

static void generate_part(const job *work, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        for (size_t word = 0; word < work->sample->row_words; word++)
            hk_sample_generate(work->sample, work->rows, i, word);
}

static void check_part(const job *work, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        for (size_t word = 0; word < work->sample->row_words; word++)
            if (!hk_sample_is_right(work->sample, work->rows, i, word))
                __atomic_store_n(work->wrong, 1, __ATOMIC_RELAXED);
}

static void gather_part(const job *work, size_t begin, size_t end) {
    const hk_sample sample = *work->sample;
    const hk_records records = work->records;
    size_t width = sample.row_words, key_words = hk_sample_key_words(&sample);
    for (size_t i = begin; i < end + PREFETCH_KEYS; i++) {
        if (i < end) {
            const uint64_t *ahead = records.words + hk_mul_high(sample.keys[i * key_words], records.records) * width;
            for (size_t word = 0; word < width; word += LINE_WORDS) __builtin_prefetch(ahead + word);
        }
        if (i < begin + PREFETCH_KEYS) continue;
        size_t due = i - PREFETCH_KEYS;
        const uint64_t *record = records.words + hk_mul_high(sample.keys[due * key_words], records.records) * width;
        if (width == 1)
            sample.rows[due] = *record;
        else
            memcpy(sample.rows + due * width, record, width * sizeof *record);
    }
}

static hk_status generate(hk_queue queue, const hk_sample *sample, hk_rows_kind rows) {
    (void)queue;
    job work = {.run = generate_part, .sample = sample, .rows = rows};
    if (sample->n > CACHED_KEYS) return run_job(work);
    /* A caller's small batch is in its own cache, not spread over other cores'. */
    generate_part(&work, 0, sample->n);
    return HK_OK;
}

static hk_status check(hk_queue queue, const hk_sample *sample, hk_rows_kind rows, uint32_t *wrong) {
    (void)queue;
    return run_job((job){.run = check_part, .sample = sample, .rows = rows, .wrong = wrong});
}

static hk_status gather(hk_queue queue, const hk_sample *sample, hk_records records) {
    (void)queue;
    return run_job((job){.run = gather_part, .sample = sample, .records = records});
}

const hk_sample_backend hk_sample_backend_cpu = {.generate = generate, .check = check, .gather = gather};
