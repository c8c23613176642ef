/* Runs a parsed call. Results whose size depends on the data get a guess, then what the table says that they need. */
#include "wire/words.h"

enum { GUESS_BYTES = 256 << 10, RESULT_ALIGNMENT = 16 };

/* The bytes of each span of result i, were there `total` results. */
static hk_array_layout measure(const hk_job *job, const hk_table_options *options, size_t i, size_t total,
                               hk_span spans[2]) {
    const hk_request_field *field = &hk_operations[job->request.verb].fields[i];
    hk_array_layout layout = hk_field_layout(options, &job->request, field);
    if (field->extent == HK_EACH_RESULT) layout.items = total;
    spans[0].length = hk_layout_bytes(layout);
    spans[1].length = layout.item_bytes ? 0 : job->sizes[i];
    return layout;
}

static bool is_wanted(const hk_job *job, size_t i) {
    return hk_operations[job->request.verb].fields[i].role == HK_RESULT && !job->unwanted[i];
}

static size_t padded(size_t bytes) { return hk_size_add(bytes, -bytes % RESULT_ALIGNMENT); }

static size_t result_bytes(const hk_job *job, const hk_table_options *options, size_t total) {
    size_t bytes = 0;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!is_wanted(job, i)) continue;
        hk_span spans[2];
        measure(job, options, i, total, spans);
        bytes = hk_size_add(bytes, hk_size_add(padded(spans[0].length), padded(spans[1].length)));
    }
    return bytes;
}

size_t hk_job_result_bytes(const hk_job *job, const hk_table_options *options) {
    return result_bytes(job, options, job->total);
}

/* Gives the request arrays of the sizes in job->sizes and job->total. */
static hk_status lay_out(hk_job *job, const hk_table_options *options, size_t bytes) {
    if (job->request.total) job->request.total = &job->total;         /* until it has its place among the results */
    if (bytes > job->results.capacity) hk_buffer_free(&job->results); /* There is nothing in it to keep. */
    HK_TRY(hk_buffer_resize(&job->results, bytes));
    uint8_t *free_space = (uint8_t *)job->results.data;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (!is_wanted(job, i)) continue;
        hk_span spans[2];
        hk_array_layout layout = measure(job, options, i, job->total, spans);
        for (size_t j = 0; j < 2; free_space += padded(spans[j++].length)) spans[j].data = free_space;
        hk_field_point(&job->request, &hk_operations[job->request.verb].fields[i], layout, spans, &job->strings[i]);
    }
    if (job->request.total) *job->request.total = job->total;
    return HK_OK;
}

/* Guesses each size that is not known, within the caller's room and a quarter of what the limit leaves. */
static void guess(hk_job *job, const hk_table_options *options, size_t limit) {
    size_t fixed = hk_job_result_bytes(job, options), spare = limit > fixed ? (limit - fixed) / 4 : 0;
    size_t each = hk_min(hk_max(GUESS_BYTES, 64 * job->request.n), spare);
    size_t item_bytes = result_bytes(job, options, RESULT_ALIGNMENT) - fixed;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        const hk_request_field *field = &hk_operations[job->request.verb].fields[i];
        if (!is_wanted(job, i)) continue;
        if (hk_field_is_total(field)) {
            size_t likely = item_bytes ? each / item_bytes * RESULT_ALIGNMENT : 0;
            /* Top-k does all its work before it can say what it needs. */
            if (job->request.verb == HK_DO_TOPK && item_bytes)
                likely = hk_min(job->request.count, spare / item_bytes * RESULT_ALIGNMENT);
            job->total = hk_min(likely, job->rooms[i]);
        } else if (!hk_field_layout(options, &job->request, field).item_bytes) {
            job->sizes[i] = hk_min(each, job->rooms[i]);
        }
    }
}

/* After HK_ESPACE: notes the sizes needed, and says whether the caller has room for them. A table that others keep
 * `growing` gets a margin. */
static bool note_needs(hk_job *job, const hk_table_options *options, bool growing) {
    bool fits = true;
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        const hk_request_field *field = &hk_operations[job->request.verb].fields[i];
        if (!is_wanted(job, i)) continue;
        if (hk_field_is_total(field))
            job->sizes[i] = *job->request.total;
        else if (!hk_field_layout(options, &job->request, field).item_bytes)
            job->sizes[i] = job->strings[i].size;
        size_t *size = &job->sizes[i], room = job->rooms[i];
        fits &= *size <= room;
        if (growing && *size <= room) *size = hk_min(*size + *size / 8, room);
        if (hk_field_is_total(field)) job->total = *size;
    }
    return fits;
}

hk_status hk_job_run(hk_job *job, hk_table *table, size_t limit) {
    const hk_table_options *options = hk_table_describe(table);
    guess(job, options, limit);
    hk_status status;
    unsigned tries = 0;
    do {
        size_t bytes = hk_job_result_bytes(job, options);
        if (bytes > limit)
            return hk_fail(HK_ELIMIT, "the results take %zu bytes, and one call's may take %zu", bytes, limit);
        HK_TRY(lay_out(job, options, bytes));
        status = hk_table_run(table, &job->request);
    } while (status == HK_ESPACE && note_needs(job, options, tries++ > 0));
    if (status == HK_ESPACE) return hk_fail(status, "there is too little room for the results");
    if (status == HK_OK) hk_wire_results(options, &job->request, &job->reply);
    return status;
}

void hk_job_free(hk_job *job) {
    hk_buffer_free(&job->inputs);
    hk_buffer_free(&job->results);
}
