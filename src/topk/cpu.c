/* Top-k on the CPU. One pass collects what passes a guessed threshold, which rises whenever the list fills; radix
 * select does the rest. Threads take whole rows, or share a row that is a large part of the work. */
#include "base/mix.h"
#include "device/threads.h"
#include "topk/list.h"
#include "topk/topk.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    SHORTEST_SAMPLED = 512,
    LIST_SLACK = 4096,
    HUGE_BYTES = 32 << 20,
    THREAD_ELEMENTS = 1 << 16, /* Less than this is not worth a thread. */
    BATCH_ELEMENTS = 1 << 14,  /* A thread takes rows worth about this much at a time. */
};

typedef struct {
    const hk_topk_job *job;
    const hk_topk_list_ops *ops;
    size_t shared_length;  /* Rows of at least this length are shared between threads. */
    size_t longest_whole;  /* Of the others. */
    size_t threads, batch; /* For those. */
    uint64_t *memory;
    atomic_size_t next_row;
} cpu_call;

/* Keys above `key` pass, and equal ones before index `ties_end`. */
typedef struct {
    uint64_t key;
    size_t ties_end;
} threshold;

static const threshold EVERYTHING = {0, SIZE_MAX};

/* A row, cut into parts that each fill their own stretch of one list. */
typedef struct {
    const cpu_call *call;
    const char *values;
    size_t length, k, parts;
    hk_topk_list list;
    threshold guess;
    size_t *counts;
} row_work;

static size_t sample_count(size_t length) { return 2 * (size_t)sqrt((double)length); }

/* A part's list is never full of fewer than 2k, so the work of dropping the worst stays in proportion. */
static size_t list_capacity(size_t length, size_t k, size_t parts) {
    size_t part = hk_ceil_div(length, parts), roomy = 2 * hk_min(k, part) + LIST_SLACK + sample_count(length);
    return parts * (hk_min(part, roomy) + HK_LIST_STEP);
}

static hk_topk_list list_in(uint64_t *memory, size_t capacity) {
    return (hk_topk_list){memory, memory + capacity, memory + 2 * capacity, memory + 3 * capacity, 0, capacity};
}

/* One random element from each of many equal stretches stands for the row. */
static threshold guess_threshold(const row_work *row) {
    const hk_topk_job *job = row->call->job;
    if (row->length < SHORTEST_SAMPLED || job->method.guess == HK_GUESS_NEVER) return EVERYTHING;
    size_t spacing = row->length / sample_count(row->length), samples = row->length / spacing;
    samples = hk_min(samples, row->list.capacity);
    size_t rank = hk_topk_guess_rank(job->method.guess, (float)row->k / (float)spacing, samples);
    if (rank > samples) return EVERYTHING;
    hk_topk_list list = row->list;
    for (size_t i = 0; i < samples; i++) list.indices[i] = i * spacing + hk_mul_high(hk_mix(i + HK_GOLDEN), spacing);
    for (size_t i = 0; i < samples; i++)
        list.keys[i] = hk_order_at(job->order, job->width, row->values, list.indices[i]);
    list.count = samples;
    uint64_t key = row->call->ops->keep_best(&list, rank);
    while (list.keys[rank - 1] != key) rank--;
    return (threshold){key, list.indices[rank - 1] + 1};
}

static void collect_part(void *context, size_t part) {
    const row_work *row = context;
    const hk_topk_job *job = row->call->job;
    const hk_topk_list *whole = &row->list;
    size_t capacity = whole->capacity / row->parts, start = part * capacity;
    hk_topk_list list = {whole->keys + start, whole->indices + start, whole->spare_keys + start, NULL, 0, capacity};
    size_t each = hk_ceil_div(row->length, row->parts), end = hk_min((part + 1) * each, row->length);
    threshold bar = row->guess;
    for (size_t at = part * each; at < end;) {
        bool ties_pass = at < bar.ties_end;
        if (!ties_pass && bar.key == UINT64_MAX >> (64 - 8 * job->width)) break;
        size_t stop = ties_pass ? hk_min(end, bar.ties_end) : end;
        at = row->call->ops->collect(&list, job->order, job->width, row->values, at, stop, bar.key + !ties_pass);
        if (at < stop) bar = (threshold){row->call->ops->keep_best(&list, row->k), 0};
    }
    if (row->parts > 1 && list.count > row->k) row->call->ops->keep_best(&list, row->k);
    row->counts[part] = list.count;
}

static void collect_row(row_work *row, threshold guess) {
    hk_topk_list *list = &row->list;
    row->guess = guess;
    hk_parallel(row->parts, collect_part, row);
    list->count = row->counts[0];
    for (size_t part = 1; part < row->parts; list->count += row->counts[part++]) {
        size_t start = part * (list->capacity / row->parts), bytes = row->counts[part] * sizeof *list->keys;
        memmove(list->keys + list->count, list->keys + start, bytes);
        memmove(list->indices + list->count, list->indices + start, bytes);
    }
}

