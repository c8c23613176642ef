#include "cli/sort.h"

#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/runs.h"
#include "cli/tell.h"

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
    alignas(64) hk_buffer keys;
    hk_strings rows; /* Numbers are in its data. */
    hk_bytes view;
} slice;

typedef struct {
    const hk_sheet *sheet;
    const hk_table_options *options;
    slice slices[HK_MAX_THREADS];
} gathering;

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

static hk_status gather_run(void *context, const hk_sorted *run, size_t count, size_t worker, hk_items *batch) {
    gathering *job = context;
    slice *own = &job->slices[worker];
    const hk_sorted sorted = *run;
    const size_t words = job->sheet->key_count;
    hk_strings_clear(&own->rows);
    HK_TRY(hk_buffer_resize(&own->keys, count * words * sizeof(uint64_t)));
    size_t n = 0;
    for (size_t at = 0; at < count; at++) {
        hk_tree_key key = hk_run_key(&sorted, words, at);
        hk_tree_key_store((unsigned)words, job->options->key, own->keys.data, n, key);
        sorted.items[n] = sorted.items[at];
        n += at + 1 == count || !hk_keys_equal(key, hk_run_key(&sorted, words, at + 1));
    }
    HK_TRY(copy_rows(job, sorted.items, n, &own->rows));
    own->view = hk_strings_view(&own->rows);
    *batch = (hk_items){own->keys.data, job->options->dtype == HK_BYTES ? &own->view : own->view.data, n};
    return HK_OK;
}

hk_status hk_give_sorted(const hk_sheet *sheet, const hk_table_options *options, hk_outlet *outlet) {
    enum { LIKELY_TEXT_BYTES = 64, RUN_BYTES = 512 << 10 };
    size_t row_bytes = options->dtype == HK_BYTES ? LIKELY_TEXT_BYTES : hk_row_bytes(options);
    size_t run_rows = hk_ceil_div(RUN_BYTES, hk_key_bytes(options) + row_bytes);
    gathering job = {.sheet = sheet, .options = options};
    hk_show_progress("sorting", 0, 0);
    outlet->expected_rows = sheet->rows;
    hk_status status = hk_sort_runs(&(hk_sorting){sheet, options->key, NULL, run_rows, gather_run, &job}, outlet);
    for (slice *s = job.slices; s < job.slices + HK_MAX_THREADS; s++) {
        hk_buffer_free(&s->keys);
        hk_strings_free(&s->rows);
    }
    return status;
}
