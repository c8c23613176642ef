#include "resident/sender.h"

uint64_t hk_check_keys[2][HK_PACKET_WORDS];

__attribute__((constructor(101))) static void draw_check_keys(void) {
    for (unsigned which = 0; which < 2; which++)
        for (unsigned at = 0; at < HK_PACKET_WORDS; at++) hk_check_keys[which][at] = hk_check_key(which, at);
}

void hk_body_store(void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 16) {
        const uint8_t *next = (const uint8_t *)from + at;
        uint64_t second = bytes - at > 8 ? hk_load_word(next + 8, bytes - at - 8) : 0;
        hk_store_pair((uint64_t *)to + at / 8, hk_load_word(next, bytes - at), second, true);
    }
    hk_stream_fence();
}
