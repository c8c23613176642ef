/* Turns an untrusted call into a request that has been checked completely. */
#include "device/threads.h"
#include "wire/words.h"

typedef struct {
    hk_job *job;
    const hk_table_options *options;
    const hk_operation *operation;
    const hk_span *next, *end;
    bool will_run;
    const hk_span *arrays[HK_MAX_FIELDS]; /* the first part of each that was given */
} parser;

static hk_status take(parser *p, const char *name, size_t count, const hk_span **taken) {
    if ((size_t)(p->end - p->next) < count) return hk_fail(HK_EINVAL, "%s needs its %s", p->operation->name, name);
    *taken = p->next;
    p->next += count;
    return HK_OK;
}

static hk_status take_scalar(parser *p, const char *name, hk_namer *namer, uint64_t *value) {
    const hk_span *part;
    HK_TRY(take(p, name, 1, &part));
    return hk_wire_parse_scalar(*part, name, namer, value);
}

static hk_status take_field(parser *p, const hk_request_field *field) {
    hk_table_request *request = &p->job->request;
    if (!hk_field_is_array(field))
        return take_scalar(p, field->name, hk_field_namer(field), hk_field_number(request, field));
    size_t parts = hk_field_layout(p->options, request, field).item_bytes ? 1 : 2;
    return take(p, field->name, parts, &p->arrays[field - p->operation->fields]);
}

static hk_status take_name(parser *p, hk_field_role role, size_t *index) {
    const char *what = role == HK_RESULT ? "result" : "option";
    const hk_span *name;
    HK_TRY(take(p, what, 1, &name));
    const hk_request_field *fields = p->operation->fields;
    for (*index = 0; fields[*index].name; ++*index)
        if (fields[*index].role == role && hk_wire_is_word(*name, fields[*index].name)) return HK_OK;
    return hk_fail(HK_EINVAL, "%s has no %s \"%s\"", p->operation->name, what, hk_quote(*name).text);
}

static bool skip_word(parser *p, const char *word) {
    bool is_next = hk_wire_is_word(*p->next, word);
    p->next += is_next;
    return is_next;
}

static hk_status take_option(parser *p) {
    size_t index;
    uint64_t shape;
    if (skip_word(p, HK_WORD_SHAPE)) {
        HK_TRY(take_scalar(p, HK_WORD_SHAPE, NULL, &shape));
        if (shape == hk_wire_shape(p->options)) return HK_OK;
        return hk_fail(HK_EINVAL, "the table was replaced by one with other keys or rows; open it again");
    }
    if (skip_word(p, HK_WORD_WITHOUT)) {
        HK_TRY(take_name(p, HK_RESULT, &index));
        p->job->unwanted[index] = !hk_field_is_total(&p->operation->fields[index]);
        return HK_OK;
    }
    if (skip_word(p, HK_WORD_ROOM)) {
        HK_TRY(take_name(p, HK_RESULT, &index));
        return take_scalar(p, HK_WORD_ROOM, NULL, &p->job->rooms[index]);
    }
    HK_TRY(take_name(p, HK_OPTIONAL, &index));
    return take_field(p, &p->operation->fields[index]);
}

/* Strings have one offset more than that, unless there are none. */
static size_t items_in(hk_span part, hk_array_layout layout) {
    return layout.item_bytes ? part.length / layout.item_bytes : hk_max(part.length / sizeof(int64_t), 1) - 1;
}

static hk_status check_length(const hk_request_field *field, hk_array_layout layout, const hk_span *parts) {
    bool is_strings = !layout.item_bytes;
    size_t due = hk_layout_bytes(layout);
    if (is_strings && !layout.items && parts[1].length)
        return hk_fail(HK_EINVAL, "%s has bytes, and no offsets for them", field->name);
    if (parts->length == due || (!layout.items && !parts->length)) return HK_OK;
    return hk_fail(HK_EINVAL, "%s has %zu bytes%s; expected %zu, for %zu of %zu bytes each", field->name, parts->length,
                   is_strings ? " of offsets" : "", due, layout.items + is_strings,
                   is_strings ? sizeof(int64_t) : layout.item_bytes);
}

/* Points the request at the parts, or at aligned copies. */
static hk_status bind_inputs(parser *p) {
    hk_job *job = p->job;
    const hk_request_field *fields = p->operation->fields;
    hk_array_layout layouts[HK_MAX_FIELDS];
    bool unaligned[HK_MAX_FIELDS];
    size_t copies = 0;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!p->arrays[i]) continue;
        layouts[i] = hk_field_layout(p->options, &job->request, &fields[i]);
        HK_TRY(check_length(&fields[i], layouts[i], p->arrays[i]));
        bool is_read = p->will_run || hk_field_can_be_wrong(&fields[i], layouts[i]);
        unaligned[i] = is_read && (uintptr_t)p->arrays[i]->data & (layouts[i].alignment - 1);
        if (unaligned[i]) copies += hk_round_up(p->arrays[i]->length, 16);
    }
    HK_TRY(hk_buffer_resize(&job->inputs, copies));
    char *free_space = job->inputs.data;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!p->arrays[i] || !layouts[i].items) continue;
        hk_span spans[2] = {p->arrays[i][0], p->arrays[i][!layouts[i].item_bytes]};
        if (unaligned[i]) {
            hk_parallel_copy(free_space, spans[0].data, spans[0].length);
            spans[0].data = (uint8_t *)free_space;
            free_space += hk_round_up(spans[0].length, 16);
        }
        hk_field_point(&job->request, &fields[i], layouts[i], spans, &job->strings[i]);
    }
    return HK_OK;
}

static hk_status parse(hk_job *job, const hk_table_options *options, hk_verb verb, const hk_span *parts, size_t count,
                       bool will_run) {
    if ((unsigned)verb >= HK_VERBS) return hk_fail(HK_EINVAL, "there is no operation %u", (unsigned)verb);
    parser p = {job, options, &hk_operations[verb], parts, parts + count, will_run, {0}};
    hk_table_request *request = &job->request;
    *request = (hk_table_request){.verb = verb};
    job->total = 0;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) job->sizes[i] = 0, job->rooms[i] = SIZE_MAX, job->unwanted[i] = false;
    HK_EACH_FIELD(field, request) {
        if (hk_field_is_total(field)) request->total = &job->total;
        if (!hk_field_is_array(field)) *hk_field_number(request, field) = hk_field_default(field);
        if (field->role == HK_REQUIRED) HK_TRY(take_field(&p, field));
    }
    while (p.next < p.end) HK_TRY(take_option(&p));
    if (p.arrays[0]) request->n = items_in(*p.arrays[0], hk_field_layout(options, request, p.operation->fields));
    HK_TRY(bind_inputs(&p));
    HK_TRY(hk_request_check_scalars(options, request));
    return hk_request_check_inputs(options, request);
}

hk_status hk_job_parse(hk_job *job, const hk_table_options *options, hk_verb verb, const hk_span *parts, size_t count) {
    return parse(job, options, verb, parts, count, true);
}

hk_status hk_job_check(hk_job *job, const hk_table_options *options, hk_verb verb, const hk_span *parts, size_t count) {
    return parse(job, options, verb, parts, count, false);
}
