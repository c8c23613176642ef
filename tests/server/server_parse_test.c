/* The request parser, fuzzed: what a plain writer encodes comes back; any bytes give the same requests however they are
 * cut into pieces, and nothing is read past them. Also the glob, against a plain recursive one. */
#include "server/glob.h"
#include "server/resp.h"
#include "support/support.h"

#include <stdio.h>

static hk_resp_output output;

static void add_text(hk_buffer *to, const char *format, size_t number) {
    char text[32];
    assert_ok(hk_buffer_append(to, text, (size_t)snprintf(text, sizeof text, format, number)));
}

static char random_byte(uint64_t *seed) {
    static const char telling[] = "*$\r\n-0123456789 \"'\\xa";
    uint64_t draw = test_random(seed);
    return draw % 8 ? telling[(draw >> 8) % (sizeof telling - 1)] : (char)(draw >> 8);
}

/* Adds a request to `text`, and to `story` as read_all would tell it. */
static void add_request(uint64_t *seed, hk_buffer *text, hk_buffer *story) {
    size_t count = test_random(seed) % 13;
    bool is_inline = test_random(seed) % 4 == 0;
    if (!is_inline) add_text(text, "*%zu\r\n", count);
    for (size_t i = 0; i < count; i++) {
        size_t length = test_random(seed) % (test_random(seed) % 8 ? 12 : 130);
        add_text(text, is_inline ? " \"" : "$%zu\r\n", length);
        add_text(story, "%zu:", length);
        while (length--) {
            char byte = random_byte(seed);
            if (is_inline)
                add_text(text, "\\x%02zx", (uint8_t)byte);
            else
                assert_ok(hk_buffer_append(text, &byte, 1));
            assert_ok(hk_buffer_append(story, &byte, 1));
        }
        add_text(text, is_inline ? "\"" : "\r\n", 0);
    }
    add_text(text, is_inline ? "\r\n" : "", 0);
    add_text(story, ";", 0);
}

/* The text arrives in pieces of up to `most` bytes, each time in memory of its exact size. */
static void read_all(hk_buffer text, bool trusted, size_t most, uint64_t *seed, hk_buffer *story) {
    hk_resp_progress progress = {0};
    for (size_t start = 0, end = most == SIZE_MAX ? text.size : 0;;) {
        hk_span input = {malloc(hk_max(end - start, 1)), end - start};
        size_t used = 0;
        assert_non_null(input.data);
        memcpy(input.data, text.data + start, input.length);
        output.args.size = output.word_bytes = 0;
        hk_resp_outcome outcome = hk_resp_parse(input, trusted, &progress, &output, &used);
        assert_true(output.args.capacity <= 64 * (text.size + 4096));
        for (size_t i = 0; outcome == HK_RESP_WHOLE && i < output.args.size / sizeof(hk_span); i++) {
            hk_span arg = ((hk_span *)output.args.data)[i];
            add_text(story, "%zu:", arg.length);
            assert_ok(hk_buffer_append(story, arg.data, arg.length));
        }
        free(input.data);
        if (outcome == HK_RESP_WHOLE) {
            assert_in_range(used, 1, input.length);
            add_text(story, ";", 0);
            start += used;
        } else if (outcome == HK_RESP_PARTIAL && end < text.size) {
            end = hk_min(text.size, end + 1 + test_random(seed) % most);
        } else {
            if (outcome == HK_RESP_BAD) assert_ok(hk_buffer_append(story, hk_last_error(), strlen(hk_last_error())));
            return add_text(story, outcome == HK_RESP_HTTP ? "http" : "", 0);
        }
    }
}

static void assert_same(hk_buffer a, hk_buffer b) {
    assert_int_equal(a.size, b.size);
    assert_memory_equal(a.data, b.data, a.size);
}

static void any_bytes_in_any_pieces(void **state) {
    hk_buffer text = {0}, written = {0}, whole = {0}, pieces = {0};
    uint64_t seed = 1;
    for (size_t round = 0; round < (test_is_huge() ? 3000000 : 20000); round++) {
        text.size = written.size = whole.size = pieces.size = 0;
        for (int i = 0; i < 3; i++) add_request(&seed, &text, &written);
        size_t harms = round % 4;
        for (size_t i = 0; i < harms; i++) {
            size_t at = test_random(&seed) % text.size, run = hk_min(test_random(&seed) % 3 ? 1 : 25, text.size - at);
            memset(text.data + at, random_byte(&seed), run);
        }
        bool trusted = round % 5;
        read_all(text, trusted, SIZE_MAX, &seed, &whole);
        read_all(text, trusted, 1 + round % 61, &seed, &pieces);
        assert_same(whole, pieces);
        if (!harms && trusted) assert_same(whole, written);
    }
    hk_buffer *all[] = {&text, &written, &whole, &pieces, &output.args};
    for (size_t i = 0; i < HK_COUNT(all); i++) hk_buffer_free(all[i]);
}

static hk_span span(const char *text) { return (hk_span){(uint8_t *)text, strlen(text)}; }

static void limits_are_refused_before_their_bytes_come(void **state) {
    static const struct {
        const char *text;
        bool trusted;
        hk_resp_outcome outcome;
    } cases[] = {
        {"*4194304\r\n", true, HK_RESP_PARTIAL},          {"*4194305\r\n", true, HK_RESP_BAD},
        {"*1\r\n$536870912\r\n", true, HK_RESP_PARTIAL},  {"*1\r\n$536870913\r\n", true, HK_RESP_BAD},
        {"*10\r\n$16384\r\n", false, HK_RESP_PARTIAL},    {"*11\r\n", false, HK_RESP_BAD},
        {"*1\r\n$16385\r\n", false, HK_RESP_BAD},         {"*111111111111111111111111111", true, HK_RESP_BAD},
        {"*18446744073709551617\r\n", true, HK_RESP_BAD}, {"get /a HTTP/1.1\r\n", true, HK_RESP_HTTP},
        {"SET /a HTTP/1.1\r\n", true, HK_RESP_WHOLE},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++) {
        assert_int_equal(
            hk_resp_parse(span(cases[i].text), cases[i].trusted, &(hk_resp_progress){0}, &output, &(size_t){0}),
            cases[i].outcome);
        assert_true(output.args.capacity < 4096);
    }
    hk_buffer_free(&output.args);
}

static bool plain_glob(const char *pattern, const char *text) {
    if (*pattern == '*') return plain_glob(pattern + 1, text) || (*text && plain_glob(pattern, text + 1));
    if (!*pattern || !*text) return *pattern == *text;
    return (*pattern == '?' || *pattern == *text) && plain_glob(pattern + 1, text + 1);
}

static void globs_match_as_plain_recursion_does(void **state) {
    uint64_t seed = 2;
    for (int round = 0; round < 100000; round++) {
        char pattern[9] = "", text[9] = "";
        for (size_t i = 0, length = test_random(&seed) % 9; i < length; i++)
            pattern[i] = "ab*?"[test_random(&seed) % 4];
        for (size_t i = 0, length = test_random(&seed) % 9; i < length; i++) text[i] = "ab"[test_random(&seed) % 2];
        assert_int_equal(hk_glob_matches(span(pattern), span(text)), plain_glob(pattern, text));
    }
    char long_text[2001] = "";
    memset(long_text, 'a', sizeof long_text - 1);
    assert_false(hk_glob_matches(span("*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b"), span(long_text)));
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_in_any_pieces),
        cmocka_unit_test(limits_are_refused_before_their_bytes_come),
        cmocka_unit_test(globs_match_as_plain_recursion_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
