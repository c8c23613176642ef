#include "bench/table_calls.h"

#include "base/dtype.h"
#include "base/mix.h"
#include "base/shape.h"
#include "wire/wire.h"

#include <fnmatch.h>

enum { KEYS = 1000003, RANGE_KEYS = 7, BAG_KEYS = 11, ENTITY_KEYS = 101, MOST_SAMPLES = 1 << 12 };

#define DO(verb) (1u << HK_DO_##verb)
#define BASIC (DO(GET) | DO(PUT))
#define RANGED (DO(COUNT) | DO(RANGE) | DO(AGGREGATE) | DO(RUNNING))

typedef struct {
    const char *name;
    hk_table_options options;
    size_t keys, string_bytes;
    unsigned verbs;
    bool skewed;
} subject;

static const subject subjects[] = {
    {"64B", {.dtype = HK_INT64, .dim = 8}, KEYS, 0, BASIC | DO(ITEMS), false},
    {"12B",
     {.dim = 3},
     KEYS,
     0,
     BASIC | DO(CONTAINS) | DO(ADD) | DO(DELETE) | DO(PUT_WITH) | DO(POOL) | DO(TOPK) | DO(MEASURE),
     false},
    {"1B-skewed", {.key = HK_KEY_UINT64, .dtype = HK_UINT8}, KEYS, 0, BASIC, true},
    {"1028B", {.dim = 257}, 30011, 0, BASIC | DO(POOL), false},
    {"strings-21B", {.key = HK_KEY_BYTES, .dtype = HK_BYTES}, KEYS, 21, BASIC | DO(ITEMS), false},
    {"strings-70001B", {.dtype = HK_BYTES}, 1009, 70001, BASIC, false},
    {"ordered-floats",
     {.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT64, .index = HK_INDEX_ORDERED},
     KEYS,
     0,
     BASIC | DO(FLOOR) | DO(RANK) | RANGED | DO(ITEMS),
     false},
    {"ordered-pairs", {.key = HK_KEY_PAIR, .dim = 5, .index = HK_INDEX_ORDERED}, KEYS, 0, DO(CEIL) | RANGED, false},
};
static const size_t batches[] = {1, 37, 1009, 30011, KEYS};

/* A column of numbers, or of strings. */
typedef struct {
    hk_strings strings;
    size_t each;
    hk_bytes view;
} column;

typedef struct {
    const subject *what;
    const hk_table_sweep *sweep;
    hk_table *table;
    size_t in_bytes, out_bytes; /* of the call that is timed */
    hk_buffer pageable;
    void *spare; /* on the device, for the floor */
    column keys, ends, absent, rows, zeros, out_keys, out_rows, numbers, flags;
} rig;

static hk_status add_key(const rig *self, column *to, uint64_t number) {
    char text[32];
    switch (self->what->options.key) {
    case HK_KEY_FLOAT64: return hk_strings_add(&to->strings, &(double){(double)number / 3}, sizeof(double));
    case HK_KEY_PAIR:
        return hk_strings_add(&to->strings, (uint64_t[]){number / ENTITY_KEYS, number % ENTITY_KEYS}, to->each);
    case HK_KEY_BYTES: return hk_strings_add(&to->strings, text, (size_t)sprintf(text, "user:%zu", (size_t)number));
    default: return hk_strings_add(&to->strings, &number, sizeof number);
    }
}

/* Rows hold small whole numbers, so that their sums are the same in any order. */
static hk_status add_row(const hk_table_options *options, hk_buffer *row, column *to, uint64_t number) {
    for (size_t i = 0; i < row->size / hk_max(hk_dtype_bytes(options->dtype), 1); i++)
        if (options->dtype == HK_FLOAT64)
            ((double *)row->data)[i] = (double)number;
        else if (hk_dtype_is_float(options->dtype))
            hk_store_wide(options->dtype, row->data, i, hk_double_bits((double)((number + i) % 1021)));
        else
            hk_store_wide(options->dtype == HK_BYTES ? HK_UINT8 : options->dtype, row->data, i, number + i);
    return hk_strings_add(&to->strings, row->data, row->size);
}

