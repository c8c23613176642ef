/* The model's queries of ordered tables. The reference walks the sorted array. */
#include "model_parts.h"
#include "numbers.h"

#include <math.h>

model_call *const model_queries[MODEL_QUERIES] = {model_floor,     model_ceil,    model_rank, model_count,  model_range,
                                                  model_aggregate, model_running, model_topk, model_regroup};

/* ids[r] is the stored id of rank r; ranks[id] counts the stored ids below `id`, which may be the universe. */
typedef struct {
    uint32_t *ids, *ranks;
} listing;

static listing listing_open(const model *m) {
    listing list = {allocate(m->stored, sizeof(uint32_t)), allocate(m->config.universe + 1, sizeof(uint32_t))};
    for (uint32_t id = 0, rank = 0; id < m->config.universe; list.ranks[++id] = rank)
        if (m->entries[id].row) list.ids[rank++] = id;
    return list;
}

static void listing_close(listing *list) {
    free(list->ids);
    free(list->ranks);
}

static size_t draw_below(model *m, size_t bound) { return test_random(&m->random) % bound; }

static column keys_output(const model *m, size_t n) {
    return m->flags & NO_MASK ? (column){0} : column_open(m, DEVICE_KEYS, NULL, n, n * length_at(&m->keys, 0));
}

static array integers_output(const model *m, size_t n) { return place_array(m, DEVICE_MASK, NULL, n * 8, 8); }

static void expect_integers(const model *m, array *output, const int64_t *right, const char *name) {
    size_t n = output->bytes / sizeof *right;
    int64_t *got = array_take(output);
    for (size_t i = 0; i < n; i++) expect(m, got[i] == right[i], "%s %zu is %ld, not %ld", name, i, got[i], right[i]);
    free(got);
}

/* ---- One key ---- */

typedef struct {
    hk_table *table;
    bool above, strict;
    column nearest;
} neighbour_call;

static hk_status read_neighbours(void *context, const void *keys, size_t n, void *rows, uint8_t *found,
                                 const void *fill, hk_stream stream) {
    neighbour_call *call = context;
    return (call->above ? hk_table_ceil : hk_table_floor)(call->table, keys, n, call->strict, argument(&call->nearest),
                                                          rows, found, fill, stream);
}

static bool in_one_entity(const model *m, size_t a, size_t b) {
    return m->config.key != HK_KEY_PAIR || !memcmp(string_at(&m->keys, a), string_at(&m->keys, b), sizeof(int64_t));
}

static void find_neighbours(model *m, bool above, unsigned flags) {
    static const char *const names[2][2] = {{"floor", "strict floor"}, {"ceil", "strict ceil"}};
    bool strict = draw_below(m, 2);
    hk_stream stream = model_begin(m, names[above][strict], flags);
    listing list = listing_open(m);
    uint32_t *answers = allocate(m->n, sizeof *answers), *nearest = allocate(m->n, sizeof *nearest);
    for (size_t i = 0; i < m->n; i++) {
        size_t id = m->ids[i], rank = above ? list.ranks[id + strict] : list.ranks[id + !strict] - (size_t)1;
        bool found = rank < m->stored && in_one_entity(m, id, list.ids[rank]);
        answers[i] = found ? list.ids[rank] : (uint32_t)m->config.universe;
        nearest[i] = found ? list.ids[rank] : m->ids[i];
    }
    neighbour_call call = {m->table, above, strict,
                           draw_below(m, 8) ? keys_output(m, m->n) : (column){.bytes.size = 0}};
    model_read(m, read_neighbours, &call, answers, stream);
    expect_keys(m, &call.nearest, nearest, m->n);
    listing_close(&list);
    free(answers);
    free(nearest);
}

void model_floor(model *m, unsigned flags) { find_neighbours(m, false, flags); }
void model_ceil(model *m, unsigned flags) { find_neighbours(m, true, flags); }

