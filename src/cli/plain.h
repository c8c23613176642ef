/* Reads a column's plain numbers, at several times the speed of hk_parse_number. */
#ifndef HK_CLI_PLAIN_H
#define HK_CLI_PLAIN_H

#include "cli/number.h"
#include "device/isa.h"

/* A plain number's shape is its decimals, plus HK_SHAPE_NEGATIVE. */
enum { HK_SHAPE_NEGATIVE = 32, HK_SHAPE_NOT_PLAIN = UINT8_MAX };
static_assert((int)HK_PLAIN_DECIMALS < HK_SHAPE_NEGATIVE, "the two do not overlap");

static inline hk_plain hk_plain_of(uint64_t digits, unsigned shape) {
    return (hk_plain){digits, shape % HK_SHAPE_NEGATIVE, shape & HK_SHAPE_NEGATIVE};
}

typedef struct {
    size_t count;
    unsigned some, all; /* The traits that some have, and that all have. */
} hk_plain_tally;

/* Gives each text a shape and a word, `stride` words apart, which for a plain one is its digits. The HK_TEXT_MARGIN
 * bytes on either side of a text must be readable. */
typedef hk_plain_tally hk_plain_reader(const hk_text *texts, size_t n, char mark, uint64_t *digits, size_t stride,
                                       uint8_t *shapes);
HK_ISA_DECLARE(hk_plain_reader, hk_read_plain);

#endif