static hk_status make_room(column *to, size_t each, size_t items, size_t string_bytes) {
    to->each = each;
    HK_TRY(hk_buffer_resize(&to->strings.data, items * (each ? each : string_bytes)));
    memset(to->strings.data.data, 0, to->strings.data.size);
    return hk_buffer_resize(&to->strings.offsets, (items + 1) * sizeof(int64_t));
}

static hk_status add_items(rig *self, const hk_table_options *options, hk_buffer *row) {
    enum { STRIDE = 611953 }; /* a prime, which scatters the keys */
    size_t keys = self->what->keys;
    HK_TRY(hk_buffer_resize(row, self->rows.each ? self->rows.each : self->what->string_bytes));
    memset(row->data, 0, row->size);
    for (size_t i = 0; i < keys; i++) {
        uint64_t number = self->what->skewed && i % 2 ? 7 : i * STRIDE % keys;
        uint64_t room = options->key == HK_KEY_PAIR ? ENTITY_KEYS - 1 - number % ENTITY_KEYS : RANGE_KEYS;
        HK_TRY(add_key(self, &self->keys, number));
        if (self->what->verbs & RANGED) HK_TRY(add_key(self, &self->ends, number + hk_min(room, RANGE_KEYS)));
        if (self->what->verbs & DO(DELETE)) HK_TRY(add_key(self, &self->absent, keys + number));
        HK_TRY(add_row(options, row, &self->rows, number));
    }
    return HK_OK;
}

/* From item `first` on; of strings, always from the start. */
static void *array_of(column *from, size_t first, size_t n) {
    if (from->each) return from->strings.data.data + first * from->each;
    from->view = hk_strings_view(&from->strings);
    if (from->strings.count) from->view.size = (size_t)from->view.offsets[n];
    return &from->view;
}

static hk_status stock(rig *self) {
    const hk_table_options *options = hk_table_describe(self->table);
    size_t keys = self->what->keys, row_bytes = self->rows.each = hk_row_bytes(options);
    self->keys.each = self->ends.each = self->absent.each = hk_key_bytes(options);
    hk_buffer row = {0};
    hk_status status = add_items(self, options, &row);
    hk_buffer_free(&row);
    HK_TRY(status);
    HK_TRY(make_room(&self->zeros, row_bytes, self->what->verbs & DO(ADD) ? keys : 0, 0));
    HK_TRY(make_room(&self->out_keys, self->keys.each, keys, sizeof "user:1234567"));
    HK_TRY(
        make_room(&self->out_rows, row_bytes * (self->what->verbs & RANGED ? 2 : 1), keys, self->what->string_bytes));
    HK_TRY(make_room(&self->numbers, sizeof(int64_t), keys + HK_FACTS, 0));
    HK_TRY(make_room(&self->flags, 1, keys, 0));
    return hk_table_put(self->table, array_of(&self->keys, 0, keys), keys, array_of(&self->rows, 0, keys), HK_HOST);
}

/* No call changes what the table holds. */
static hk_table_request request_for(rig *self, hk_verb verb, size_t first, size_t n, size_t *total) {
    hk_table_request all = {verb,
                            n,
                            array_of(verb == HK_DO_DELETE ? &self->absent : &self->keys, first, n),
                            self->ends.strings.count ? array_of(&self->ends, first, n) : NULL,
                            array_of(verb == HK_DO_ADD ? &self->zeros : &self->rows, first, n),
                            .out_keys = array_of(&self->out_keys, 0, 0),
                            .out_rows = array_of(&self->out_rows, 0, 0),
                            .mask = array_of(&self->flags, 0, 0),
                            .numbers = array_of(&self->numbers, 0, 0),
                            .facts = array_of(&self->numbers, 0, 0),
                            .total = total};
    hk_table_request asked = {verb, .n = hk_operations[verb].fields[0].extent == HK_EACH_KEY ? n : 0};
    *total = self->what->keys;
    HK_EACH_FIELD(field, &asked) {
        if (field->role != HK_OPTIONAL && hk_field_is_array(field))
            *hk_field_array(&asked, field) = *hk_field_array(&all, field);
    }
    if (verb == HK_DO_POOL) asked.n = (asked.count = hk_max(n / BAG_KEYS, 1)) * hk_min(n, BAG_KEYS);
    if (verb == HK_DO_TOPK) asked.count = n;
    if (verb == HK_DO_RANGE) asked.count = HK_NO_LIMIT;
    return asked;
}