void model_rank(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "rank", flags);
    listing list = listing_open(m);
    column keys = column_of_keys(m, m->ids);
    array ranks = integers_output(m, m->n);
    int64_t *right = allocate(m->n, sizeof *right);
    for (size_t i = 0; i < m->n; i++) right[i] = list.ranks[m->ids[i]];
    expect_status(m, hk_table_rank(m->table, argument(&keys), m->n, ranks.data, stream), HK_OK);
    expect_integers(m, &ranks, right, "rank");
    column_close(&keys);
    listing_close(&list);
    free(right);
}

static hk_regroup_plan regroup(model *m, const uint32_t *ids, int64_t *order, hk_stream stream) {
    hk_regroup_plan plan = {.size = sizeof plan};
    column keys = column_of_keys(m, ids);
    expect_status(m, hk_table_regroup(m->table, argument(&keys), m->n, order, &plan, stream), HK_OK);
    column_close(&keys);
    return plan;
}

static int by_id(const void *a, const void *b) { return (int)(*(const uint32_t *)a - *(const uint32_t *)b); }

/* The order is a permutation, costs what the plan says, and is no worse than the given one or than key order. */
void model_regroup(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "regroup", flags);
    array output = integers_output(m, m->n);
    hk_regroup_plan plan = regroup(m, m->ids, output.data, stream);
    int64_t *order = array_take(&output);
    uint32_t *ids = allocate(m->n, sizeof *ids);
    bool *taken = allocate(m->n, sizeof *taken);
    for (size_t j = 0; j < m->n; j++) {
        expect(m, (size_t)order[j] < m->n && !taken[order[j]], "place %zu has query %ld", j, order[j]);
        taken[order[j]] = true;
        ids[j] = m->ids[order[j]];
    }
    hk_regroup_plan again = regroup(m, ids, NULL, stream);
    qsort(ids, m->n, sizeof *ids, by_id);
    uint64_t sorted = regroup(m, ids, NULL, stream).accesses_before;
    expect(m,
           again.accesses_before == plan.accesses_after && again.lower_bound == plan.lower_bound &&
               plan.lower_bound <= plan.accesses_after && plan.accesses_after <= hk_min(plan.accesses_before, sorted),
           "accesses: %lu before, %lu after, really %lu, %lu sorted, bound %lu", plan.accesses_before,
           plan.accesses_after, again.accesses_before, sorted, plan.lower_bound);
    free(order);
    free(ids);
    free(taken);
}

/* ---- Ranges ---- */

/* A range for each id of the batch: its ends, and the ranks of the rows in it, cut to a limit. */
typedef struct {
    listing list;
    column lo, hi;
    size_t *firsts;
    int64_t *counts, *offsets;
    size_t total;
} ranges;

static ranges ranges_open(model *m, size_t limit) {
    ranges r = {listing_open(m), .firsts = allocate(m->n, sizeof(size_t)), .counts = allocate(m->n, sizeof(int64_t)),
                .offsets = allocate(m->n + 1, sizeof(int64_t))};
    uint32_t *ends = allocate(m->n, sizeof *ends);
    for (size_t i = 0; i < m->n; i++) {
        size_t lo = m->ids[i], span = draw_below(m, 4) ? draw_below(m, m->span + 1) : m->span;
        ends[i] =
            (uint32_t)(draw_below(m, 16) || !i ? hk_min(lo + span, m->config.universe - 1) : lo - hk_min(lo, span));
        r.firsts[i] = r.list.ranks[lo];
        r.counts[i] = ends[i] < lo ? 0 : (int64_t)hk_min(r.list.ranks[ends[i] + 1] - r.firsts[i], limit);
        r.offsets[i + 1] = r.offsets[i] + r.counts[i];
    }
    r.total = (size_t)r.offsets[m->n];
    r.lo = column_of_keys(m, m->ids);
    r.hi = column_of_keys(m, ends);
    free(ends);
    return r;
}

