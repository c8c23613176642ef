/* The data and the floors of the table benchmarks. Keys and rows are functions of an id, so that each device can
 * generate a batch, and check an answer, in its own memory. */
#ifndef HK_BENCH_TABLES_DATA_H
#define HK_BENCH_TABLES_DATA_H

#include "base/mix.h"
#include "device/device.h"
#include <math.h>

typedef enum {
    HK_DRAW_UNIFORM,
    HK_DRAW_ZIPF,
    HK_DRAW_IN_ORDER,
    HK_DRAW_CLUSTERED, /* From HK_CLUSTERS runs of ids, which together are a sixteenth of the range. */
    HK_DRAW_SORTED,    /* Rising over the whole range. */
} hk_draw;

enum { HK_CLUSTERS = 1024 };

typedef enum {
    HK_ROWS_NONE,     /* Generated: poison. Checked: every key is missing. */
    HK_ROWS_PLAIN,    /* The id's own row. */
    HK_ROWS_NUMBERED, /* That plus the position in the batch. Checked: the position is the key's last. */
    HK_ROWS_MULTIPLE, /* Checked only: the id's own row, added to itself at least once. */
} hk_rows_kind;

/* n ids drawn from first up to first + range, and arrays for them. Pair and bytes keys are two words long. */
typedef struct {
    hk_key_type key;
    size_t row_words, n;
    hk_draw draw;
    uint64_t first, range, seed;
    uint64_t *keys, *rows;
    uint8_t *found;
    int64_t *offsets;
    uint64_t entities; /* How many first words the pair keys share; 0: each has its own. */
} hk_sample;

/* Memory that stands for a table. A floor reads one record for each key. */
typedef struct {
    uint64_t *words;
    size_t records;
} hk_records;

/* The echo kernel's lines are seven keys, or rows, and the request's number. */
enum { HK_ECHO_LINE_WORDS = 8, HK_ECHO_LINE_KEYS = 7 };
#define HK_ECHO_STOP UINT64_MAX

typedef struct {
    hk_status (*generate)(hk_queue queue, const hk_sample *sample, hk_rows_kind rows);
    /* Sets *wrong, a mapped word, unless the sample's rows and mask are as expected. */
    hk_status (*check)(hk_queue queue, const hk_sample *sample, hk_rows_kind rows, uint32_t *wrong);
    /* The floor of a read: copies a random record to each row. */
    hk_status (*gather)(hk_queue queue, const hk_sample *sample, hk_records records);

    /* GPU only. The floor of a write: a random read and a compare-and-swap for each key. */
    hk_status (*swap)(hk_queue queue, const hk_sample *sample, hk_records records);
    /* Starts the floor of a resident read: a kernel that answers requests in mapped memory until told to stop. */
    hk_status (*echo)(hk_queue queue, const uint64_t *requests, uint64_t *replies, size_t lines, hk_records records);
    /* A few milliseconds of arithmetic. Persistent: one block a multiprocessor, with all of its shared memory. */
    hk_status (*compute)(hk_queue queue, bool persistent, float *sink);
} hk_sample_backend;
HK_EXTERN const hk_sample_backend hk_sample_backend_cpu, hk_sample_backend_cuda;

HK_HD size_t hk_sample_key_words(const hk_sample *sample) { return sample->key >= HK_KEY_PAIR ? 2 : 1; }

/* Zipf(1.05) from 0, by Devroye's rejection method. */
HK_HD uint64_t hk_sample_zipf(uint64_t seed, uint64_t range) {
    const double b = 1.0352649238413776; /* 2^0.05 */
    for (uint64_t tries = 0; tries < 2000; tries += 2) {
        double u = (double)(hk_random_at(seed, tries) >> 11) * 0x1p-53;
        double v = (double)(hk_random_at(seed, tries + 1) >> 11) * 0x1p-53;
        double rank = floor(pow(1 - u, -20.0)), t = pow(1 + 1 / rank, 0.05);
        if (rank <= (double)range && v * rank * (t - 1) / (b - 1) <= t / b) return (uint64_t)rank - 1;
    }
    return 0;
}

HK_HD uint64_t hk_sample_id(const hk_sample *sample, size_t i) {
    if (sample->draw == HK_DRAW_IN_ORDER) return sample->first + i;
    uint64_t random = hk_random_at(~sample->seed, i);
    if (sample->draw == HK_DRAW_UNIFORM) return sample->first + hk_mul_high(random, sample->range);
    if (sample->draw == HK_DRAW_SORTED)
        return sample->first + (i * sample->range + hk_mul_high(random, sample->range)) / sample->n;
    if (sample->draw == HK_DRAW_CLUSTERED) {
        uint64_t width = sample->range / 16 / HK_CLUSTERS;
        uint64_t start = hk_mul_high(hk_random_at(1, random % HK_CLUSTERS), sample->range - width);
        return sample->first + start + hk_mul_high(random, width);
    }
    /* Spreads the hot ids, so that their rows were not stored side by side. */
    return sample->first + hk_sample_zipf(random, sample->range) * 0x9e3779b1u % sample->range;
}

HK_HD uint64_t hk_sample_row_word(uint64_t id, size_t word) { return hk_random_at(2 + word, id) >> 32 | 1; }

HK_HD uint64_t hk_sample_key_word(const hk_sample *sample, uint64_t id, size_t word) {
    return hk_random_at(word, word == 0 && sample->entities ? id % sample->entities : id);
}

/* Generates one word of row i, and with its first word the key. */
HK_HD void hk_sample_generate(const hk_sample *sample, hk_rows_kind rows, size_t i, size_t word) {
    uint64_t id = hk_sample_id(sample, i), own = hk_sample_row_word(id, word);
    sample->rows[i * sample->row_words + word] = rows == HK_ROWS_NONE ? ~own : own + (rows == HK_ROWS_NUMBERED ? i : 0);
    if (word) return;
    size_t key_words = hk_sample_key_words(sample);
    for (size_t k = 0; k < key_words; k++) sample->keys[i * key_words + k] = hk_sample_key_word(sample, id, k);
    sample->found[i] = 0xa5;
    if (sample->key != HK_KEY_BYTES) return;
    if (i == 0) sample->offsets[0] = 0;
    sample->offsets[i + 1] = (int64_t)((i + 1) * key_words * sizeof(uint64_t));
}

HK_HD bool hk_sample_is_right(const hk_sample *sample, hk_rows_kind rows, size_t i, size_t word) {
    uint64_t id = hk_sample_id(sample, i), own = hk_sample_row_word(id, word);
    uint64_t got = sample->rows[i * sample->row_words + word], position = got - own;
    if (sample->found[i] != (rows != HK_ROWS_NONE)) return false;
    switch (rows) {
    case HK_ROWS_NONE: return got == 0;
    case HK_ROWS_PLAIN: return got == own;
    case HK_ROWS_NUMBERED: return position >= i && position < sample->n && hk_sample_id(sample, position) == id;
    default: return got > own && got % own == 0;
    }
}

#endif
