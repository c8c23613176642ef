#include "base/shape.h"
#include "table/call.h"

#include <stdio.h>
#include <stdlib.h>

/* Host stand-ins for the GPU arrays of a request. */
typedef struct {
    hk_queue queue;
    hk_table_request request;
    hk_bytes strings[HK_MAX_FIELDS];
    hk_span stand_ins[HK_MAX_FIELDS][2];
    bool on_gpu[HK_MAX_FIELDS];
} staging;

/* Checks an array's pointers, and finds its device. */
static hk_status place(const hk_table_options *options, const hk_table_request *request, const hk_request_field *field,
                       hk_stream stream, int *device) {
    *device = HK_CPU;
    hk_array_layout layout = hk_field_layout(options, request, field);
    if (field->role != HK_RESULT && !layout.items) return HK_OK;
    const void *array = *hk_field_array(request, field);
    if (!array) return field->role == HK_REQUIRED ? hk_fail(HK_EINVAL, "%s is NULL", field->name) : HK_OK;
    if (field->extent <= HK_EACH_FACT) return HK_OK;
    return layout.item_bytes ? hk_locate_array(field->name, array, layout.alignment, stream, device)
                             : hk_locate_strings(field->name, array, stream, device);
}

static hk_status perform(const hk_table *table, const hk_table_request *request) {
    HK_TRY(hk_request_check_inputs(&table->options, request));
    return table->delegate.perform(table->delegate.context, &table->options, request);
}

static hk_status stage_in(staging *s, const hk_table_options *options, const hk_table_request *request) {
    const hk_runtime *runtime = hk_runtime_of(s->queue.device);
    if (s->queue.stream && runtime->stream_is_capturing(s->queue.stream))
        return hk_fail(HK_EINVAL, "a call on a table in another process cannot be captured in a CUDA graph");
    const hk_request_field *fields = hk_operations[request->verb].fields;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!s->on_gpu[i]) continue;
        hk_array_layout layout = hk_field_layout(options, request, &fields[i]);
        hk_span theirs[2], *ours = s->stand_ins[i];
        for (size_t j = 0, spans = hk_field_spans(request, &fields[i], layout, theirs); j < spans; j++) {
            HK_TRY(hk_malloc(ours[j].length = theirs[j].length, 1, &ours[j].data));
            if (fields[i].role != HK_RESULT)
                HK_TRY(runtime->copy(s->queue, ours[j].data, theirs[j].data, ours[j].length));
        }
        hk_field_point(&s->request, &fields[i], layout, ours, &s->strings[i]);
    }
    return runtime->stream_wait(s->queue.stream);
}

/* Gives the caller the sizes of the results, and if they are `filled` the results too. */
static hk_status stage_out(staging *s, const hk_table_options *options, const hk_table_request *request, bool filled) {
    const hk_runtime *runtime = hk_runtime_of(s->queue.device);
    const hk_request_field *fields = hk_operations[request->verb].fields;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!s->on_gpu[i] || fields[i].role != HK_RESULT) continue;
        hk_array_layout layout = hk_field_layout(options, request, &fields[i]);
        if (!layout.item_bytes) ((hk_bytes *)*hk_field_array(request, &fields[i]))->size = s->strings[i].size;
        hk_span theirs[2];
        for (size_t j = 0, spans = hk_field_spans(request, &fields[i], layout, theirs); filled && j < spans; j++)
            HK_TRY(runtime->copy(s->queue, theirs[j].data, s->stand_ins[i][j].data, theirs[j].length));
    }
    return runtime->stream_wait(s->queue.stream);
}

static hk_status perform_staged(const hk_table *table, const hk_table_request *request, const bool *on_gpu,
                                hk_queue queue) {
    staging s = {.queue = queue, .request = *request};
    memcpy(s.on_gpu, on_gpu, sizeof s.on_gpu);
    hk_scope scope;
    HK_TRY(hk_device_enter(queue.device, &scope));
    hk_status status = stage_in(&s, &table->options, request);
    if (status == HK_OK) status = perform(table, &s.request);
    if (status == HK_OK || status == HK_ESPACE) {
        hk_status copied = stage_out(&s, &table->options, request, status == HK_OK);
        if (copied != HK_OK) status = copied;
    }
    hk_device_leave(&scope);
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) free(s.stand_ins[i][0].data), free(s.stand_ins[i][1].data);
    return status;
}