static void ranges_close(ranges *r) {
    listing_close(&r->list);
    column_close(&r->lo);
    column_close(&r->hi);
    free(r->firsts);
    free(r->counts);
    free(r->offsets);
}

/* The ids of all the ranges' rows, end to end. */
static uint32_t *ranges_ids(const model *m, const ranges *r) {
    uint32_t *ids = allocate(r->total, sizeof *ids);
    for (size_t i = 0; i < m->n; i++)
        memcpy(ids + r->offsets[i], r->list.ids + r->firsts[i], (size_t)r->counts[i] * sizeof *ids);
    return ids;
}

void model_count(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "count", flags);
    ranges r = ranges_open(m, HK_NO_LIMIT);
    array counts = integers_output(m, m->n);
    expect_status(m, hk_table_count(m->table, argument(&r.lo), argument(&r.hi), m->n, counts.data, stream), HK_OK);
    expect_integers(m, &counts, r.counts, "count");
    ranges_close(&r);
}

static column rows_output(const model *m, const uint32_t *ids, size_t n) {
    size_t bytes = 0;
    for (size_t i = 0; i < n; i++) bytes += m->entries[ids[i]].length;
    return m->flags & NO_ROWS ? (column){0} : column_open(m, DEVICE_ROWS, NULL, n, bytes);
}

static void expect_rows(const model *m, column *rows, const uint32_t *ids, size_t n) {
    if (!rows->data.data) return;
    strings got = column_take(m, rows, n);
    for (size_t i = 0; i < n; i++) expect_row(m, &got, i, ids[i], m->entries[ids[i]].row, m->entries[ids[i]].length);
    strings_close(&got);
}

void model_range(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "range", flags);
    size_t limit = draw_below(m, 3) ? HK_NO_LIMIT : draw_below(m, m->span + 2);
    ranges r = ranges_open(m, limit);
    uint32_t *ids = ranges_ids(m, &r);
    column keys = keys_output(m, r.total), rows = rows_output(m, ids, r.total);
    array offsets = integers_output(m, m->n + 1);
    bool wanted = keys.data.data || rows.data.data;
    /* First with too few entries, then with too few bytes, then with enough. */
    for (int way = draw_below(m, 4) || m->retry ? 2 : 0; way < 3; way++) {
        size_t total = wanted ? r.total : 0;
        if (way == 0 && !total) continue;
        if (way == 1 && !(rows.offsets.data && rows.data.bytes)) continue;
        total -= way == 0;
        rows.bytes.size -= way == 1;
        expect_status(m,
                      hk_table_range(m->table, argument(&r.lo), argument(&r.hi), m->n, limit, argument(&keys),
                                     argument(&rows), offsets.data, &total, stream),
                      way < 2 ? HK_ESPACE : HK_OK);
        expect(m, total == r.total, "the total is %zu, not %zu", total, r.total);
        expect(m, rows.bytes.size == rows.data.bytes, "it asked for %zu bytes, not %zu", rows.bytes.size,
               rows.data.bytes);
    }
    expect_integers(m, &offsets, r.offsets, "offset");
    expect_keys(m, &keys, ids, r.total);
    expect_rows(m, &rows, ids, r.total);
    ranges_close(&r);
    free(ids);
}

/* ---- Numbers ---- */

typedef struct {
    hk_op op;
    hk_dtype in, out;
    long double value, magnitude;
    __int128 whole;
    size_t count;
} fold;

