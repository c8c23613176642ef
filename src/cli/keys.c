#include "cli/keys.h"

#include "base/dtype.h"
#include "base/shape.h"
#include "cli/number.h"
#include "cli/print.h"
#include "cli/record.h"
#include "cli/timestamp.h"

/* What is wrong with `text` as a number of that key type, or NULL. */
static const char *parse_number(hk_key_type key, hk_text text, uint64_t *word) {
    hk_number number;
    if (!hk_parse_number(text, '.', &number) || number.traits & HK_NUMBER_GROUPED) return "is not a number";
    *word = key == HK_KEY_FLOAT64 ? hk_double_bits(number.real) : number.whole;
    if (key == HK_KEY_FLOAT64) return number.traits & HK_NUMBER_INEXACT ? "does not fit in a float64" : NULL;
    if (key == HK_KEY_UINT64) return number.traits & HK_NUMBER_UINT64 ? NULL : "is not a whole number within uint64";
    return number.traits & HK_NUMBER_INT64 ? NULL : "is not a whole number within int64";
}

static hk_status parse_column(const hk_table_options *options, size_t column, hk_text text, bool upper_end,
                              uint64_t *word) {
    hk_column_kind kind = hk_key_kind(options, column);
    const char *problem = NULL;
    if (kind == HK_COLUMN_TEXT) {
        *word = (uint64_t)hk_entity_id(text.data, text.size);
    } else if (kind == HK_COLUMN_TIME) {
        if (!upper_end && hk_parse_plain_time(text, (int64_t *)word, &(unsigned){0})) return HK_OK;
        hk_time_verdict verdict = hk_parse_time(hk_text_trim(text), HK_DATES_UNKNOWN, upper_end, (int64_t *)word);
        if (verdict != HK_TIME_OK) problem = hk_time_problem(verdict);
    } else {
        problem = parse_number(options->key, hk_text_trim(text), word);
    }
    if (!problem) return HK_OK;
    return hk_fail(HK_EINVAL, "%.60s \"%.*s\" %s", hk_key_column_name(options, column), HK_SHOW(text), problem);
}

/* A pair is a CSV record, as queries print it. Without quotes it is split at its last comma. */
static hk_status split_pair(hk_keys *keys, hk_text text, hk_text halves[2]) {
    const char *comma = memrchr(text.data, ',', text.size);
    if (comma && *text.data != '"' && text.data[text.size - 1] != '"') {
        halves[0] = (hk_text){text.data, (size_t)(comma - text.data)};
        halves[1] = hk_text_after(text, halves[0].size + 1);
        return HK_OK;
    }
    hk_text rest = text;
    hk_status status = hk_take_record(&rest, ',', &keys->fields);
    if (status == HK_ENOMEM) return status;
    if (status != HK_OK || rest.size || keys->fields.count != 2)
        return hk_fail(HK_EINVAL, "\"%.*s\" is not a key of the form %.60s,%.60s", HK_SHOW(text),
                       hk_key_column_name(keys->options, 0), hk_key_column_name(keys->options, 1));
    for (size_t i = 0; i < 2; i++) halves[i] = hk_field(&keys->fields, i);
    return HK_OK;
}

hk_status hk_keys_add(hk_keys *keys, hk_text text, bool upper_end) {
    const hk_table_options *options = keys->options;
    hk_text columns[2] = {text};
    uint64_t words[2];
    if (options->key == HK_KEY_PAIR) HK_TRY(split_pair(keys, text, columns));
    for (size_t i = 0, count = hk_key_column_count(options); options->key != HK_KEY_BYTES && i < count; i++)
        HK_TRY(parse_column(options, i, columns[i], upper_end && i == count - 1, &words[i]));
    HK_TRY(hk_buffer_append(&keys->words, words, hk_key_bytes(options)));
    if (options->key == HK_KEY_BYTES || hk_key_kind(options, 0) == HK_COLUMN_TEXT)
        HK_TRY(hk_strings_add(&keys->texts, columns[0].data, columns[0].size));
    keys->view = hk_strings_view(&keys->texts);
    keys->count++;
    return HK_OK;
}

const void *hk_keys_array(const hk_keys *keys) {
    return keys->options->key == HK_KEY_BYTES ? (const void *)&keys->view : keys->words.data;
}

void hk_keys_clear(hk_keys *keys) {
    keys->count = keys->words.size = 0;
    hk_strings_clear(&keys->texts);
}

void hk_keys_free(hk_keys *keys) {
    hk_buffer_free(&keys->words);
    hk_strings_free(&keys->texts);
    hk_strings_free(&keys->fields);
}
