/* One CSV record: libcsv in strict mode, with its errors in words. */
#ifndef HK_CLI_RECORD_H
#define HK_CLI_RECORD_H

#include "base/buffer.h"
#include "cli/text.h"

/* The error for a quote that is never closed, or else out of place. */
hk_status hk_quote_failure(bool is_open);

/* Replaces `fields` with those of the first record in *text, and takes that record off the text. */
hk_status hk_take_record(hk_text *text, char separator, hk_strings *fields);

static inline hk_text hk_field(const hk_strings *fields, size_t i) {
    hk_bytes view = hk_strings_view(fields);
    return hk_text_at(&view, i);
}

#endif