static fold fold_draw(model *m) {
    static const hk_op ops[] = {HK_OP_SUM, HK_OP_SUM, HK_OP_MIN, HK_OP_MAX, HK_OP_MEAN, HK_OP_COUNT};
    hk_dtype in = m->config.dtype, sum = number_is_float(in) ? HK_FLOAT64 : number_is_signed(in) ? HK_INT64 : HK_UINT64;
    hk_op op = ops[draw_below(m, HK_COUNT(ops))];
    fold start = {op, in,
                  .out = op == HK_OP_SUM     ? sum
                         : op == HK_OP_MEAN  ? HK_FLOAT64
                         : op == HK_OP_COUNT ? HK_INT64
                                             : in};
    long double most = ldexpl(1, 8 * (int)hk_dtype_bytes(in) - number_is_signed(in));
    if (op == HK_OP_MIN) start.value = number_is_float(in) ? INFINITY : most - 1;
    if (op == HK_OP_MAX) start.value = number_is_float(in) ? -INFINITY : number_is_signed(in) ? -most : 0;
    hk_dtype told;
    assert_status(hk_aggregate_dtype(in, op, &told), in == HK_BYTES ? HK_EINVAL : HK_OK);
    if (in != HK_BYTES) assert_int_equal(told, start.out);
    return start;
}

static long double number_at(const model *m, size_t id, size_t nth) {
    return number_value(m->config.dtype, m->entries[id].row + nth * hk_dtype_bytes(m->config.dtype));
}

static void fold_in(fold *f, long double x) {
    if (isnan(x)) return;
    f->count++;
    f->magnitude += fabsl(x);
    if (f->op == HK_OP_MIN || f->op == HK_OP_MAX) {
        if (f->op == HK_OP_MIN ? x < f->value : x > f->value) f->value = x;
    } else if (number_is_float(f->in)) {
        f->value += x;
    } else {
        f->value = (long double)(f->whole += x < 0 ? (__int128)(int64_t)x : (__int128)(uint64_t)x);
    }
}

/* What a call must write, and by how much it may be off: only a mean rounds. */
typedef struct {
    long double value, slack;
} result;

static result fold_result(const fold *f, hk_status *status) {
    bool fits = f->out == HK_INT64 ? f->whole == (int64_t)f->whole : f->whole == (uint64_t)f->whole;
    if (f->op == HK_OP_SUM && !fits) *status = HK_ELIMIT;
    if (f->op == HK_OP_MEAN) return (result){f->count ? f->value / f->count : NAN, f->magnitude * 0x1p-50L};
    return (result){.value = f->op == HK_OP_COUNT ? f->count : f->value};
}

static size_t columns_of(const model *m) { return hk_max(m->config.dim, 1); }

/* Gives a result for each range, or if `running` for each of their rows, and the status that the call must have. */
static result *fold_ranges(const model *m, const ranges *r, fold start, bool running, hk_status *status) {
    size_t columns = columns_of(m);
    result *results = allocate(running ? r->total : m->n, columns * sizeof *results);
    *status = start.in == HK_BYTES ? HK_EINVAL : HK_OK;
    for (size_t at = 0; at < m->n * columns && *status == HK_OK; at++) {
        size_t i = at / columns, c = at % columns;
        fold f = start;
        for (size_t k = 0; k < (size_t)r->counts[i]; k++) {
            fold_in(&f, number_at(m, r->list.ids[r->firsts[i] + k], c));
            if (running) results[((size_t)r->offsets[i] + k) * columns + c] = fold_result(&f, status);
        }
        if (!running) results[at] = fold_result(&f, status);
    }
    return results;
}

static array values_output(const model *m, hk_dtype dtype, size_t rows) {
    size_t each = hk_max(hk_dtype_bytes(dtype), 1);
    return place_array(m, DEVICE_ROWS, NULL, rows * columns_of(m) * each, each);
}

static void expect_values(const model *m, array *values, const fold *f, const result *right, hk_status status) {
    size_t each = hk_dtype_bytes(f->out), n = status == HK_OK ? values->bytes / each : 0;
    uint8_t *bytes = array_take(values);
    for (size_t i = 0; i < n; i++) {
        long double got = number_value(f->out, bytes + i * each), value = right[i].value;
        expect(m, got == value || fabsl(got - value) <= right[i].slack || (isnan(got) && isnan(value)),
               "%s %zu of %zu is %.20Lg, not %.20Lg", hk_op_name(f->op), i, n, got, value);
    }
    free(bytes);
}

