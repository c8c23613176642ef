/* The table suite. Cases on one shape of table stand together, those that change it last, so that it is built once. */
#include "bench/tables.h"
#include "device/threads.h"

enum { K = 1 << 10, M = 1 << 20, INDEX_BYTES_A_KEY = 32 };

static const hk_table_shape narrow = {.keys = 64 * M, .row_words = 1};
static const hk_table_shape roomy = {.keys = 64 * M, .row_words = 1, .spare = 16 * M};
static const hk_table_shape served = {.keys = 64 * M, .row_words = 1, .spare = 2 * M};
static const hk_table_shape dense = {.keys = 64 * M, .row_words = 1, .dense = true};
static const hk_table_shape pairs = {.keys = 64 * M, .row_words = 1, .key = HK_KEY_PAIR};
static const hk_table_shape strings = {.keys = 64 * M, .row_words = 1, .key = HK_KEY_BYTES};
static const hk_table_shape medium = {.keys = 64 * M, .row_words = 4};
static const hk_table_shape wide = {.keys = 64 * M, .row_words = 32};
static const hk_table_shape wide_lru = {.keys = 64 * M, .row_words = 32, .evict = HK_EVICT_LRU};
static const hk_table_shape wide_lfu = {.keys = 64 * M, .row_words = 32, .evict = HK_EVICT_LFU};
static const hk_table_shape small_spilled = {.keys = 16 * M, .row_words = 32, .gpu_bytes = 1};
static const hk_table_shape spilled = {.keys = 64 * M, .row_words = 32, .gpu_bytes = 1};

