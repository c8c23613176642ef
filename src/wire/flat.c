#include "rows/strings.h"
#include "wire/wire.h"

enum { WORD = sizeof(uint64_t) };

size_t hk_wire_flat_bytes(const hk_span *parts, size_t count) {
    size_t bytes = (1 + count) * WORD;
    for (size_t i = 0; i < count; i++) bytes += hk_round_up(parts[i].length, WORD);
    return bytes;
}

void hk_wire_flatten(const hk_span *parts, size_t count, void *block) {
    uint8_t *header = block, *at = header + (1 + count) * WORD;
    hk_store_word(header, WORD, count);
    for (size_t i = 0; i < count; i++) {
        size_t length = parts[i].length, padded = hk_round_up(length, WORD);
        hk_store_word(header + (1 + i) * WORD, WORD, length);
        if (!length) continue;
        hk_store_word(at + padded - WORD, WORD, 0);
        at = (uint8_t *)memcpy(at, parts[i].data, length) + padded;
    }
}

hk_status hk_wire_unflatten(hk_span block, hk_span *parts, size_t *capacity) {
    size_t words = block.length / WORD, count = words ? hk_load_word(block.data, WORD) : 0, used = 1 + count;
    bool valid = block.length % WORD == 0 && count <= *capacity && used <= words;
    for (size_t i = 0; valid && i < count; i++) {
        size_t length = hk_load_word(block.data + (1 + i) * WORD, WORD);
        parts[i] = (hk_span){block.data + used * WORD, length};
        used += hk_ceil_div(length, WORD);
        valid = used <= words;
    }
    *capacity = valid && used == words ? count : 0;
    return valid && used == words ? HK_OK : hk_fail(HK_EFORMAT, "its parts do not add up");
}

hk_status hk_wire_list_parts(const hk_strings *strings, hk_buffer *spans) {
    HK_TRY(hk_buffer_resize(spans, strings->count * sizeof(hk_span)));
    hk_bytes view = hk_strings_view(strings);
    for (size_t i = 0; i < strings->count; i++) ((hk_span *)spans->data)[i] = hk_string_at(&view, i);
    return HK_OK;
}
