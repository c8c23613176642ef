/* What both ends of the wire know beyond the table of operations. */
#ifndef HK_WIRE_WORDS_H
#define HK_WIRE_WORDS_H

#include "wire/wire.h"

/* Options of every call. */
#define HK_WORD_SHAPE "shape"     /* SHAPE n: refuse unless hk_wire_shape gives n, since the table may be a new one */
#define HK_WORD_WITHOUT "without" /* WITHOUT result: leave it empty */
#define HK_WORD_ROOM "room"       /* ROOM result n: the most that the total, or the bytes of those strings, may be */

static inline uint64_t hk_wire_shape(const hk_table_options *options) {
    return (uint64_t)options->dim * 1000 + options->dtype * 10 + options->key;
}

static inline bool hk_field_is_total(const hk_request_field *field) {
    return field->offset == offsetof(hk_table_request, total);
}
static inline uint64_t hk_field_default(const hk_request_field *field) {
    return field->item == HK_ITEM_LIMIT ? HK_NO_LIMIT : 0;
}

/* The word for a value, or NULL. */
typedef const char *hk_namer(uint64_t value);

/* NULL for a field that is written in decimal. */
HK_EXTERN hk_namer *hk_field_namer(const hk_request_field *field);

/* A word that `namer` gives, or with none a number. */
HK_EXTERN hk_status hk_wire_parse_scalar(hk_span span, const char *name, hk_namer *namer, uint64_t *value);

/* Takes the text up to the next space off the front of a line. */
HK_EXTERN hk_span hk_next_word(hk_span *line);

/* Takes the sizes that an HK_ESPACE line begins with, one for each result, and gives them to the request. */
HK_EXTERN hk_status hk_wire_read_needs(const hk_table_options *options, const hk_table_request *request, hk_span *line);

/* Untrusted text for a message's "%s": cut short, and printable. */
typedef struct {
    char text[48];
} hk_quotation;
HK_EXTERN hk_quotation hk_quote(hk_span span);

#endif