static const hk_table_case gpu_cases[] = {
    {"hash/create-128M-slots", hk_time_creation, &narrow, .n = K},
    {"hash/put-8B-16M", hk_time_inserts, &narrow, .n = 16 * M},
    {"hash/hit-8B-16M", hk_time_hits, &narrow, .n = 16 * M},
    {"hash/miss-8B-16M", hk_time_misses, &narrow, .n = 16 * M},
    {"hash/hit-zipf-8B-16M", hk_time_hits, &narrow, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"hash/churned-miss-8B-16M", hk_time_churned_misses, &narrow, .n = 16 * M},
    {"hash/delete-8B-16M", hk_time_deletes, &narrow, .n = 16 * M},
    {"hash/put-zipf-8B-16M", hk_time_overwrites, &roomy, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"hash/overwrite-8B-16M", hk_time_overwrites, &roomy, .n = 16 * M},
    {"hash/overwrite-8B-64K", hk_time_overwrites, &roomy, .n = 64 * K},
    {"hash/add-8B-16M", hk_time_adds, &roomy, .n = 16 * M},
    {"hash/add-zipf-8B-16M", hk_time_adds, &roomy, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"hash/dense-put-8B-16M", hk_time_inserts, &dense, .n = 16 * M},
    {"hash/dense-hit-8B-16M", hk_time_hits, &dense, .n = 16 * M},
    {"hash/dense-miss-8B-16M", hk_time_misses, &dense, .n = 16 * M},
    {"hash/pair-put-8B-16M", hk_time_inserts, &pairs, .n = 16 * M},
    {"hash/pair-hit-8B-16M", hk_time_hits, &pairs, .n = 16 * M},
    {"hash/string-put-8B-16M", hk_time_inserts, &strings, .n = 16 * M},
    {"hash/string-hit-8B-16M", hk_time_hits, &strings, .n = 16 * M},
    {"resident/string-get-1", hk_time_clients, &strings, .n = 1},
    {"hash/put-32B-16M", hk_time_inserts, &medium, .n = 16 * M},
    {"hash/hit-32B-64K", hk_time_hits, &medium, .n = 64 * K},
    {"hash/cold-hit-32B-64K", hk_time_hits, &medium, .n = 64 * K, .fresh = true},
    {"hash/hit-32B-16M", hk_time_hits, &medium, .n = 16 * M},
    {"hash/put-256B-16M", hk_time_inserts, &wide, .n = 16 * M},
    {"hash/hit-256B-1K", hk_time_hits, &wide, .n = 1000},
    {"hash/hit-256B-64K", hk_time_hits, &wide, .n = 64 * K},
    {"hash/cold-hit-256B-64K", hk_time_hits, &wide, .n = 64 * K, .fresh = true},
    {"hash/hit-256B-16M", hk_time_hits, &wide, .n = 16 * M},
    {"hash/hit-zipf-256B-16M", hk_time_hits, &wide, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"resident/wide-get-32", hk_time_host_gets, &wide, .n = 32},
    {"resident/wide-get-1000", hk_time_host_gets, &wide, .n = 1000},

    {"resident/get-1", hk_time_host_gets, &served, .n = 1},
    {"resident/get-32", hk_time_host_gets, &served, .n = 32},
    {"resident/get-256", hk_time_host_gets, &served, .n = 256},
    {"resident/get-1000", hk_time_host_gets, &served, .n = 1000},
    {"resident/get-4096", hk_time_host_gets, &served, .n = 4096},
    {"resident/get-8192", hk_time_host_gets, &served, .n = 8192},
    {"resident/put-1", hk_time_host_puts, &served, .n = 1},
    {"resident/put-32", hk_time_host_puts, &served, .n = 32},
    {"resident/put-1000", hk_time_host_puts, &served, .n = 1000},
    {"resident/first-get-after-idling", hk_time_first_get, &served, .n = 1},
    {"resident/clients-1", hk_time_clients, &served, .n = 1, .threads = 1},
    {"resident/clients-2", hk_time_clients, &served, .n = 1, .threads = 2},
    {"resident/clients-4", hk_time_clients, &served, .n = 1, .threads = 4},
    {"resident/clients-8", hk_time_clients, &served, .n = 1, .threads = 8},
    {"resident/clients-16", hk_time_clients, &served, .n = 1, .threads = 16},
    {"resident/under-host-writer", hk_time_clients, &served, .n = 1, .writer_keys = 256},
    {"resident/under-device-writer", hk_time_clients, &served, .n = 1, .writer_keys = M},
    {"resident/beside-compute", hk_time_compute_under_gets, &served, .n = 1},
    {"resident/beside-persistent-compute", hk_time_compute_under_gets, &served, .n = 1, .persistent = true},
    {"guest/get-1", hk_time_guests, &served, .n = 1},
    {"guest/get-32", hk_time_guests, &served, .n = 32},
    {"guest/get-1000", hk_time_guests, &served, .n = 1000},
    {"guest/get-8192", hk_time_guests, &served, .n = 8192},
    {"guest/get-64K", hk_time_guests, &served, .n = 64 * K},
    {"guest/get-32-guests-8", hk_time_guests, &served, .n = 32, .threads = 8},
    {"guest/get-1000-guests-2", hk_time_guests, &served, .n = 1000, .threads = 2},
    {"guest/get-1000-guests-4", hk_time_guests, &served, .n = 1000, .threads = 4},
    {"guest/get-1000-guests-8", hk_time_guests, &served, .n = 1000, .threads = 8},
    {"guest/get-1000-among-500", hk_time_guests, &served, .n = 1000, .idle_guests = 500},
    {"guest/occasional-get-1", hk_time_guests, &served, .n = 1, .gap_us = 500},
    {"guest/occasional-get-1000", hk_time_guests, &served, .n = 1000, .gap_us = 500},
    {"guest/beside-compute", hk_time_compute_under_guests, &served, .n = 1000},
    {"guest/beside-compute-guests-8", hk_time_compute_under_guests, &served, .n = 1000, .threads = 8,
     .idle_guests = 500},
    {"guest/server-get-1000", hk_time_served_gets, &served, .n = 1000},
    {"host/get-64K", hk_time_host_gets, &served, .n = 64 * K},
    {"host/get-1M", hk_time_host_gets, &served, .n = M},
    {"host/get-16M", hk_time_host_gets, &served, .n = 16 * M},
    {"host/pinned-get-8192", hk_time_host_gets, &served, .n = 8192, .pinned = true},
    {"host/pinned-get-16M", hk_time_host_gets, &served, .n = 16 * M, .pinned = true},
    {"host/pinned-put-1M", hk_time_host_puts, &served, .n = M, .pinned = true},
    {"host/put-64K", hk_time_host_puts, &served, .n = 64 * K},
    {"host/put-1M", hk_time_host_puts, &served, .n = M},
    {"resident/wide-under-device-writer", hk_time_clients, &wide, .n = 1, .writer_keys = M},

    {"cache/lru-hit-256B-1K", hk_time_hits, &wide_lru, .n = 1000},
    {"cache/lru-cold-hit-256B-64K", hk_time_hits, &wide_lru, .n = 64 * K, .fresh = true},
    {"cache/lru-hit-256B-16M", hk_time_hits, &wide_lru, .n = 16 * M},
    {"cache/lru-hit-zipf-256B-16M", hk_time_hits, &wide_lru, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"cache/lru-host-get-32", hk_time_host_gets, &wide_lru, .n = 32},
    {"cache/lru-evict-256B-1K", hk_time_evictions, &wide_lru, .n = 1000},
    {"cache/lru-evict-256B-64K", hk_time_evictions, &wide_lru, .n = 64 * K},
    {"cache/lru-evict-256B-1M", hk_time_evictions, &wide_lru, .n = M},
    {"cache/lfu-hit-256B-16M", hk_time_hits, &wide_lfu, .n = 16 * M},
    {"cache/lfu-hit-zipf-256B-16M", hk_time_hits, &wide_lfu, .n = 16 * M, .draw = HK_DRAW_ZIPF},
    {"cache/spilled-4G-hit-256B-1M", hk_time_spilled_hits, &small_spilled, .n = M, .fresh = true},
    {"cache/spilled-hit-256B-64K", hk_time_spilled_hits, &spilled, .n = 64 * K, .fresh = true},
    {"cache/spilled-hit-256B-1M", hk_time_spilled_hits, &spilled, .n = M, .fresh = true},
};

