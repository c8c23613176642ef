/* A packet's checksum is the same word by word, as a kernel takes it, as in vectors; and no torn packet passes it. */
#include "resident/checksum.h"
#include "support/support.h"

enum { LONGEST = 200 };

static void vectors_agree_with_words(void **state) {
    uint64_t random = 1, packet[LONGEST];
    for (size_t words = HK_LEAD_WORDS; words <= LONGEST; words++) {
        uint64_t expected = hk_packet_salt(words);
        for (unsigned at = 1; at < words; at++) {
            packet[at] = test_random(&random);
            expected ^=
                hk_word_check(packet[at] + hk_stretch_offset(at / 32 * 32), hk_check_key(0, at), hk_check_key(1, at));
        }
        assert_int_equal(hk_packet_checksum(words, packet[1], packet + HK_LEAD_WORDS, words - HK_LEAD_WORDS), expected);
    }
}

static int compare(const void *a, const void *b) {
    return (*(uint64_t *)a > *(uint64_t *)b) - (*(uint64_t *)a < *(uint64_t *)b);
}

/* Rows that all change alike are the worst case. Every mixture of old and new pieces must have a checksum of its own.
 */
static void every_tear_of_a_regular_change_shows(void **state) {
    enum { PIECES = 14, MIXTURES = 1 << PIECES };
    static const uint64_t changes[] = {1, 1ull << 31, 1ull << 32, 1ull << 63, 1ull << 31 | 1ull << 63, UINT64_MAX};
    static uint64_t checks[MIXTURES];
    for (size_t c = 0; c < HK_COUNT(changes); c++)
        for (size_t piece_words = 1; piece_words <= 8; piece_words *= 8) {
            uint64_t payload[PIECES * 8];
            for (size_t mixture = 0; mixture < MIXTURES; mixture++) {
                for (size_t i = 0; i < PIECES * piece_words; i++)
                    payload[i] = mixture >> i / piece_words & 1 ? changes[c] : 0;
                checks[mixture] = hk_packet_checksum(1, 0, payload, PIECES * piece_words);
            }
            qsort(checks, MIXTURES, sizeof *checks, compare);
            for (size_t i = 1; i < MIXTURES; i++) assert_int_not_equal(checks[i], checks[i - 1]);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(vectors_agree_with_words),
                                       cmocka_unit_test(every_tear_of_a_regular_change_shows)};
    test_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
