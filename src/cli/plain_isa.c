/* Each lane of a vector reads one cell, eight bytes at a step, so nothing branches on a cell's length or its mark. */
#include "cli/plain.h"

#ifdef __AVX512F__
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#elif defined(__AVX2__)
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#else
#define EACH_LANE(f) f(0), f(1)
#endif

enum { LANES = sizeof((char[]){EACH_LANE()}), VECTOR_BYTES = LANES * sizeof(uint64_t) };
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t quarters __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));

/* A comparison gives all bits or none. */
#define WHERE(comparison) ((words)(comparison))
#define ONES 0x0101010101010101u

enum { LONGEST = 2 + HK_PLAIN_DECIMALS };
static_assert((int)LONGEST <= HK_TEXT_MARGIN && LONGEST % 8 == 0, "the first step may start before the text");

static inline uint64_t word_at(const char *place) {
    uint64_t word;
    memcpy(&word, place, sizeof word);
    return word;
}

static inline uint64_t join(words lanes) {
    uint64_t any = 0;
    for (int i = 0; i < LANES; i++) any |= lanes[i];
    return any;
}

/* The number whose digits are a word's bytes. Neighbours are joined three times. */
static inline words value_of(words digits) {
    quarters twos = (quarters)digits * (1 + (10 << 8)) >> 8;
    words fours = (words)((halves)twos * (1 + (100 << 16)) >> 16);
    return (fours & UINT32_MAX) * 10000 + (fours >> 32);
}

typedef struct {
    words digits, faults;
    words has_mark, fraction; /* The latter is not 0 if a digit after the mark is not. */
    words decimals;           /* Spread over its bytes. */
} reading;

/* Takes the eight bytes that have `after` more behind them. `sizes` has the text's size in each byte. */
static inline void read_step(reading *r, words text, bytes sizes, uint8_t after, char mark) {
    const bytes distances = (bytes)((words){0} + 0x0001020304050607) + after;
    words present = WHERE(distances < sizes), marks = WHERE((bytes)text == (uint8_t)mark) & present & ~r->has_mark;
    words is_marked = WHERE(marks != 0), before = ((marks & -marks) - 1) & is_marked;
    words behind = (~(before << 8 | UINT8_MAX) & is_marked) | r->has_mark;
    words digits = (text ^ '0' * ONES) & present;
    digits = (digits & before) << 8 | (digits & (behind | ~is_marked));
    r->faults |= WHERE((bytes)digits > 9) |
                 WHERE((signed_words)r->digits >= (signed_words)(100000000000 + (is_marked & 900000000000)));
    r->digits = r->digits * (100000000 - (is_marked & 90000000)) + value_of(digits);
    r->has_mark |= is_marked;
    r->fraction |= digits & behind;
    r->decimals += behind & ONES;
}

/* Returns the shapes, and leaves the traits of a cell that is not plain 0. */
static inline words read_lanes(const hk_text *texts, size_t longest, char mark, words *digits, words *traits) {
#define SIZE(i) texts[i].size
#define START(i) word_at(texts[i].data)
#define STEP(i) word_at(texts[i].data + texts[i].size - after - 8)
    words start = {EACH_LANE(START)}, negative = WHERE((start & UINT8_MAX) == '-');
    words sizes = (words){EACH_LANE(SIZE)} + negative, spread = sizes | sizes << 8;
    spread |= spread << 16;
    spread |= spread << 32;
    reading r = {.faults = WHERE(sizes - 1 >= LONGEST)};
    for (int after = (int)(longest - 1) / 8 * 8; after >= 0; after -= 8)
        read_step(&r, (words){EACH_LANE(STEP)}, (bytes)spread, (uint8_t)after, mark);
    words decimals = r.decimals + (r.decimals >> 32);
    decimals += decimals >> 16;
    decimals = (decimals + (decimals >> 8)) & UINT8_MAX;
    signed_words lead = (signed_words)(sizes - decimals + r.has_mark);
    words starts_with_0 = WHERE((((start & ~negative) | (start >> 8 & negative)) & UINT8_MAX) == '0');
    words refused = WHERE(r.faults != 0) | WHERE(lead < 1) | (starts_with_0 & WHERE(lead > 1)) |
                    (r.has_mark & WHERE(decimals == 0));
    words like_thousands = WHERE(decimals == 3) & WHERE(lead <= 3) & ~starts_with_0;
    words unsigned_fits = ~negative | WHERE(r.digits == 0);
    *traits =
        ~refused & ((like_thousands & HK_NUMBER_DOUBTFUL) | (r.has_mark & ~like_thousands & HK_NUMBER_SHOWS_MARK) |
                    (WHERE(r.fraction == 0) & (HK_NUMBER_INT64 | (unsigned_fits & HK_NUMBER_UINT64))));
    *digits = r.digits;
    return decimals | (negative & HK_SHAPE_NEGATIVE) | (refused & HK_SHAPE_NOT_PLAIN);
}