/* A hash table lists its items in any order, and its stats depend on where it is. */
static uint64_t digest_of(const hk_table_options *options, const hk_table_request *request) {
    hk_message results;
    uint64_t digest = 0, step = request->verb == HK_DO_ITEMS && options->index == HK_INDEX_HASH ? 0 : 2;
    hk_wire_results(options, request, &results);
    if (request->verb == HK_DO_MEASURE) return request->facts[0];
    if (!step && !hk_key_bytes(options)) results.parts[0].length = 0; /* the keys' offsets */
    for (const hk_span *part = results.parts; part < results.parts + results.count; part++)
        for (size_t i = 0; i < part->length; i++) digest += part->data[i] * (1 + step * i);
    return digest;
}

static void count_bytes(rig *self, const hk_table_request *request) {
    self->in_bytes = self->out_bytes = 0;
    HK_EACH_FIELD(field, request) {
        if (!hk_field_is_array(field)) continue;
        hk_span spans[2];
        hk_array_layout layout = hk_field_layout(hk_table_describe(self->table), request, field);
        for (size_t i = hk_field_spans(request, field, layout, spans); i--;)
            *(field->role == HK_RESULT ? &self->out_bytes : &self->in_bytes) += spans[i].length;
    }
}

static hk_status copy_there_and_back(void *context) {
    const rig *self = context;
    const hk_bench *bench = self->sweep->bench;
    if (self->in_bytes) HK_TRY(bench->runtime->copy(bench->queue, self->spare, self->pageable.data, self->in_bytes));
    if (self->out_bytes) HK_TRY(bench->runtime->copy(bench->queue, self->pageable.data, self->spare, self->out_bytes));
    return bench->runtime->stream_wait(bench->queue.stream);
}

static hk_status report(rig *self, const char *name, hk_timing timing, uint64_t digest) {
    enum { FLOOR_REPEATS = 5 };
    hk_bench *bench = self->sweep->bench;
    size_t bytes = hk_max(self->in_bytes, self->out_bytes);
    hk_timing floor;
    char note[32];
    HK_TRY(hk_buffer_resize(&self->pageable, bytes));
    HK_TRY(bench->runtime->alloc_scratch(bench->queue, bytes, &self->spare));
    hk_status status = hk_bench_time_host(NULL, copy_there_and_back, self, FLOOR_REPEATS, &floor);
    bench->runtime->free_scratch(bench->queue, self->spare);
    HK_TRY(status);
    (void)snprintf(note, sizeof note, "digest %zx", (size_t)digest);
    hk_bench_report(bench, &(hk_bench_result){name, timing, floor.median_us, .note = note});
    return HK_OK;
}

