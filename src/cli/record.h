/* CSV's grammar: libcsv in strict mode, with its errors in words. */
#ifndef HK_CLI_RECORD_H
#define HK_CLI_RECORD_H

#include "base/buffer.h"
#include "cli/text.h"
#include <csv.h>

/* End with csv_free. */
void hk_csv_start(struct csv_parser *parser, char separator, size_t input_bytes);

/* The error for a csv_parse that stopped early, or with `at_end` for a csv_fini that failed. */
hk_status hk_csv_failure(struct csv_parser *parser, bool at_end);

/* Replaces `fields` with those of the first record in *text, and takes that record off the text. */
hk_status hk_take_record(hk_text *text, char separator, hk_strings *fields);

static inline hk_text hk_field(const hk_strings *fields, size_t i) {
    hk_bytes view = hk_strings_view(fields);
    return hk_text_at(&view, i);
}

#endif
