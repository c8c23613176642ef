/* Top-k on the CPU. One pass collects what passes a guessed threshold, which rises whenever the list fills; radix
 * select does the rest. Threads take whole rows, or share a row that is a large part of the work. */
#include "base/mix.h"
#include "device/shares.h"
#include "topk/list.h"
#include "topk/topk.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    SHORTEST_SAMPLED = 512,
    LONGEST_READ_TWICE = 8192,
    FEW = 24, /* Sorting so many is quicker than selecting from them. */
    STREAMED_RESULTS = 2048,
    LIST_SLACK = 4096,
    ROW_ELEMENTS = 128, /* Any row costs as much as so many more elements. */
    TINY_BATCH = 512,   /* rows */
    HUGE_BYTES = 32 << 20,
    THREAD_ELEMENTS = 1 << 16, /* A smaller part of a row is not worth a thread. */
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
    hk_topk_row input;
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

/* Fills the list with one random element from each of many equal stretches. Returns how many of them should be among
 * the best k. */
static float draw_sample(const row_work *row, hk_topk_list *list) {
    size_t spacing = row->length / sample_count(row->length);
    list->count = hk_min(row->length / spacing, list->capacity);
    for (size_t i = 0; i < list->count; i++)
        list->indices[i] = i * spacing + hk_mul_high(hk_mix(i + HK_GOLDEN), spacing);
    for (size_t i = 0; i < list->count; i++)
        list->keys[i] = hk_order_at(row->input.order, row->input.width, row->input.values, list->indices[i]);
    return (float)row->k / (float)spacing;
}

/* Keeps the list's best k, and gives the threshold that just they pass. */
static threshold cut_list(const row_work *row, hk_topk_list *list, size_t k) {
    uint64_t key = row->call->ops->keep_best(list, k);
    while (list->keys[k - 1] != key) k--;
    return (threshold){key, list->indices[k - 1] + 1};
}

static threshold guess_threshold(const row_work *row) {
    hk_topk_guess guess = row->call->job->method.guess;
    if (guess == HK_GUESS_NEVER || row->length < HK_LIST_STEP) return EVERYTHING;
    if (row->length <= LONGEST_READ_TWICE && row->k <= HK_LIST_LANES / 2)
        return (threshold){row->call->ops->sure_bar(&row->input, row->length, row->k), SIZE_MAX};
    if (row->length < SHORTEST_SAMPLED) return EVERYTHING;
    hk_topk_list sample = row->list;
    float expected = draw_sample(row, &sample);
    size_t rank = hk_topk_guess_rank(guess, expected, sample.count);
    return rank <= sample.count ? cut_list(row, &sample, rank) : EVERYTHING;
}

/* Collects from `at` up to `end`, or until the list is full, and returns how far it came. */
static size_t collect_passing(const row_work *row, hk_topk_list *list, size_t at, size_t end, threshold bar) {
    size_t ties_end = hk_min(bar.ties_end, end);
    if (at < ties_end) at = row->call->ops->collect(list, &row->input, at, ties_end, bar.key, UINT64_MAX);
    if (at < ties_end || at == end) return at;
    if (bar.key == UINT64_MAX >> (64 - 8 * row->input.width)) return end;
    return row->call->ops->collect(list, &row->input, at, end, bar.key + 1, UINT64_MAX);
}

static void collect_into(const row_work *row, hk_topk_list *list, size_t at, size_t end, threshold bar) {
    while ((at = collect_passing(row, list, at, end, bar)) < end) bar = cut_list(row, list, row->k);
}

static void collect_part(void *context, size_t part) {
    const row_work *row = context;
    const hk_topk_list *whole = &row->list;
    size_t capacity = whole->capacity / row->parts, start = part * capacity,
           each = hk_ceil_div(row->length, row->parts);
    hk_topk_list list = {whole->keys + start, whole->indices + start, whole->spare_keys + start, NULL, 0, capacity};
    collect_into(row, &list, part * each, hk_min((part + 1) * each, row->length), row->guess);
    if (list.count > row->k) row->call->ops->keep_best(&list, row->k);
    row->counts[part] = list.count;
}

static void collect_row(row_work *row, threshold guess) {
    hk_topk_list *list = &row->list;
    list->count = 0;
    if (row->parts == 1) {
        collect_into(row, list, 0, row->length, guess);
        return;
    }
    row->guess = guess;
    hk_parallel(row->parts, collect_part, row);
    list->count = row->counts[0];
    for (size_t part = 1; part < row->parts; list->count += row->counts[part++]) {
        size_t start = part * (list->capacity / row->parts), bytes = row->counts[part] * sizeof *list->keys;
        memmove(list->keys + list->count, list->keys + start, bytes);
        memmove(list->indices + list->count, list->indices + start, bytes);
    }
}

HK_HD void gather(char *restrict out, const char *values, size_t width, const uint64_t *indices, size_t count) {
    for (size_t i = 0; i < count; i++) memcpy(out + i * width, values + indices[i] * width, width);
}