HK_HD void write_values(const row_work *row, size_t width, char *restrict out) {
    const hk_topk_job *job = row->call->job;
    const uint64_t *indices = row->list.indices;
    for (size_t i = 0; i < row->k; i++) memcpy(out + i * width, row->values + indices[i] * width, width);
    for (size_t i = row->k; i < job->k; i++) memcpy(out + i * width, &job->padding, width);
}

static void write_row(const row_work *row, size_t number) {
    const hk_topk_job *job = row->call->job;
    if (job->indices) {
        int64_t *out = job->indices + number * job->k;
        memcpy(out, row->list.indices, row->k * sizeof *out);
        for (size_t i = row->k; i < job->k; i++) out[i] = -1;
    }
    if (!job->values) return;
    char *out = (char *)job->values + number * job->k * job->width;
    switch (job->width) {
    case 1: write_values(row, 1, out); break;
    case 2: write_values(row, 2, out); break;
    case 4: write_values(row, 4, out); break;
    default: write_values(row, 8, out);
    }
}

static void select_row(const cpu_call *call, size_t number, hk_topk_span span, size_t parts, hk_topk_list list) {
    const hk_topk_job *job = call->job;
    size_t counts[HK_MAX_THREADS];
    row_work row = {call, NULL, span.length, hk_min(job->k, span.length), parts, list, EVERYTHING, counts};
    if (row.k) {
        row.values = (const char *)job->in + span.first * job->width;
        collect_row(&row, guess_threshold(&row));
        if (row.list.count < row.k) collect_row(&row, EVERYTHING);
        if (row.list.count > row.k) call->ops->keep_best(&row.list, row.k);
        if (job->sorted) call->ops->sort(&row.list);
    }
    write_row(&row, number);
}

static void select_whole_rows(void *context, size_t thread) {
    cpu_call *call = context;
    const hk_topk_job *job = call->job;
    size_t capacity = list_capacity(call->longest_whole, job->k, 1);
    hk_topk_list list = list_in(call->memory + 4 * capacity * thread, capacity);
    for (size_t first; (first = atomic_fetch_add(&call->next_row, call->batch)) < job->rows;)
        for (size_t number = first; number < hk_min(first + call->batch, job->rows); number++) {
            hk_topk_span span = hk_topk_span_of(job, number);
            if (span.length < call->shared_length) select_row(call, number, span, 1, list);
        }
}

static size_t parts_for(const hk_topk_job *job, size_t length) {
    size_t worth = job->method.path == HK_TOPK_TEAMS ? length : length / THREAD_ELEMENTS;
    return hk_max(hk_min(hk_thread_count(), worth), 1);
}

static size_t shared_length(const hk_topk_job *job) {
    size_t threads = hk_thread_count();
    if (job->method.path == HK_TOPK_BLOCKS || threads <= 1) return SIZE_MAX;
    if (job->method.path == HK_TOPK_TEAMS) return 1;
    size_t total = 0;
    for (size_t number = 0; number < job->rows; number++) total += hk_topk_span_of(job, number).length;
    return hk_max(2 * THREAD_ELEMENTS, total / threads + 1);
}

static hk_status run(hk_queue queue, const hk_topk_job *job, void *scratch) {
    (void)queue, (void)scratch;
    cpu_call call = {.job = job, .ops = HK_ISA_PICK(hk_topk_lists), .shared_length = shared_length(job)};
    size_t whole_rows = 0, whole_work = 0, capacity = 0;
    for (size_t number = 0; number < job->rows; number++) {
        size_t length = hk_topk_span_of(job, number).length;
        if (length >= call.shared_length) {
            capacity = hk_max(capacity, list_capacity(length, job->k, parts_for(job, length)));
        } else {
            call.longest_whole = hk_max(call.longest_whole, length);
            whole_rows++;
            whole_work += length + job->k;
        }
    }
    call.threads = hk_min(hk_min(hk_thread_count(), whole_rows), hk_ceil_div(whole_work, THREAD_ELEMENTS));
    call.batch = hk_ceil_div(BATCH_ELEMENTS, 1 + whole_work / hk_max(whole_rows, 1));
    capacity = hk_max(capacity, call.threads * list_capacity(call.longest_whole, job->k, 1));
    size_t bytes = capacity * 4 * sizeof *call.memory;
    /* Large lists are written once, so page faults would be most of their cost without huge pages. */
    bool huge = bytes > HUGE_BYTES;
    HK_TRY(huge ? hk_runtime_cpu.alloc(bytes, &call.memory) : hk_malloc(bytes, 1, &call.memory));

    hk_parallel(call.threads, select_whole_rows, &call);
    for (size_t number = 0; number < job->rows && whole_rows < job->rows; number++) {
        hk_topk_span span = hk_topk_span_of(job, number);
        if (span.length < call.shared_length) continue;
        size_t parts = parts_for(job, span.length);
        select_row(&call, number, span, parts, list_in(call.memory, list_capacity(span.length, job->k, parts)));
    }
    huge ? hk_runtime_cpu.free(call.memory, bytes) : free(call.memory);
    return HK_OK;
}

static hk_status scratch_bytes(int device, const hk_topk_job *job, size_t *bytes) {
    (void)device, (void)job;
    *bytes = 0;
    return HK_OK;
}

const hk_topk_backend hk_topk_cpu = {scratch_bytes, run};
