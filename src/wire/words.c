#include "wire/words.h"

bool hk_wire_is_word(hk_span span, const char *word) {
    for (size_t i = 0; i < span.length; i++) {
        int letter = span.data[i] >= 'A' && span.data[i] <= 'Z' ? span.data[i] - 'A' + 'a' : span.data[i];
        if (!word[i] || letter != word[i]) return false;
    }
    return !word[span.length];
}

hk_quotation hk_quote(hk_span span) {
    hk_quotation quotation = {0};
    for (size_t i = 0; i < hk_min(span.length, sizeof quotation.text - 1); i++)
        quotation.text[i] = span.data[i] >= ' ' && span.data[i] <= '~' ? (char)span.data[i] : '?';
    return quotation;
}

hk_status hk_wire_parse_number(hk_span span, const char *name, uint64_t *number) {
    bool valid = span.length > 0;
    *number = 0;
    for (size_t i = 0; valid && i < span.length; i++) {
        unsigned digit = span.data[i] - (unsigned)'0';
        valid = digit < 10 && !__builtin_mul_overflow(*number, 10, number) &&
                !__builtin_add_overflow(*number, digit, number);
    }
    return valid ? HK_OK : hk_fail(HK_EINVAL, "%s is \"%s\"; expected a whole number", name, hk_quote(span).text);
}

static const char *op_name(uint64_t op) { return op <= HK_OP_COUNT ? hk_op_name((hk_op)op) : NULL; }

static const char *regrouping_name(uint64_t mode) {
    static const char *const names[] = {[HK_REGROUP_AUTO] = "auto", [HK_REGROUP_ON] = "on", [HK_REGROUP_OFF] = "off"};
    return mode < HK_COUNT(names) ? names[mode] : NULL;
}

hk_namer *hk_field_namer(const hk_request_field *field) {
    return field->item == HK_ITEM_OP ? op_name : field->item == HK_ITEM_REGROUPING ? regrouping_name : NULL;
}

hk_status hk_wire_parse_scalar(hk_span span, const char *name, hk_namer *namer, uint64_t *value) {
    enum { MOST_WORDS = 16 };
    if (!namer) return hk_wire_parse_number(span, name, value);
    char known[MOST_WORDS * 12] = "", *end = known;
    for (*value = 0; *value < MOST_WORDS; ++*value) {
        const char *word = namer(*value);
        if (word && hk_wire_is_word(span, word)) return HK_OK;
        if (word) end = stpcpy(stpcpy(end, " "), word);
    }
    return hk_fail(HK_EINVAL, "%s is \"%s\"; expected one of:%s", name, hk_quote(span).text, known);
}

hk_span hk_next_word(hk_span *line) {
    hk_span word = {line->data, 0};
    while (word.length < line->length && word.data[word.length] != ' ') word.length++;
    size_t taken = hk_min(word.length + 1, line->length);
    *line = (hk_span){line->data + taken, line->length - taken};
    return word;
}