/* For a whole number that may be too large for a double, or for int64. */
static unsigned large_traits(hk_plain plain, unsigned traits) {
    if (!(traits & HK_NUMBER_INT64)) return traits;
    uint64_t size = plain.decimals ? plain.digits / hk_whole_powers_of_ten[plain.decimals] : plain.digits;
    if (size > (uint64_t)INT64_MAX + plain.negative) traits &= ~HK_NUMBER_INT64;
    return traits | ((uint64_t)(double)size != size ? HK_NUMBER_INEXACT : 0);
}

/* The cells of a block take as many steps as its longest. */
enum { BLOCK_CELLS = 64, BLOCK_VECTORS = BLOCK_CELLS / LANES };

typedef struct {
    words digits[BLOCK_VECTORS], shapes[BLOCK_VECTORS];
    words some, not_all; /* Traits. */
} block;

static inline void read_block(const hk_text *texts, size_t vectors, char mark, block *out) {
    size_t longest = 1;
    for (size_t i = 0; i < vectors * LANES; i++) longest = hk_max(longest, hk_min(texts[i].size, LONGEST));
    words traits[BLOCK_VECTORS], large = {0};
    for (size_t i = 0; i < vectors; i++) {
        out->shapes[i] = read_lanes(texts + i * LANES, longest, mark, &out->digits[i], &traits[i]);
        large |= WHERE(out->digits[i] >> 53 != 0) & traits[i];
    }
    bool has_large = join(large) & HK_NUMBER_INT64;
    for (size_t i = 0; i < vectors; i++) {
        for (int lane = 0; has_large && lane < LANES; lane++)
            traits[i][lane] = large_traits(hk_plain_of(out->digits[i][lane], out->shapes[i][lane]), traits[i][lane]);
        out->some |= traits[i];
        out->not_all |= ~traits[i] & WHERE(out->shapes[i] != HK_SHAPE_NOT_PLAIN);
    }
}

hk_plain_tally HK_ISA_NAME(hk_read_plain)(const hk_text *texts, size_t n, char mark, uint64_t *digits, size_t stride,
                                          uint8_t *shapes) {
    block read = {0};
    hk_text padded[BLOCK_CELLS];
    for (size_t first = 0; first < n; first += BLOCK_CELLS) {
        size_t count = hk_min(n - first, BLOCK_CELLS);
        for (size_t i = 0; count < BLOCK_CELLS && i < BLOCK_CELLS; i++) padded[i] = texts[first + hk_min(i, count - 1)];
        read_block(count < BLOCK_CELLS ? padded : texts + first, hk_ceil_div(count, LANES), mark, &read);
        for (size_t i = 0; i < count; i++) shapes[first + i] = (uint8_t)((const uint64_t *)read.shapes)[i];
        for (size_t i = 0; i < count; i++) digits[(first + i) * stride] = ((const uint64_t *)read.digits)[i];
    }
    size_t others = hk_text_count((hk_text){(const char *)shapes, n}, (char)HK_SHAPE_NOT_PLAIN);
    return (hk_plain_tally){n - others, (unsigned)join(read.some), ~(unsigned)join(read.not_all)};
}