static hk_status time_case(rig *self, const char *name, hk_verb verb, size_t n) {
    static double samples_us[MOST_SAMPLES];
    size_t total, count = 0, places = self->what->keys - n + 1;
    hk_table_request request = request_for(self, verb, 0, n, &total);
    HK_TRY(hk_table_run(self->table, &request));
    uint64_t digest = digest_of(hk_table_describe(self->table), &request);
    count_bytes(self, &request);
    size_t rows_bytes = (size_t)hk_strings_view(&self->rows.strings).offsets[n];
    if (verb == HK_DO_GET && memcmp(self->out_rows.strings.data.data, self->rows.strings.data.data, rows_bytes) != 0)
        return hk_fail(HK_EDEVICE, "%s gave a wrong answer", name);
    for (double spent_us = 0; count < MOST_SAMPLES && spent_us < self->sweep->seconds * 1e6;
         spent_us += samples_us[count++]) {
        request = request_for(self, verb, self->keys.each && self->rows.each ? (count + 1) * n % places : 0, n, &total);
        uint64_t start_ns = hk_now_ns();
        HK_TRY(hk_table_run(self->table, &request));
        samples_us[count] = (double)(hk_now_ns() - start_ns) / 1e3;
    }
    hk_timing timing = hk_bench_summarise(samples_us, count);
    if (self->sweep->bench) return report(self, name, timing, digest);
    printf("%s,%.2f,%zx\n", name, timing.median_us, (size_t)digest);
    return HK_OK;
}

static bool takes_batch(const subject *what, hk_verb verb, size_t n) {
    if (verb == HK_DO_ITEMS) return n == what->keys;
    if (verb == HK_DO_MEASURE) return n == 1;
    return n * (1u << verb & (RANGED | DO(TOPK)) ? RANGE_KEYS : 1) <= what->keys;
}

static hk_status time_subject(rig *self) {
    const hk_table_sweep *sweep = self->sweep;
    for (hk_verb verb = 0; verb < HK_VERBS; verb++)
        for (size_t i = 0; self->what->verbs & 1u << verb && i < HK_COUNT(batches); i++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s%s/%s-%zu", sweep->bench ? "sweep/" : "", self->what->name,
                           hk_operations[verb].name, batches[i]);
            bool is_wanted = sweep->bench ? hk_bench_wants(sweep->bench, name) : fnmatch(sweep->pattern, name, 0) == 0;
            if (!is_wanted || !takes_batch(self->what, verb, batches[i])) continue;
            if (!self->keys.strings.count) HK_TRY(stock(self));
            HK_TRY(time_case(self, name, verb, batches[i]));
        }
    return HK_OK;
}

static hk_status sweep_subject(const hk_table_sweep *sweep, const subject *what) {
    hk_table_options options = what->options;
    options.size = sizeof options;
    rig self = {.what = what, .sweep = sweep};
    HK_TRY(sweep->make(sweep->context, what->name, &options, &self.table));
    hk_status status = sweep->only_makes ? HK_OK : time_subject(&self);
    hk_table_close(self.table);
    column *all[] = {&self.keys,     &self.ends,     &self.absent,  &self.rows, &self.zeros,
                     &self.out_keys, &self.out_rows, &self.numbers, &self.flags};
    for (size_t i = 0; i < HK_COUNT(all); i++) hk_strings_free(&all[i]->strings);
    hk_buffer_free(&self.pageable);
    return status;
}

hk_status hk_sweep_table_calls(const hk_table_sweep *sweep) {
    for (size_t i = 0; i < HK_COUNT(subjects); i++) HK_TRY(sweep_subject(sweep, &subjects[i]));
    return HK_OK;
}

static hk_status make_local(void *context, const char *name, const hk_table_options *options, hk_table **table) {
    (void)name;
    char device[16] = "cpu";
    hk_table_options placed = *options;
    const hk_bench *bench = context;
    if (bench->queue.device != HK_CPU) (void)snprintf(device, sizeof device, "cuda:%d", bench->queue.device);
    placed.device = device;
    return hk_table_create(&placed, table);
}

hk_status hk_bench_table_calls(hk_bench *bench) {
    const hk_table_sweep sweep = {make_local, bench, .seconds = 0.01, .bench = bench};
    HK_TRY(hk_sweep_table_calls(&sweep));
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype++) { /* The calls that compute. */
        unsigned verbs = DO(ADD) | DO(TOPK) | (hk_dtype_is_float(dtype) ? DO(POOL) : 0);
        HK_TRY(
            sweep_subject(&sweep, &(subject){hk_dtype_name(dtype), {.dtype = dtype, .dim = 7}, 30011, .verbs = verbs}));
    }
    return HK_OK;
}