void model_aggregate(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "aggregate", flags);
    ranges r = ranges_open(m, HK_NO_LIMIT);
    fold start = fold_draw(m);
    hk_status status;
    result *right = fold_ranges(m, &r, start, false, &status);
    array values = values_output(m, start.out, m->n);
    expect_status(
        m, hk_table_aggregate(m->table, argument(&r.lo), argument(&r.hi), m->n, start.op, values.data, stream), status);
    expect_values(m, &values, &start, right, status);
    ranges_close(&r);
    free(right);
}

void model_running(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "running", flags);
    ranges r = ranges_open(m, HK_NO_LIMIT);
    fold start = fold_draw(m);
    hk_status status;
    result *right = fold_ranges(m, &r, start, true, &status);
    uint32_t *ids = ranges_ids(m, &r);
    column keys = keys_output(m, r.total);
    array values = values_output(m, start.out, r.total), offsets = integers_output(m, m->n + 1);
    for (int short_by = status == HK_OK && r.total && !m->retry && !draw_below(m, 4); short_by >= 0; short_by--) {
        size_t total = r.total - (size_t)short_by;
        expect_status(m,
                      hk_table_running(m->table, argument(&r.lo), argument(&r.hi), m->n, start.op, argument(&keys),
                                       values.data, offsets.data, &total, stream),
                      short_by ? HK_ESPACE : status);
        expect(m, total == r.total, "the total is %zu, not %zu", total, r.total);
    }
    expect_values(m, &values, &start, right, status);
    if (status == HK_OK) {
        expect_integers(m, &offsets, r.offsets, "offset");
        expect_keys(m, &keys, ids, r.total);
    }
    array_free(&offsets);
    column_close(&keys);
    ranges_close(&r);
    free(right);
    free(ids);
}

typedef struct {
    long double value;
    uint32_t id;
} candidate;

static int best_first(const void *a, const void *b) {
    const candidate *x = a, *y = b;
    return x->value != y->value ? (x->value < y->value) - (x->value > y->value) : by_id(&x->id, &y->id);
}

/* Within one range, which starts at the batch's first id. Either end may be left open. */
void model_topk(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "topk", flags);
    size_t lo = m->n ? m->ids[0] : 0, hi = hk_min(lo + m->span, m->config.universe - 1), n = 0;
    if (lo && !draw_below(m, 16)) hi = lo - 1;
    hk_table_topk_options options = {sizeof options, draw_below(m, columns_of(m)), draw_below(m, 2),
                                     draw_below(m, 4) ? string_at(&m->keys, lo) : NULL,
                                     draw_below(m, 4) ? string_at(&m->keys, hi) : NULL};
    size_t k = model_draw_size(m, m->config.universe), end = options.hi ? hi + 1 : m->config.universe;
    candidate *candidates = allocate(m->stored, sizeof *candidates);
    for (size_t id = options.lo ? lo : 0; m->row_bytes && id < end; id++) {
        long double value = m->entries[id].row ? number_at(m, id, options.column) : NAN;
        if (!isnan(value)) candidates[n++] = (candidate){options.smallest ? -value : value, (uint32_t)id};
    }
    qsort(candidates, n, sizeof *candidates, best_first);
    uint32_t *ids = allocate(n = hk_min(n, k), sizeof *ids);
    for (size_t i = 0; i < n; i++) ids[i] = candidates[i].id;
    column keys = keys_output(m, n), rows = m->row_bytes ? rows_output(m, ids, n) : (column){0};
    size_t given = n;
    expect_status(m, hk_table_topk(m->table, k, argument(&keys), argument(&rows), &given, &options, stream),
                  m->row_bytes ? HK_OK : HK_EINVAL);
    expect(m, given == n, "there are %zu results, not %zu", given, n);
    expect_keys(m, &keys, ids, n);
    expect_rows(m, &rows, ids, n);
    free(candidates);
    free(ids);
}
