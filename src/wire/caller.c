/* Encoding a call, and taking in its reply. */
#include "wire/words.h"

static void add_part(hk_message *message, hk_span part) {
    assert(message->count < HK_MAX_PARTS);
    message->parts[message->count++] = part;
}

static void add_word(hk_message *message, const char *word) { add_part(message, hk_span_of(word)); }

static void add_number(hk_message *message, uint64_t number) {
    char *text = message->text + message->text_used;
    size_t length = hk_wire_print_number(number, text);
    message->text_used += length;
    add_part(message, (hk_span){(uint8_t *)text, length});
}

static void add_array(hk_message *message, const hk_table_options *options, const hk_table_request *request,
                      const hk_request_field *field) {
    hk_span spans[2];
    size_t count = hk_field_spans(request, field, hk_field_layout(options, request, field), spans);
    for (size_t i = 0; i < count; i++) add_part(message, spans[i]);
}

static void add_argument(hk_message *call, const hk_table_options *options, const hk_table_request *request,
                         const hk_request_field *field) {
    bool is_array = hk_field_is_array(field);
    uint64_t number = is_array ? 0 : *hk_field_number(request, field);
    if (field->role == HK_OPTIONAL) {
        if (is_array ? !*hk_field_array(request, field) : number == hk_field_default(field)) return;
        add_word(call, field->name);
    }
    hk_namer *namer = hk_field_namer(field);
    if (is_array)
        add_array(call, options, request, field);
    else if (namer && namer(number))
        add_word(call, namer(number));
    else
        add_number(call, number);
}

/* Where the capacity of a result is, and then its size; NULL if the batch fixes that. */
static size_t *size_of(const hk_table_options *options, const hk_table_request *request,
                       const hk_request_field *field) {
    hk_bytes *strings = field->role == HK_RESULT ? *hk_field_array(request, field) : NULL;
    if (hk_field_is_total(field)) return request->total;
    return strings && !hk_field_layout(options, request, field).item_bytes ? &strings->size : NULL;
}

static void add_wish(hk_message *call, const hk_table_options *options, const hk_table_request *request,
                     const hk_request_field *field) {
    const size_t *room = size_of(options, request, field);
    if (!room && *hk_field_array(request, field)) return;
    add_word(call, room ? HK_WORD_ROOM : HK_WORD_WITHOUT);
    add_word(call, field->name);
    if (room) add_number(call, *room);
}

void hk_wire_encode(const hk_table_options *options, const hk_table_request *request, hk_message *call) {
    call->count = call->text_used = 0;
    HK_EACH_FIELD(field, request)(field->role == HK_RESULT ? add_wish : add_argument)(call, options, request, field);
    add_word(call, HK_WORD_SHAPE);
    add_number(call, hk_wire_shape(options));
}

void hk_wire_results(const hk_table_options *options, const hk_table_request *request, hk_message *reply) {
    reply->count = reply->text_used = 0;
    HK_EACH_FIELD(field, request) {
        if (field->role == HK_RESULT) add_array(reply, options, request, field);
    }
}

hk_status hk_wire_senseless(const char *what) { return hk_fail(HK_EFORMAT, "the reply makes no sense: %s", what); }

hk_status hk_wire_receive(hk_message *reply, size_t i, size_t length) {
    if (i >= reply->count || length > reply->parts[i].length)
        return hk_wire_senseless("it is longer than was asked for");
    reply->parts[i].length = length;
    return HK_OK;
}

static bool rises_to(hk_span span, size_t end) {
    const int64_t *offsets = (const int64_t *)span.data;
    size_t last = span.length / sizeof *offsets - 1;
    bool falls = false;
    for (size_t i = 0; i < last; i++) falls |= offsets[i] > offsets[i + 1];
    return !falls && offsets[0] == 0 && (size_t)offsets[last] == end;
}

static bool stays_below(const int64_t *numbers, size_t n) {
    bool passes = false;
    for (size_t i = 0; i < n; i++) passes |= (size_t)numbers[i] >= n;
    return !passes;
}

/* Callers index by these results, so each must stay inside what it indexes. */
hk_status hk_wire_accept(const hk_table_options *options, const hk_table_request *request, const hk_message *reply) {
    const hk_span *got = reply->parts;
    HK_EACH_FIELD(field, request) {
        if (field->role != HK_RESULT) continue;
        hk_span due[2];
        size_t count = hk_field_spans(request, field, hk_field_layout(options, request, field), due);
        if (got[0].length != due[0].length) return hk_wire_senseless("a result has the wrong length");
        if (due[0].data && (count == 2 || field->extent == HK_EACH_BOUND)) {
            if (!rises_to(due[0], count == 2 ? got[1].length : *request->total))
                return hk_wire_senseless("offsets are wrong");
            if (count == 2) *size_of(options, request, field) = got[1].length;
        }
        got += count;
    }
    bool has_order = request->verb == HK_DO_REGROUP && request->numbers;
    return has_order && !stays_below(request->numbers, request->n) ? hk_wire_senseless("the order is wrong") : HK_OK;
}

hk_status hk_wire_read_reply(const hk_table_options *options, const hk_table_request *request, const hk_span *parts,
                             size_t count) {
    hk_message reply = {0};
    hk_wire_results(options, request, &reply);
    if (count != reply.count) return hk_wire_senseless("it has the wrong number of parts");
    for (size_t i = 0; i < count; i++) {
        HK_TRY(hk_wire_receive(&reply, i, parts[i].length));
        if (parts[i].length) memcpy(reply.parts[i].data, parts[i].data, parts[i].length);
    }
    return hk_wire_accept(options, request, &reply);
}

hk_status hk_wire_read_needs(const hk_table_options *options, const hk_table_request *request, hk_span *line) {
    bool is_short = false;
    HK_EACH_FIELD(field, request) {
        if (field->role != HK_RESULT) continue;
        uint64_t needed;
        size_t *size = size_of(options, request, field);
        if (hk_wire_parse_number(hk_next_word(line), "", &needed) != HK_OK)
            return hk_wire_senseless("a size is missing");
        is_short |= size && needed > *size;
        if (size) *size = needed;
    }
    /* Or the caller would try again for ever. */
    return is_short ? HK_OK : hk_wire_senseless("it asks for no more room than there is");
}
