#include "cli/record.h"

#include <csv.h>

hk_status hk_quote_failure(bool is_open) {
    if (is_open) return hk_fail(HK_EINVAL, "a quote is never closed");
    return hk_fail(HK_EINVAL, "a quote is out of place; a field that holds one is itself in quotes, and doubles it");
}

static hk_status failure(struct csv_parser *parser, bool at_end) {
    return csv_error(parser) == CSV_EPARSE ? hk_quote_failure(at_end) : hk_fail(HK_ENOMEM, "out of host memory");
}

typedef struct {
    hk_strings *fields;
    hk_status status;
    bool ended;
} record;

static void add_field(void *data, size_t size, void *context) {
    record *r = context;
    if (r->status == HK_OK) r->status = hk_strings_add(r->fields, data, size);
}

static void end_record(int terminator, void *context) {
    (void)terminator;
    ((record *)context)->ended = true;
}

hk_status hk_take_record(hk_text *text, char separator, hk_strings *fields) {
    record r = {.fields = fields};
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser, (unsigned char)separator);
    /* Its buffer grows by equal steps, which is quadratic if they are small. */
    csv_set_blk_size(&parser, text->size + 1);
    hk_strings_clear(fields);
    /* A byte at a time, since libcsv cannot be told to stop. */
    for (; text->size && !r.ended && r.status == HK_OK; *text = hk_text_after(*text, 1))
        if (!csv_parse(&parser, text->data, 1, add_field, end_record, &r)) r.status = failure(&parser, false);
    if (r.status == HK_OK && csv_fini(&parser, add_field, end_record, &r) != 0) r.status = failure(&parser, true);
    csv_free(&parser);
    return r.status;
}