static hk_status place_and_perform(const hk_table *table, const hk_table_request *request, hk_stream stream) {
    hk_queue queue = {HK_CPU, stream};
    bool on_gpu[HK_MAX_FIELDS] = {0};
    HK_EACH_FIELD(field, request) {
        int device = HK_CPU;
        if (hk_field_is_array(field)) HK_TRY(place(&table->options, request, field, stream, &device));
        if (device == HK_CPU) continue;
        if (queue.device != HK_CPU && queue.device != device)
            return hk_fail(HK_EINVAL, "%s is on cuda:%d, and another array on cuda:%d", field->name, device,
                           queue.device);
        queue.device = device;
        on_gpu[field - hk_operations[request->verb].fields] = true;
    }
    return queue.device == HK_CPU ? perform(table, request) : perform_staged(table, request, on_gpu, queue);
}

hk_status hk_table_delegate(hk_table *table, hk_table_request request, hk_stream stream) {
    HK_TRY(hk_request_check_scalars(&table->options, &request));
    size_t total = 0, *callers = request.total;
    HK_EACH_FIELD(field, &request) {
        if (field->extent != HK_EACH_RESULT) continue;
        if (!callers) return hk_fail(HK_EINVAL, "the capacity of the results is NULL");
        if (*hk_field_array(&request, field)) total = *callers;
    }
    if (callers) request.total = &total;
    if (table->options.dtype == HK_BYTES) request.fill = NULL;
    hk_status status = place_and_perform(table, &request, stream);
    if (callers && (status == HK_OK || status == HK_ESPACE)) *callers = total;
    return status;
}

hk_status hk_table_delegate_facts(hk_table *table, hk_table_request request, void *facts, size_t known_size,
                                  hk_stream stream) {
    size_t *size = facts;
    uint64_t all[HK_FACTS];
    request.facts = size ? all : NULL;
    HK_TRY(hk_table_delegate(table, request, stream));
    if (size) memcpy(size + 1, all, hk_min(*size, known_size) - sizeof *size);
    return HK_OK;
}

/* ---- Life ---- */

/* The dictionary of a table elsewhere is only ever listed, for a snapshot. */
static hk_status list_entities(void *context, const hk_table_options *options, const hk_table_request *request) {
    (void)options;
    hk_table_request listing = *request;
    listing.verb = HK_DO_ENTITIES;
    return perform(context, &listing);
}

static hk_status create(const hk_table_options *options, hk_delegate delegate, hk_table **table) {
    HK_TRY(hk_runtime_cpu.alloc(sizeof **table, table));
    (*table)->delegate = delegate;
    (*table)->queue.device = HK_CPU;
    HK_TRY(hk_table_keep_options(*table, options));
    (*table)->shape = hk_shape_of(&(*table)->options);
    const char *device = (*table)->options.device;
    (void)snprintf((*table)->device_name, sizeof(*table)->device_name, "%s", device ? device : "cpu");
    (*table)->options.device = (*table)->device_name;
    return HK_OK;
}

hk_status hk_table_create_elsewhere(const hk_table_options *options, hk_delegate delegate, hk_table **table) {
    hk_table *made = NULL, *entities = NULL;
    hk_table_options texts = {.size = sizeof texts, .dtype = HK_BYTES};
    hk_status status = create(options, (hk_delegate){delegate.perform, NULL, delegate.context}, &made);
    if (status == HK_OK) {
        status = create(&texts, (hk_delegate){list_entities, NULL, made}, &entities);
        made->entities = entities;
    }
    if (status == HK_OK) made->delegate = delegate;
    if (status != HK_OK) hk_table_close(made);
    *table = status == HK_OK ? made : NULL;
    return status;
}

void hk_table_close_elsewhere(hk_table *table) {
    if (table->delegate.close) table->delegate.close(table->delegate.context);
    free(table->names);
    hk_runtime_cpu.free(table, sizeof *table);
}
