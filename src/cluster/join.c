/* Joining picks each result's source among the parts' answers, and then copies every wanted array by those picks. */
#include "cluster/split.h"

#include "base/shape.h"
#include "coll/channel.h"
#include "rows/key_order.h"
#include "rows/strings.h"
#include "table/sieve.h"
#include "tree/ranges.h"

static bool has_answered(const hk_part *part) { return part->state == HK_ANSWERED; }

/* ---- Copying ---- */

typedef struct {
    const hk_source *sources;
    size_t count;
    const void *arrays[HK_MAX_PES + 1]; /* each part's, of one field */
} selection;

HK_HD void copy_items(const selection *from, char *to, size_t width) {
    const hk_source *sources = from->sources;
    for (size_t i = 0, count = from->count; i < count; i++)
        memcpy(to + i * width,
               (const char *)from->arrays[hk_source_part(sources[i])] + hk_source_index(sources[i]) * width, width);
}

static void copy_numbers(const selection *from, void *to, size_t width) {
    if (width == sizeof(uint8_t))
        copy_items(from, to, sizeof(uint8_t));
    else if (width == sizeof(uint32_t))
        copy_items(from, to, sizeof(uint32_t));
    else if (width == sizeof(uint64_t))
        copy_items(from, to, sizeof(uint64_t));
    else
        copy_items(from, to, width);
}

static hk_span picked_string(const selection *from, size_t i) {
    return hk_string_at(from->arrays[hk_source_part(from->sources[i])], hk_source_index(from->sources[i]));
}

static hk_status measure_strings(const selection *from, const char *name, hk_bytes *to, hk_status status) {
    size_t room = to->size;
    to->size = 0;
    for (size_t i = 0; i < from->count; i++) to->size += picked_string(from, i).length;
    if (status != HK_OK || to->size <= room) return status;
    return hk_fail(HK_ESPACE, "%s has room for %zu bytes, and needs %zu", name, room, to->size);
}

static void copy_strings(const selection *from, const hk_bytes *to) {
    to->offsets[0] = 0;
    for (size_t i = 0; i < from->count; i++) {
        hk_span string = picked_string(from, i);
        if (string.length) memcpy((char *)to->data + to->offsets[i], string.data, string.length);
        to->offsets[i + 1] = to->offsets[i] + (int64_t)string.length;
    }
}

/* Measures every wanted result of that extent, and if all fit, and `status` is HK_OK, copies them. */
static hk_status copy_results(const hk_split *split, const hk_table_request *request, hk_extent extent,
                              const hk_buffer *sources, size_t count, hk_status status) {
    selection from;
    from.sources = (const hk_source *)sources->data;
    from.count = count;
    for (int copying = 0; copying < 2 && (!copying || status == HK_OK); copying++) HK_EACH_FIELD(field, request) {
            void *to = field->role == HK_RESULT && field->extent == extent ? *hk_field_array(request, field) : NULL;
            if (!to) continue;
            size_t width = hk_field_layout(split->options, request, field).item_bytes;
            for (size_t i = 0; i <= split->count; i++)
                from.arrays[i] = *hk_field_array(&split->parts[i].request, field);
            if (!copying && !width) status = measure_strings(&from, field->name, to, status);
            if (copying && !width) copy_strings(&from, to);
            if (copying && width) copy_numbers(&from, to, width);
        }
    return status;
}

hk_status hk_join_each(const hk_split *split, const hk_table_request *request) {
    return copy_results(split, request, HK_EACH_KEY, &split->routes, request->n, HK_OK);
}

/* ---- Picking ---- */

static hk_span key_at(const hk_split *split, size_t part, size_t i) {
    size_t width = split->table->shape.key_bytes;
    void *keys = split->parts[part].request.out_keys;
    return width ? (hk_span){(uint8_t *)keys + i * width, width} : hk_string_at(keys, i);
}

hk_status hk_join_nearest(hk_split *split, const hk_table_request *request) {
    HK_TRY(hk_buffer_resize(&split->picks, request->n * sizeof(hk_source)));
    bool wants_lowest = request->verb == HK_DO_CEIL;
    for (size_t i = 0; i < request->n; i++) {
        size_t best = 0;
        for (size_t part = 1; part < split->count; part++)
            if (split->parts[part].request.mask[i] &&
                (!split->parts[best].request.mask[i] ||
                 hk_key_is_lower(split->options->key, key_at(split, part, i), key_at(split, best, i)) == wants_lowest))
                best = part;
        ((hk_source *)split->picks.data)[i] = hk_source_at(best, i);
    }
    return copy_results(split, request, HK_EACH_KEY, &split->picks, request->n, HK_OK);
}

