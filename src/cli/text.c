#include "cli/text.h"

size_t hk_text_count(hk_text text, char c) {
    size_t total = 0;
    for (size_t first = 0; first < text.size; first += 128) {
        uint8_t count = 0; /* Narrow, so that the loop takes a whole vector of bytes at a time. */
        for (size_t i = first, end = hk_min(first + 128, text.size); i < end; i++) count += text.data[i] == c;
        total += count;
    }
    return total;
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