static void write_results(const row_work *row, size_t slot, const uint64_t *indices, size_t count) {
    const hk_topk_job *job = row->call->job;
    if (job->indices) memcpy(job->indices + slot, indices, count * sizeof *indices);
    if (!job->values) return;
    char *out = (char *)job->values + slot * job->width;
    switch (job->width) {
    case 1: gather(out, row->input.values, 1, indices, count); break;
    case 2: gather(out, row->input.values, 2, indices, count); break;
    case 4: gather(out, row->input.values, 4, indices, count); break;
    default: gather(out, row->input.values, 8, indices, count);
    }
}

static void select_by_list(row_work *row, size_t slot) {
    const hk_topk_list_ops *ops = row->call->ops;
    collect_row(row, guess_threshold(row));
    if (row->list.count < row->k) collect_row(row, EVERYTHING);
    bool few = row->list.count <= FEW;
    if (row->list.count > row->k && !few) ops->keep_best(&row->list, row->k);
    if (row->call->job->sorted || row->list.count > row->k) ops->sort(&row->list);
    write_results(row, slot, row->list.indices, row->k);
}

/* Finds the kth element among those between two guesses, without listing the better ones. False if it is not there. */
static bool bracket_kth(const row_work *row, threshold *kth) {
    const hk_topk_list_ops *ops = row->call->ops;
    hk_topk_list list = row->list;
    float expected = draw_sample(row, &list);
    size_t samples = list.count, mean = (size_t)expected;
    size_t margin = 2 + (size_t)(3 * sqrtf(expected * (float)(row->length - row->k) / (float)row->length));
    size_t rank = row->call->job->method.guess == HK_GUESS_TOO_HIGH ? 1 : mean + margin;
    uint64_t low = rank <= samples ? ops->keep_best(&list, rank) : 0;
    if (mean <= margin) return false;
    uint64_t high = ops->keep_best(&list, hk_min(mean - margin, list.count));
    list.count = 0;
    if (low == high || ops->collect(&list, &row->input, 0, row->length, low, high) < row->length) return false;
    size_t above = ops->count_above(&row->input, row->length, high);
    if (above >= row->k || above + list.count < row->k) return false;
    *kth = cut_list(row, &list, row->k - above);
    return true;
}

/* For much of a row in any order, where a list of the results would cost more than finding them. */
static bool select_by_streaming(const row_work *row, size_t slot) {
    const hk_topk_job *job = row->call->job;
    threshold kth = EVERYTHING;
    if (job->sorted || row->k < row->length / 4 || row->length < SHORTEST_SAMPLED ||
        job->method.guess == HK_GUESS_NEVER)
        return false;
    if (row->k < row->length && !bracket_kth(row, &kth)) return false;
    hk_topk_list list = {.indices = row->list.indices, .capacity = hk_min(row->list.capacity, STREAMED_RESULTS)};
    for (size_t at = 0; at < row->length; slot += list.count) {
        list.count = 0;
        at = collect_passing(row, &list, at, row->length, kth);
        write_results(row, slot, list.indices, list.count);
    }
    return true;
}

static void select_row(const cpu_call *call, size_t number, hk_topk_span span, size_t parts, hk_topk_list list) {
    const hk_topk_job *job = call->job;
    size_t counts[HK_MAX_THREADS], k = hk_min(job->k, span.length), slot = number * job->k;
    if (k) {
        hk_topk_row input = {(const char *)job->in + span.first * job->width, job->width, job->order};
        row_work row = {call, input, span.length, k, parts, list, EVERYTHING, counts};
        if (!select_by_streaming(&row, slot)) select_by_list(&row, slot);
    }
    for (size_t i = slot + k; i < slot + job->k; i++) {
        if (job->indices) job->indices[i] = -1;
        if (job->values) memcpy((char *)job->values + i * job->width, &job->padding, job->width);
    }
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

static void select_tiny_rows(void *context, size_t task) {
    const hk_topk_job *job = context;
    HK_ISA_PICK(hk_topk_lists)->select_tiny(job, task * TINY_BATCH, hk_min((task + 1) * TINY_BATCH, job->rows));
}

static hk_status run(hk_queue queue, const hk_topk_job *job, void *scratch) {
    (void)queue, (void)scratch;
    const size_t longest_tiny = job->k == 1 ? HK_LONGEST_FOR_BEST : HK_LIST_STEP - 1;
    if (job->length <= longest_tiny && !hk_topk_is_ragged(job) && job->method.path == HK_TOPK_BY_LENGTH) {
        hk_parallel_shares(hk_ceil_div(job->rows, TINY_BATCH), select_tiny_rows, (void *)job);
        return HK_OK;
    }
    cpu_call call = {.job = job, .ops = HK_ISA_PICK(hk_topk_lists), .shared_length = shared_length(job)};
    size_t whole_rows = 0, whole_work = 0, capacity = 0;
    for (size_t number = 0; number < job->rows; number++) {
        size_t length = hk_topk_span_of(job, number).length;
        if (length >= call.shared_length) {
            capacity = hk_max(capacity, list_capacity(length, job->k, parts_for(job, length)));
        } else {
            call.longest_whole = hk_max(call.longest_whole, length);
            whole_rows++;
            whole_work += length + job->k + ROW_ELEMENTS;
        }
    }
    call.threads = hk_min(hk_min(hk_thread_count(), whole_rows), hk_ceil_div(whole_work, BATCH_ELEMENTS));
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

const hk_topk_backend hk_topk_cpu = {.scratch_bytes = scratch_bytes, .run = run};