/* What is left of one part's list. */
typedef struct {
    size_t part, at, end;
    uint64_t lead; /* Of two runs, the lower goes first; if they are equal, the lower key. */
} run;

typedef struct {
    const hk_split *split;
    const hk_table_request *request;
    hk_join_order order;
    hk_order scores;
    size_t count;
    run runs[HK_MAX_PES]; /* a heap, with the one that goes first on top */
} merger;

static inline uint64_t lead_of(const merger *self, size_t part, size_t at) {
    const hk_shape *shape = &self->split->table->shape;
    const hk_table_request *answer = &self->split->parts[part].request;
    if (self->order == HK_AS_THEY_COME) return part;
    if (self->order == HK_IN_KEY_ORDER)
        return hk_ordered_word(shape->key, ((const uint64_t *)answer->out_keys)[at * (shape->key_bytes / 8)]);
    return ~(uint64_t)hk_order_at(self->scores, hk_dtype_bytes(shape->dtype), answer->out_rows,
                                  at * shape->numbers + self->request->column);
}

static inline bool goes_before(const merger *self, const run *a, const run *b) {
    if (a->lead != b->lead) return a->lead < b->lead;
    return hk_key_is_lower(self->split->options->key, key_at(self->split, a->part, a->at),
                           key_at(self->split, b->part, b->at));
}

static void sift_down(merger *self, size_t i) {
    run *runs = self->runs;
    for (size_t child; (child = 2 * i + 1) < self->count; i = child) {
        child += child + 1 < self->count && goes_before(self, &runs[child + 1], &runs[child]);
        if (!goes_before(self, &runs[child], &runs[i])) return;
        run above = runs[i];
        runs[i] = runs[child];
        runs[child] = above;
    }
}

static void merge(merger *self, hk_source *picks, size_t count) {
    run *first = self->runs;
    size_t i = 0;
    for (run *each = first; each < first + self->count; each++) each->lead = lead_of(self, each->part, each->at);
    for (size_t parent = self->count / 2; parent-- > 0;) sift_down(self, parent);
    for (; i < count && self->count > 1; sift_down(self, 0)) {
        picks[i++] = hk_source_at(first->part, first->at);
        if (++first->at == first->end)
            *first = self->runs[--self->count];
        else
            first->lead = lead_of(self, first->part, first->at);
    }
    while (i < count) picks[i++] = hk_source_at(first->part, first->at++);
}

static size_t add_run(merger *self, size_t part, size_t at, size_t end) {
    if (at < end) self->runs[self->count++] = (run){part, at, end, 0};
    return end - at;
}

/* Takes the parts' lists, or their next ranges, and gives how many items those have. */
static size_t gather_runs(merger *self, size_t range, size_t *next_ranges) {
    const hk_split *split = self->split;
    size_t items = self->count = 0, part = 0;
    for (size_t end = next_ranges ? hk_split_parts_of(split, range, &part) : split->count; part < end; part++) {
        const hk_table_request *answer = &split->parts[part].request;
        if (next_ranges) {
            const int64_t *bounds = answer->numbers + next_ranges[part]++;
            items += add_run(self, part, (size_t)bounds[0], (size_t)bounds[1]);
        } else if (has_answered(&split->parts[part])) {
            items += add_run(self, part, 0, *answer->total);
        }
    }
    return items;
}

hk_status hk_join_lists(hk_split *split, const hk_table_request *request, hk_join_order order) {
    bool in_ranges = request->verb == HK_DO_RANGE || request->verb == HK_DO_RUNNING;
    bool copies = request->out_keys || request->out_rows;
    size_t limit = request->verb == HK_DO_RANGE || request->verb == HK_DO_TOPK ? request->count : HK_NO_LIMIT;
    size_t next_ranges[HK_MAX_PES] = {0}, total = 0, room = *request->total;
    merger self;
    self.split = split, self.request = request, self.order = order;
    if (order == HK_BEST_FIRST) self.scores = hk_order_of(split->options->dtype, request->smallest);
    if (in_ranges && request->numbers) request->numbers[0] = 0;
    for (size_t i = 0; i < (in_ranges ? request->n : 1); i++) {
        size_t count = hk_min(gather_runs(&self, i, in_ranges ? next_ranges : NULL), limit);
        if (copies) {
            HK_TRY(hk_buffer_resize(&split->picks, (total + count) * sizeof(hk_source)));
            merge(&self, (hk_source *)split->picks.data + total, count);
        }
        total += count;
        if (in_ranges && request->numbers) request->numbers[i + 1] = (int64_t)total;
    }
    *request->total = total;
    if (!copies) return HK_OK;
    hk_status status =
        total > room ? hk_fail(HK_ESPACE, "there is room for %zu results, and there are %zu", room, total) : HK_OK;
    return copy_results(split, request, HK_EACH_RESULT, &split->picks, total, status);
}