static const hk_table_shape cpu_narrow = {.keys = 16 * M, .row_words = 1};
static const hk_table_shape cpu_roomy = {.keys = 16 * M, .row_words = 1, .spare = M};
static const hk_table_shape cpu_strings = {.keys = 4 * M, .row_words = 1, .key = HK_KEY_BYTES};
static const hk_table_shape cpu_wide = {.keys = 2 * M, .row_words = 32};
static const hk_table_shape cpu_lru = {.keys = 2 * M, .row_words = 32, .evict = HK_EVICT_LRU};

static const hk_table_case cpu_cases[] = {
    {"cpu/put-1M", hk_time_inserts, &cpu_narrow, .n = M},
    {"cpu/get-1", hk_time_hits, &cpu_narrow, .n = 1, .fresh = true},
    {"cpu/get-32", hk_time_hits, &cpu_narrow, .n = 32, .fresh = true},
    {"cpu/get-256", hk_time_hits, &cpu_narrow, .n = 256, .fresh = true},
    {"cpu/get-1000", hk_time_hits, &cpu_narrow, .n = 1000, .fresh = true},
    {"cpu/get-8192", hk_time_hits, &cpu_narrow, .n = 8192, .fresh = true},
    {"cpu/get-64K", hk_time_hits, &cpu_narrow, .n = 64 * K, .fresh = true},
    {"cpu/get-1M-threads-1", hk_time_hits, &cpu_narrow, .n = M, .fresh = true, .threads = 1},
    {"cpu/get-1M-threads-2", hk_time_hits, &cpu_narrow, .n = M, .fresh = true, .threads = 2},
    {"cpu/get-1M-threads-4", hk_time_hits, &cpu_narrow, .n = M, .fresh = true, .threads = 4},
    {"cpu/get-1M-threads-8", hk_time_hits, &cpu_narrow, .n = M, .fresh = true, .threads = 8},
    {"cpu/get-1M-threads-16", hk_time_hits, &cpu_narrow, .n = M, .fresh = true, .threads = 16},
    {"cpu/guest-get-1", hk_time_guests, &cpu_narrow, .n = 1},
    {"cpu/guest-get-1000", hk_time_guests, &cpu_narrow, .n = 1000},
    {"cpu/guest-get-8192", hk_time_guests, &cpu_narrow, .n = 8192},
    {"cpu/guest-get-1000-guests-8", hk_time_guests, &cpu_narrow, .n = 1000, .threads = 8},
    {"cpu/guest-server-get-1000", hk_time_served_gets, &cpu_narrow, .n = 1000},
    {"cpu/miss-1M-threads-1", hk_time_misses, &cpu_narrow, .n = M, .fresh = true, .threads = 1},
    {"cpu/delete-1M", hk_time_deletes, &cpu_narrow, .n = M},
    {"cpu/overwrite-1M-threads-1", hk_time_overwrites, &cpu_roomy, .n = M, .threads = 1},
    {"cpu/add-1M", hk_time_adds, &cpu_roomy, .n = M},
    {"cpu/string-get-1M-threads-1", hk_time_hits, &cpu_strings, .n = M, .fresh = true, .threads = 1},
    {"cpu/wide-get-1000", hk_time_hits, &cpu_wide, .n = 1000, .fresh = true},
    {"cpu/wide-get-1M", hk_time_hits, &cpu_wide, .n = M, .fresh = true},
    {"cpu/lru-get-1000", hk_time_hits, &cpu_lru, .n = 1000, .fresh = true},
    {"cpu/lru-get-1M", hk_time_hits, &cpu_lru, .n = M, .fresh = true},
    {"cpu/lru-evict-1", hk_time_evictions, &cpu_lru, .n = 1},
    {"cpu/lru-evict-1000", hk_time_evictions, &cpu_lru, .n = 1000},
};

