#include "cli/sort.h"

#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/tell.h"

typedef struct {
    const hk_sheet *sheet;
    hk_key_lister *list;
    const void *context;
    uint64_t *keys;
} listing;

static void list_piece(void *context, size_t i) {
    const listing *job = context;
    const hk_piece *piece = hk_piece_at(job->sheet, i);
    job->list(job->context, piece, job->keys + piece->first_row * job->sheet->key_count);
}

static hk_status take_array(hk_arena *arena, size_t count, size_t each, void *out) {
    HK_TRY(hk_arena_take(arena, count, each, out));
    hk_parallel_touch(*(void **)out, count * each);
    return HK_OK;
}

hk_status hk_sort_rows(const hk_sheet *sheet, hk_key_type key, hk_key_lister *list, const void *context,
                       hk_arena *arena, hk_sorted *sorted) {
    size_t n = sheet->rows;
    if (n > UINT32_MAX)
        return hk_fail(HK_ELIMIT, "%s has %zu rows, and at most %u can be sorted", sheet->path, n, UINT32_MAX);
    HK_TRY(take_array(arena, n, sheet->key_count * sizeof *sorted->highs, &sorted->highs));
    HK_TRY(take_array(arena, n, sizeof *sorted->items, &sorted->items));
    sorted->lows = sorted->highs + n;
    listing job = {sheet, list, context, NULL};
    hk_arena unsorted = {0};
    HK_TRY(take_array(&unsorted, n, sheet->key_count * sizeof *job.keys, &job.keys));
    hk_parallel(hk_piece_count(sheet), list_piece, &job);
    hk_status status = hk_tree_cpu.sort((hk_queue){.device = HK_CPU, .stream = HK_HOST}, key, job.keys, n, sorted);
    hk_arena_free(&unsorted);
    return status;
}

typedef struct {
    const hk_sheet *sheet;
    hk_key_type key;
    atomic_bool descends;
} ascent;

static void climb_piece(void *context, size_t i) {
    ascent *job = context;
    const hk_piece *piece = hk_piece_at(job->sheet, i), *before = i ? hk_piece_at(job->sheet, i - 1) : piece;
    hk_tree_key last = hk_ordered_key(job->key, before->keys, i ? before->rows - 1 : 0);
    bool ascends = !job->descends;
    for (size_t row = !i; ascends && row < piece->rows; row++) {
        hk_tree_key key = hk_ordered_key(job->key, piece->keys, row);
        ascends = hk_key_below(last, key);
        last = key;
    }
    if (!ascends) job->descends = true;
}

bool hk_keys_ascend(const hk_sheet *sheet, hk_key_type key) {
    ascent job = {.sheet = sheet, .key = key};
    hk_parallel(hk_piece_count(sheet), climb_piece, &job);
    return !job.descends;
}

/* One thread's own. */
typedef struct {
    hk_buffer keys;
    hk_strings rows; /* Numbers are in its data. */
} slice;

typedef struct {
    const hk_sheet *sheet;
    const hk_table_options *options;
    hk_sorted sorted;
    hk_outlet *outlet;
    size_t slice_rows;
    slice slices[HK_MAX_THREADS];
} gathering;

static inline hk_tree_key sorted_key(const hk_sorted *sorted, size_t words, size_t i) {
    return (hk_tree_key){sorted->highs[i], words == 2 ? sorted->lows[i] : 0};
}

/* Rows lie anywhere, so a few dozen are asked for before the first is copied. */
static hk_status copy_rows(const gathering *job, const uint32_t *rows, size_t n, hk_strings *out) {
    enum { AHEAD = 64 };
    const hk_sheet *sheet = job->sheet;
    const size_t dim = sheet->value_count;
    const bool is_text = job->options->dtype == HK_BYTES;
    if (!is_text) HK_TRY(hk_buffer_resize(&out->data, n * dim * sizeof(uint64_t)));
    uint64_t *next = (uint64_t *)out->data.data;
    for (size_t first = 0; first < n; first += AHEAD) {
        hk_text places[AHEAD];
        size_t count = hk_min(AHEAD, n - first);
        for (size_t i = 0; i < count; i++) {
            size_t row = rows[first + i];
            const hk_piece *piece = hk_piece_of(sheet, &row);
            places[i] = is_text ? hk_text_at(&piece->columns[sheet->key_count].texts, row)
                                : (hk_text){(const char *)(piece->values + row * dim), dim * sizeof(uint64_t)};
            __builtin_prefetch(places[i].data);
            __builtin_prefetch(places[i].data + places[i].size - !!places[i].size);
        }
        for (size_t i = 0; is_text && i < count; i++) HK_TRY(hk_strings_add(out, places[i].data, places[i].size));
        for (size_t i = 0; !is_text && i < count; i++, next += dim) memcpy(next, places[i].data, places[i].size);
    }
    return HK_OK;
}

static hk_status gather_slice(const gathering *job, size_t first, slice *own, size_t *count) {
    const hk_sorted sorted = job->sorted;
    const size_t words = job->sheet->key_count, rows = job->sheet->rows, end = hk_min(first + job->slice_rows, rows);
    hk_strings_clear(&own->rows);
    HK_TRY(hk_buffer_resize(&own->keys, (end - first) * words * sizeof(uint64_t)));
    size_t n = 0;
    for (size_t at = first; at < end; at++) {
        hk_tree_key key = sorted_key(&sorted, words, at);
        hk_tree_key_store((unsigned)words, job->options->key, own->keys.data, n, key);
        sorted.items[first + n] = sorted.items[at];
        n += at + 1 == rows || !hk_keys_equal(key, sorted_key(&sorted, words, at + 1));
    }
    *count = n;
    return copy_rows(job, sorted.items + first, n, &own->rows);
}

static hk_status give_slice(void *context, size_t i, size_t worker) {
    gathering *job = context;
    slice own = job->slices[worker];
    size_t n = 0;
    hk_status status = gather_slice(job, i * job->slice_rows, &own, &n);
    job->slices[worker] = own;
    hk_bytes view = hk_strings_view(&own.rows);
    return hk_pour(job->outlet, i, status,
                   (hk_items){own.keys.data, job->options->dtype == HK_BYTES ? &view : view.data, n});
}

static void copy_keys(const void *sheet, const hk_piece *piece, uint64_t *keys) {
    memcpy(keys, piece->keys, piece->rows * ((const hk_sheet *)sheet)->key_count * sizeof *keys);
}

hk_status hk_give_sorted(const hk_sheet *sheet, const hk_table_options *options, hk_outlet *outlet) {
    enum { LIKELY_TEXT_BYTES = 64, SLICE_BYTES = 512 << 10 };
    size_t row_bytes = options->dtype == HK_BYTES ? LIKELY_TEXT_BYTES : hk_row_bytes(options);
    gathering job = {.sheet = sheet,
                     .options = options,
                     .outlet = outlet,
                     .slice_rows = hk_max(SLICE_BYTES / hk_max(row_bytes, 2 * sizeof(uint64_t)), 1)};
    hk_arena arena = {0};
    hk_show_progress("sorting", 0, 0);
    hk_status status = hk_sort_rows(sheet, options->key, copy_keys, sheet, &arena, &job.sorted);
    outlet->expected_rows = sheet->rows;
    if (status == HK_OK) status = hk_in_parallel(hk_ceil_div(sheet->rows, job.slice_rows), give_slice, &job);
    for (slice *s = job.slices; s < job.slices + HK_MAX_THREADS; s++) {
        hk_buffer_free(&s->keys);
        hk_strings_free(&s->rows);
    }
    hk_arena_free(&arena);
    return status;
}