hk_status hk_join_orders(hk_split *split, const hk_table_request *request) {
    if (!request->numbers) return HK_OK;
    size_t starts[HK_MAX_PES + 1] = {0};
    for (size_t part = 0; part < split->count; part++) starts[part + 1] = starts[part] + split->parts[part].request.n;
    HK_TRY(hk_buffer_resize(&split->picks, request->n * sizeof(int64_t)));
    int64_t *dealt = (int64_t *)split->picks.data;
    const hk_source *routes = (const hk_source *)split->routes.data;
    for (size_t i = 0; i < request->n; i++)
        dealt[starts[hk_source_part(routes[i])] + hk_source_index(routes[i])] = (int64_t)i;
    for (size_t part = 0; part < split->count; part++) {
        const hk_table_request *answer = &split->parts[part].request;
        for (size_t j = 0; j < answer->n; j++)
            request->numbers[starts[part] + j] = dealt[starts[part] + (size_t)answer->numbers[j]];
    }
    return HK_OK;
}

/* ---- Adding up ---- */

void hk_join_counts(const hk_split *split, const hk_table_request *request) {
    size_t next[HK_MAX_PES] = {0};
    for (size_t i = 0, part; request->numbers && i < request->n; i++) {
        request->numbers[i] = 0;
        for (size_t end = hk_split_parts_of(split, i, &part); part < end; part++)
            request->numbers[i] += split->parts[part].request.numbers[next[part]++];
    }
}

void hk_join_facts(const hk_split *split, const hk_table_request *request) {
    for (size_t i = 0; request->facts && i < HK_FACTS; i++) {
        request->facts[i] = 0;
        for (const hk_part *part = split->parts; part < split->parts + split->count; part++)
            if (has_answered(part)) request->facts[i] += part->request.facts[i];
    }
}

/* It is taken as a plain word: unlike a row's, an owner's NaN is a sum of opposite infinities, and counts. */
static hk_fold_state state_of_answer(const hk_fold_job *job, const hk_part *part, size_t cell) {
    hk_dtype dtype;
    (void)hk_aggregate_dtype(job->ranges.rows.dtype, (hk_op)part->request.choice, &dtype);
    hk_fold_state state = hk_fold_one(job, HK_FOLD_INTEGERS, true, hk_load_wide(dtype, part->request.out_rows, cell));
    state.count = job->op == HK_OP_COUNT ? state.value : part->counts ? (uint64_t)part->counts[cell] : 0;
    return state;
}

hk_status hk_join_aggregates(const hk_split *split, const hk_table_request *request) {
    hk_tree_report report = {0};
    hk_fold_job job = {.ranges = {.report = &report, .rows = split->table->shape},
                       .op = (hk_op)request->choice,
                       .values = request->out_rows};
    HK_TRY(hk_aggregate_dtype(split->options->dtype, job.op, &job.out_dtype));
    hk_fold_kind kind = hk_dtype_is_float(split->options->dtype) ? HK_FOLD_FLOATS : HK_FOLD_INTEGERS;
    if (job.op == HK_OP_MIN || job.op == HK_OP_MAX) kind = HK_FOLD_EXTREME;
    size_t next[HK_MAX_PES] = {0}, columns = hk_column_count(split->options);
    for (size_t i = 0, first; i < request->n; i++) {
        size_t end = hk_split_parts_of(split, i, &first);
        for (size_t column = 0; column < columns; column++) {
            hk_fold_state state = {0};
            size_t entries = 0;
            for (size_t part = first; part < end; part++) {
                hk_fold_state answer = state_of_answer(&job, &split->parts[part], next[part] * columns + column);
                state = part == first ? answer : hk_fold_join(&job, kind, state, answer);
                entries += answer.count;
            }
            hk_fold_give(&job, kind, state, entries, i * columns + column);
        }
        for (size_t part = first; part < end; part++) next[part]++;
    }
    return report.overflow ? hk_fail(HK_ELIMIT, "a sum overflows %s", hk_dtype_name(job.out_dtype)) : HK_OK;
}
