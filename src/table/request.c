/* Where a request's arrays lie, and whether they are right. */
#include "table/request.h"

#include "base/shape.h"
#include "table/call.h"

static size_t item_count(const hk_table_request *request, hk_extent extent) {
    switch (extent) {
    case HK_EACH_FACT: return HK_FACTS;
    case HK_EACH_KEY: return request->n;
    case HK_EACH_BOUND: return request->n + 1;
    case HK_EACH_RESULT: return *request->total;
    case HK_EACH_BAG: return request->count;
    case HK_EACH_BAG_BOUND: return hk_size_add(request->count, 1);
    default: return 1;
    }
}

hk_array_layout hk_field_layout(const hk_table_options *options, const hk_table_request *request,
                                const hk_request_field *field) {
    size_t element = sizeof(int64_t), elements = 1;
    hk_dtype dtype = options->dtype;
    if (field->item == HK_ITEM_AGGREGATE) hk_aggregate_dtype(dtype, (hk_op)request->choice, &dtype);
    switch (field->item) {
    case HK_ITEM_KEY: elements = hk_key_bytes(options) / element; break;
    case HK_ITEM_ROW:
    case HK_ITEM_AGGREGATE: element = hk_dtype_bytes(dtype), elements = hk_column_count(options); break;
    case HK_ITEM_ELEMENT: element = hk_max(hk_dtype_bytes(dtype), 1); break;
    case HK_ITEM_TEXT: elements = 0; break;
    case HK_ITEM_FLAG: element = 1; break;
    case HK_ITEM_OFFSET: element = request->int32_offsets ? sizeof(int32_t) : sizeof(int64_t); break;
    case HK_ITEM_WEIGHT: element = dtype == HK_FLOAT64 ? sizeof(double) : sizeof(float); break;
    default: break;
    }
    return (hk_array_layout){item_count(request, field->extent), element * elements,
                             element ? element : sizeof(int64_t)};
}

size_t hk_field_spans(const hk_table_request *request, const hk_request_field *field, hk_array_layout layout,
                      hk_span spans[2]) {
    void *array = field->role == HK_RESULT || layout.items ? *hk_field_array(request, field) : NULL;
    const hk_bytes *strings = array;
    spans[0] = spans[1] = (hk_span){0};
    if (array && layout.item_bytes) spans[0] = (hk_span){array, hk_layout_bytes(layout)};
    if (array && !layout.item_bytes) {
        spans[0] = (hk_span){(uint8_t *)strings->offsets, hk_layout_bytes(layout)};
        spans[1] = (hk_span){strings->data, strings->size};
    }
    return layout.item_bytes ? 1 : 2;
}

size_t hk_field_point(hk_table_request *request, const hk_request_field *field, hk_array_layout layout,
                      const hk_span spans[2], hk_bytes *strings) {
    if (!layout.item_bytes) *strings = (hk_bytes){spans[1].data, (int64_t *)spans[0].data, spans[1].length};
    *hk_field_array(request, field) = layout.item_bytes ? (void *)spans[0].data : strings;
    return layout.item_bytes ? 1 : 2;
}

hk_status hk_request_check_scalars(const hk_table_options *options, const hk_table_request *request) {
    HK_TRY(hk_check_batch_length(request->n));
    const hk_operation *operation = &hk_operations[request->verb];
    return operation->check ? operation->check(options, request) : HK_OK;
}

hk_status hk_request_check_inputs(const hk_table_options *options, const hk_table_request *request) {
    HK_EACH_FIELD(field, request) {
        if (field->role == HK_RESULT || !hk_field_is_array(field)) continue;
        void *array = *hk_field_array(request, field);
        hk_array_layout layout = hk_field_layout(options, request, field);
        bool is_strings = !layout.item_bytes;
        if (!array || !layout.items || !hk_field_can_be_wrong(field, layout)) continue;
        hk_shape shape = hk_shape_of(is_strings ? &(hk_table_options){.key = HK_KEY_BYTES} : options);
        hk_batch batch = {.keys = is_strings ? *(hk_bytes *)array : (hk_bytes){.data = array}, .n = layout.items};
        HK_TRY(hk_batch_check(&shape, &batch, true, false));
    }
    return HK_OK;
}

hk_table_request hk_request_slice(const hk_table_options *options, const hk_table_request *request, size_t first,
                                  size_t n) {
    hk_table_request slice = *request;
    slice.n = n;
    HK_EACH_FIELD(field, request) {
        if (field->extent != HK_EACH_KEY) continue;
        void **array = hk_field_array(&slice, field);
        if (*array) *array = (char *)*array + first * hk_field_layout(options, request, field).item_bytes;
    }
    return slice;
}

static size_t piece_size(const hk_table_options *options, const hk_table_request *request, size_t most_bytes) {
    if (!(hk_operations[request->verb].traits & HK_KEYED) || request->n < 2) return request->n;
    size_t bytes = 0;
    HK_EACH_FIELD(field, request) {
        if (field->extent != HK_EACH_KEY || !*hk_field_array(request, field)) continue;
        size_t each = hk_field_layout(options, request, field).item_bytes;
        if (!each) return request->n;
        bytes += each;
    }
    return hk_max(most_bytes / hk_max(bytes, 1), 1);
}

hk_status hk_perform_in_pieces(hk_performer *perform, void *context, const hk_table_options *options,
                               const hk_table_request *request, size_t bytes) {
    size_t step = piece_size(options, request, bytes);
    if (step >= request->n) return perform(context, options, request);
    for (size_t first = 0; first < request->n; first += step) {
        hk_table_request piece = hk_request_slice(options, request, first, hk_min(step, request->n - first));
        HK_TRY(perform(context, options, &piece));
    }
    return HK_OK;
}

static hk_bytes column_of(const void *array, size_t item_bytes) {
    return !array || item_bytes ? (hk_bytes){.data = (void *)array} : *(const hk_bytes *)array;
}

hk_batch hk_request_batch(const hk_table_options *options, const hk_table_request *request) {
    hk_batch batch = {.keys = column_of(request->keys, hk_key_bytes(options)),
                      .rows = column_of(request->out_rows, hk_row_bytes(options)),
                      .n = request->n,
                      .mask = request->mask,
                      .fill = hk_fill_word(options->dtype, request->fill),
                      .nearest = request->out_keys};
    if (request->verb == HK_DO_FLOOR) batch.lookup = request->strict ? HK_BELOW : HK_FLOOR;
    if (request->verb == HK_DO_CEIL) batch.lookup = request->strict ? HK_ABOVE : HK_CEIL;
    return batch;
}