/* The table, the floor's copy of it, and two batches. Host memory is promised before it is there, so ask first. */
static hk_status check_fit(const hk_table_case *current, int device) {
    hk_device_info info;
    HK_TRY(hk_device_describe(device, &info));
    size_t bytes_a_key = INDEX_BYTES_A_KEY + current->shape->row_words * sizeof(uint64_t);
    size_t bytes = 2 * (current->shape->keys + current->n) * bytes_a_key;
    if (bytes > info.memory_bytes) return hk_fail(HK_ENOMEM, "it needs about %zu GiB", hk_ceil_div(bytes, 1 << 30));
    if (device == HK_CPU && current->threads > (unsigned)info.processors)
        return hk_fail(HK_ELIMIT, "it needs %u threads", current->threads);
    return HK_OK;
}

static hk_status run_case(hk_rig *rig, const hk_table_case *current) {
    int device = rig->bench->queue.device;
    rig->current = current;
    rig->result = (hk_bench_result){.name = current->name, .note = rig->note};
    rig->note[0] = 0;
    if (rig->intact != current->shape) hk_rig_close_table(rig);
    hk_status status = check_fit(current, device);
    if (status == HK_OK) status = hk_rig_open_batch(rig, HK_ON_DEVICE, current->n, &rig->batch);
    if (device == HK_CPU) hk_set_thread_count(current->threads);
    if (status == HK_OK) status = current->run(rig);
    hk_set_thread_count(0);
    if (status == HK_OK) hk_bench_report(rig->bench, &rig->result);
    if (status == HK_ENOMEM || status == HK_ELIMIT) {
        printf("%-36s skipped: %s\n", current->name, hk_last_error());
        status = HK_OK;
    }
    if (status != HK_OK) hk_set_error("%s: %s", current->name, hk_last_error());
    hk_rig_clear(rig);
    return status;
}

hk_status hk_rig_run(hk_bench *bench, const hk_table_case *cases, size_t count) {
    hk_rig rig = {.bench = bench, .backend = HK_BACKEND(bench->queue.device, hk_sample_backend)};
    hk_status status = bench->runtime->alloc_mapped(sizeof *rig.wrong, &rig.wrong);
    for (size_t i = 0; i < count && status == HK_OK; i++)
        if (hk_bench_wants(bench, cases[i].name)) status = run_case(&rig, &cases[i]);
    hk_rig_close_table(&rig);
    bench->runtime->free_mapped(rig.wrong, sizeof *rig.wrong);
    return status;
}

hk_status hk_bench_tables(hk_bench *bench) {
    if (bench->queue.device == HK_CPU) return hk_rig_run(bench, cpu_cases, HK_COUNT(cpu_cases));
    return hk_rig_run(bench, gpu_cases, HK_COUNT(gpu_cases));
}
