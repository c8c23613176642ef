#include "drawn.h"

enum { MOST_KEYS = 40, MOST_RESULTS = 2000, STRING_ROOM = 4000 };

static const hk_table_options shapes[SHAPES] = {
    {.dtype = HK_FLOAT32, .dim = 3},
    {.key = HK_KEY_BYTES, .dtype = HK_BYTES},
    {.key = HK_KEY_BYTES, .dtype = HK_FLOAT64, .capacity = 10},
    {.key = HK_KEY_PAIR, .dtype = HK_INT32, .dim = 2, .index = HK_INDEX_ORDERED},
    {.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT16, .index = HK_INDEX_ORDERED},
    {.key = HK_KEY_UINT64, .dtype = HK_BYTES, .index = HK_INDEX_ORDERED},
};

hk_table *open_shape(size_t i) {
    hk_table *table;
    hk_table_options options = shapes[i];
    options.size = sizeof options;
    assert_ok(hk_table_create(&options, &table));
    return table;
}

static void fill_input(const hk_table_request *request, const hk_request_field *field, hk_array_layout layout,
                       hk_span spans[2], uint64_t *random) {
    for (size_t i = 0; i < spans[0].length; i += layout.alignment) {
        size_t item = i / layout.alignment, last = spans[0].length / layout.alignment - 1;
        uint64_t small = test_random(random) % 6, offset = item == last ? request->n : hk_min(2 * item, request->n);
        uint64_t number = !layout.item_bytes ? item * 2 : field->item == HK_ITEM_OFFSET ? offset : small;
        hk_store_word(spans[0].data + i, layout.alignment, number);
    }
    for (size_t i = 0; i < spans[1].length; i++) spans[1].data[i] = 'a' + test_random(random) % 4;
}

void call_draw(drawn_call *s, const hk_table_options *options, hk_verb verb, uint64_t random) {
    memset(s, 0, sizeof *s);
    hk_table_request *request = &s->request;
    const hk_request_field *fields = hk_operations[verb].fields;
    *request = (hk_table_request){verb, .n = fields->extent == HK_EACH_KEY ? test_random(&random) % MOST_KEYS : 0};
    s->total = test_random(&random) % 4 ? MOST_RESULTS : test_random(&random) % 4;
    HK_EACH_FIELD(field, request) {
        if (field->offset == offsetof(hk_table_request, total)) request->total = &s->total;
        if (hk_field_is_array(field)) continue;
        size_t choices = field->item == HK_ITEM_OP                            ? HK_OP_COUNT + 1
                         : field->offset == offsetof(hk_table_request, count) ? 9
                                                                              : 2;
        *hk_field_number(request, field) = test_random(&random) % choices;
    }
    if (hk_request_check_scalars(options, request) != HK_OK) request->choice = HK_OP_SUM;
    HK_EACH_FIELD(field, request) {
        if (!hk_field_is_array(field) || field->offset == offsetof(hk_table_request, total)) continue;
        if (field->role != HK_REQUIRED && verb != HK_DO_MEASURE && verb != HK_DO_NAME_ENTITIES &&
            test_random(&random) % 4 == 0)
            continue;
        hk_array_layout layout = hk_field_layout(options, request, field);
        hk_span *spans = s->spans[field - fields];
        spans[0].length = layout.item_bytes ? layout.items * layout.item_bytes : (layout.items + 1) * sizeof(int64_t);
        size_t room = test_random(&random) % 4 ? STRING_ROOM : 3;
        spans[1].length = layout.item_bytes ? 0 : field->role == HK_RESULT ? room : 2 * layout.items;
        for (size_t j = 0; j < 2; j++) assert_non_null(spans[j].data = calloc(hk_max(spans[j].length, 1), 1));
        if (field->role != HK_RESULT) fill_input(request, field, layout, spans, &random);
        hk_field_point(request, field, layout, spans, &s->strings[field - fields]);
    }
}

void call_discard(drawn_call *s) {
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) free(s->spans[i][0].data), free(s->spans[i][1].data);
}
