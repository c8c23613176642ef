#include "cli/text.h"

size_t hk_text_count(hk_text text, char c) {
    typedef uint8_t vector __attribute__((vector_size(16), aligned(1)));
    size_t total = 0, at = 0;
    while (text.size - at >= sizeof(vector)) {
        vector counts = {0};
        for (size_t steps = hk_min((text.size - at) / sizeof counts, UINT8_MAX); steps--; at += sizeof counts)
            counts -= (vector)(*(const vector *)(text.data + at) == (uint8_t)c);
        for (size_t i = 0; i < sizeof counts; i++) total += counts[i];
    }
    for (; at < text.size; at++) total += text.data[at] == c;
    return total;
}

bool hk_text_is_ascii(hk_text text) {
    uint8_t bits = 0;
    for (size_t i = 0; i < text.size; i++) bits |= (uint8_t)text.data[i];
    return bits < 0x80;
}

hk_text hk_text_trim_unseen(hk_text text) {
    static const char *const spaces[] = {"\u00a0", "\u202f", "\u200b", HK_BYTE_ORDER_MARK};
    for (size_t before = SIZE_MAX; (text = hk_text_trim(text)).size < before;) {
        before = text.size;
        if (!text.size || (uint8_t)(text.data[0] | text.data[text.size - 1]) < 0x80) break;
        for (size_t i = 0; i < HK_COUNT(spaces); i++) {
            size_t size = strlen(spaces[i]);
            hk_text_skip(&text, spaces[i]);
            if (text.size >= size && memcmp(text.data + text.size - size, spaces[i], size) == 0) text.size -= size;
        }
    }
    return text;
}

/* The length of the character at `c`, which is not ASCII; 0 if it is malformed. */
static size_t character_bytes(const uint8_t *c, size_t left) {
    size_t bytes = c[0] < 0xc2 || c[0] > 0xf4 ? 0 : c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;
    if (!bytes || bytes > left) return 0;
    uint32_t code = c[0] & 0x7f >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if (c[i] >> 6 != 2) return 0;
        code = code << 6 | (c[i] & 0x3f);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    return code < least[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : bytes;
}

size_t hk_utf8_prefix(hk_text text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = 0;
    for (size_t step = 1; step && at < text.size; at += step) {
        uint64_t word = 0x80;
        if (text.size - at >= sizeof word) memcpy(&word, bytes + at, sizeof word);
        if (!(word & 0x8080808080808080))
            step = sizeof word;
        else
            step = bytes[at] < 0x80 ? 1 : character_bytes(bytes + at, text.size - at);
    }
    return at;
}
