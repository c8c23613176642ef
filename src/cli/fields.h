/* Finds the fields of many CSV records at once, 64 bytes at a step. It agrees with record.h, at many times its speed.
 */
#ifndef HK_CLI_FIELDS_H
#define HK_CLI_FIELDS_H

#include "base/buffer.h"
#include "cli/text.h"
#include "device/isa.h"

enum { HK_SCAN_BYTES = 64 };

/* Start from {0}, and free the buffers at the end. Both hold uint32. */
typedef struct {
    hk_buffer starts;  /* Field i, with its quotes and spaces, runs from starts[i] up to starts[i + 1] - 1. */
    hk_buffer records; /* Record i has the fields from records[i] up to records[i + 1]. CRLF ends two. */
    size_t record_count, line_count;
    bool has_doubled_quotes;
    bool has_odd_quotes; /* Some field neither is free of quotes nor fits tightly into a pair. */
} hk_fields;

/* The text ends with `line_end`, and HK_SCAN_BYTES of zeros follow it. A quote left open takes the rest of it. */
typedef hk_status hk_field_finder(hk_text text, char separator, char line_end, hk_fields *fields);
HK_ISA_DECLARE(hk_field_finder, hk_find_fields);

#endif
