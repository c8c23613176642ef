#include "cli/looks.h"

#include "cli/timestamp.h"

static bool is_one_of(hk_text text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (hk_text_is(text, words[i])) return true;
    return false;
}

static size_t count_digits(hk_text text) {
    size_t count = 0;
    while (count < text.size && hk_is_digit(text.data[count])) count++;
    return count;
}

bool hk_looks_like_amount(hk_text text) {
    enum { MOST_AROUND = 5 };
    size_t first = 0, end = text.size;
    while (first < end && !hk_is_digit(text.data[first])) first++;
    while (first < end && !hk_is_digit(text.data[end - 1])) end--;
    if (first == end || first > MOST_AROUND || text.size - end > MOST_AROUND) return false;
    for (size_t i = first; i < end; i++)
        if (!hk_is_digit(text.data[i]) && (!text.data[i] || !strchr(",. ", text.data[i]))) return false;
    /* Letters may be a currency, USD 12, or a unit, 12 kg. Joined to the digits they make a code. */
    bool is_currency = first == sizeof "USD" && text.data[first - 1] == ' ' && text.data[1] <= 'Z';
    if (first && hk_is_letter(*text.data) && !is_currency) return false;
    return end == text.size || !hk_is_letter(text.data[end]);
}

bool hk_looks_like_gap(hk_text text) {
    static const char *const gaps[] = {"-", "--", "\u2013", "\u2014", "?", ".", "..", "none", "nil", "\\N", "n.a."};
    return is_one_of(text, gaps, HK_COUNT(gaps)) || *text.data == '#';
}

bool hk_looks_like_date(hk_text text) {
    bool has_word = hk_starts_with_date_word(text), has_year = false;
    size_t numbers = 0, pairs = 0;
    if (!has_word && !count_digits(text)) return false;
    for (hk_text rest = text; rest.size;) {
        size_t digits = count_digits(rest);
        if (digits == 3 && numbers < 3) return false;
        has_year |= digits == 4 && (memcmp(rest.data, "19", 2) == 0 || memcmp(rest.data, "20", 2) == 0);
        numbers += digits > 0;
        pairs += digits == 2;
        rest = hk_text_after(rest, hk_max(digits, 1));
    }
    return has_word ? has_year || pairs
                    : (has_year && numbers > 1) || (pairs == 3 && text.size == sizeof "31.01.24" - 1);
}

static hk_text without_colon(hk_text text) {
    text = hk_text_trim_unseen(text);
    text.size -= text.size && text.data[text.size - 1] == ':';
    return text;
}

bool hk_looks_like_total(hk_text text) {
    static const char *const labels[] = {"total",
                                         "totals",
                                         "grand total",
                                         "subtotal",
                                         "summe",
                                         "gesamtergebnis",
                                         "total g\u00e9n\u00e9ral",
                                         "total general",
                                         "\u5408\u8ba1",
                                         "\u5408\u8a08",
                                         "\u0418\u0442\u043e\u0433\u043e"};
    return is_one_of(without_colon(text), labels, HK_COUNT(labels));
}

bool hk_looks_like_summary(hk_text text) {
    static const char *const labels[] = {"sum",           "average", "sub-total", "gesamt", "insgesamt",
                                         "zwischensumme", "totale",  "totaal",    "totalt"};
    enum { WORD = sizeof " total" - 1, LONGEST_LABEL = 16 };
    if (text.size > WORD &&
        ((text.data[WORD - 1] == ' ' && hk_text_is((hk_text){text.data, WORD}, "total ")) ||
         (text.data[text.size - WORD] == ' ' && hk_text_is(hk_text_after(text, text.size - WORD), " total"))))
        return true;
    if (text.size > LONGEST_LABEL || !text.size || hk_is_digit(text.data[text.size - 1])) return false;
    return hk_looks_like_total(text) || is_one_of(without_colon(text), labels, HK_COUNT(labels));
}

static bool has_only(hk_text text, const char *characters) {
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr(characters, text.data[i])) return false;
    return true;
}

bool hk_looks_like_error(hk_text text) {
    static const char *const errors[] = {"#N/A",   "#REF!",   "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!",
                                         "#NULL!", "#SPILL!", "#ERROR!", "#NV",    "#BEZUG!", "#WERT!"};
    return text.size > 2 && *text.data == '#' &&
           (is_one_of(text, errors, HK_COUNT(errors)) || (text.size > 4 && has_only(text, "#")));
}

bool hk_looks_like_rule(hk_text text) {
    return text.size > 1 && (text.data[1] == '-' || text.data[1] == '=') && has_only(text, "-=:");
}

bool hk_looks_rounded(hk_text text) {
    enum { EXPONENT = sizeof "E+11" - 1, LONGEST = sizeof "1.23457E+11" - 1 };
    if (text.size <= EXPONENT || text.size > LONGEST || memcmp(text.data + text.size - EXPONENT, "E+", 2) != 0)
        return false;
    return count_digits(text) == 1 && has_only(text, "0123456789.,E+");
}

bool hk_looks_like_day_number(hk_text text) {
    return count_digits(text) == 5 && *text.data >= '2' && *text.data <= '5';
}

bool hk_names_a_date(hk_text name) {
    for (hk_text rest = name; rest.size; rest = hk_text_after(rest, 1)) {
        bool starts_word = rest.data == name.data || !hk_is_letter(rest.data[-1]) || *rest.data <= 'Z';
        if (starts_word &&
            (hk_text_skip(&rest, "date") || hk_text_skip(&rest, "datum") || hk_text_skip(&rest, "timestamp")))
            return true;
    }
    return false;
}
