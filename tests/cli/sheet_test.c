/* The command's own splitting of CSV agrees with libcsv, and its choice of a snapshot's items keeps every answer. */
#include "support/support.h"

#include "cli/piece.h"
#include "cli/wanted.h"

enum { FIELDS = 3, MOST_BYTES = 4096 };

static hk_status copy_cells(void *context, size_t column, const hk_text *texts, hk_piece *piece, hk_arena *arena) {
    (void)arena;
    for (size_t row = 0; row < piece->rows; row++)
        HK_TRY(hk_strings_add((hk_strings *)context + column, texts[row].data, texts[row].size));
    return HK_OK;
}

static char *put_field(char *out, uint64_t *seed, bool is_tidy) {
    static const char *const bare[] = {"a", "12", "b c", "\xc3\xa9", "!"};
    static const char *const quoted[] = {"a", ",", "\"\"", "\n", "\r\n", " ", "0123456789012345678901234567890"};
    bool in_quotes = test_random(seed) % 2;
    if (!is_tidy && test_random(seed) % 4 == 0) *out++ = ' ';
    if (in_quotes) *out++ = '"';
    for (size_t n = test_random(seed) % 4; n--;)
        out = stpcpy(out, in_quotes ? quoted[test_random(seed) % HK_COUNT(quoted)]
                                    : bare[test_random(seed) % HK_COUNT(bare)]);
    if (in_quotes) *out++ = '"';
    if (!is_tidy && test_random(seed) % 4 == 0) *out++ = '\t';
    return out;
}

/* One text in three has a byte changed, which usually breaks it. */
static size_t make_records(char *text, uint64_t *seed) {
    char *out = text;
    bool is_tidy = test_random(seed) % 2;
    for (size_t rows = 1 + test_random(seed) % 10; rows--;) {
        for (size_t i = 0; i < FIELDS; i++) out = stpcpy(put_field(out, seed, is_tidy), i + 1 < FIELDS ? "," : "");
        out = stpcpy(out, (const char *[]){"\n", "\r\n", "\n\n", ""}[test_random(seed) % (rows ? 3 : 4)]);
    }
    size_t size = (size_t)(out - text);
    if (test_random(seed) % 3 == 0) text[test_random(seed) % size] = "\"\",\nx"[test_random(seed) % 5];
    return size;
}

static bool split_with_libcsv(hk_text text, hk_strings *columns) {
    hk_strings fields = {0};
    bool valid = true;
    while (valid && text.size) {
        valid = hk_take_record(&text, ',', &fields) == HK_OK && (!fields.data.size || fields.count == FIELDS);
        for (size_t i = 0; valid && fields.data.size && i < FIELDS; i++)
            assert_int_equal(hk_strings_add(&columns[i], hk_field(&fields, i).data, hk_field(&fields, i).size), HK_OK);
    }
    hk_strings_free(&fields);
    return valid;
}

static void expect_same_fields_on_each_isa(hk_text text) {
    hk_field_finder *finders[] = {hk_find_fields_base, HK_ISA_PICK(hk_find_fields),
#ifdef __x86_64__
                                  hk_isa_best() >= HK_ISA_AVX2 ? hk_find_fields_avx2 : hk_find_fields_base
#endif
    };
    hk_fields found[HK_COUNT(finders)] = {0};
    for (size_t i = 0; i < HK_COUNT(finders); i++) {
        assert_int_equal(finders[i](text, ',', '\n', &found[i]), HK_OK);
        assert_int_equal(found[i].line_count, hk_text_count(text, '\n'));
        assert_int_equal(found[i].record_count, found->record_count);
        size_t fields = ((uint32_t *)found->records.data)[found->record_count];
        assert_memory_equal(found[i].records.data, found->records.data, (found->record_count + 1) * sizeof(uint32_t));
        assert_memory_equal(found[i].starts.data, found->starts.data, (fields + 1) * sizeof(uint32_t));
    }
    for (size_t i = 0; i < HK_COUNT(finders); i++) hk_buffer_free(&found[i].starts), hk_buffer_free(&found[i].records);
}

static void records_split_as_libcsv_has_them(void **unused) {
    uint64_t seed = 1;
    size_t valid = 0, tries = 20000;
    hk_sheet sheet = {.names = &(hk_strings){.count = FIELDS},
                      .key_count = 1,
                      .value_count = FIELDS - 1,
                      .places = (size_t[]){0, 1, 2},
                      .header = {hk_text_of("x,y,z"), ',', .line_end = '\n', .fields = FIELDS, .named = FIELDS}};
    hk_strings ours[FIELDS] = {0}, theirs[FIELDS] = {0};
    hk_parser parser = {.sheet = &sheet, .read_cells = copy_cells, .context = ours, .arena = sheet.arenas};
    for (size_t i = 0; i < tries; i++) {
        char text[MOST_BYTES + HK_PIECE_SLACK] = {0}, shown[MOST_BYTES];
        size_t size = make_records(text, &seed);
        memcpy(shown, text, size + 1);
        if (text[size - 1] == '\n') expect_same_fields_on_each_isa((hk_text){text, size});
        bool is_valid = split_with_libcsv((hk_text){text, size}, theirs);
        if ((hk_parse_piece(&parser, text, size, false, &(hk_piece){0}) == HK_OK) != is_valid)
            fail_msg("libcsv %s:\n%s", is_valid ? "takes" : "refuses", shown);
        valid += is_valid;
        for (size_t column = 0; column < FIELDS; column++) {
            bool same = ours[column].count == theirs[column].count;
            for (size_t row = 0; same && row < ours[column].count; row++)
                same = hk_text_equal(hk_field(&ours[column], row), hk_field(&theirs[column], row));
            if (is_valid && !same) fail_msg("column %zu differs:\n%s", column, shown);
            hk_strings_clear(&ours[column]), hk_strings_clear(&theirs[column]);
        }
    }
    assert_in_range(valid, tries * 2 / 3, tries * 9 / 10);
    for (size_t i = 0; i < FIELDS; i++) hk_strings_free(&ours[i]), hk_strings_free(&theirs[i]);
    hk_parser_free(&parser);
    hk_arena_free(sheet.arenas);
}

/* The place of the nearest key at or past `bound`, in the direction `step`. */
static int nearest(const int64_t *keys, int n, int64_t bound, int step) {
    int best = -1;
    for (int i = 0; i < n; i++)
        if ((keys[i] - bound) * step >= 0 && (best < 0 || (keys[i] - keys[best]) * step < 0)) best = i;
    return best;
}

/* A sharded table's snapshot is several sorted runs, and nothing forbids no order at all. */
static void neighbours_are_kept_in_any_order(void **unused) {
    enum { KEYS = 200, QUERIES = 3 };
    uint64_t seed = 2;
    for (int round = 0; round < 2000; round++) {
        int64_t keys[KEYS], queries[QUERIES];
        uint8_t keep[KEYS] = {0};
        int stride = (int[]){1, 3, 7, 77, KEYS - 1}[round % 5];
        for (int i = 0; i < KEYS; i++) keys[i] = 2 * (i * stride % KEYS) - KEYS;
        for (int i = 0; i < QUERIES; i++) queries[i] = (int64_t)(test_random(&seed) % (2 * KEYS + 9)) - KEYS - 5;
        hk_wanted wanted = {.options = &(hk_table_options){.key = HK_KEY_INT64}, .by_order = true};
        assert_int_equal(hk_want_keys(&wanted, queries, QUERIES), HK_OK);
        hk_mark_wanted(&wanted, keys, KEYS, keep);
        for (int i = 0; i < QUERIES * 4; i++) {
            int step = i % 2 ? 1 : -1, strict = i / 2 % 2;
            int answer = nearest(keys, KEYS, queries[i / 4] + strict * step, step);
            assert_true(answer < 0 || keep[answer]);
        }
        if (stride == 1) assert_in_range(hk_text_count((hk_text){(char *)keep, KEYS}, 1), 2, 2 + 3 * QUERIES);
        hk_buffer_free(&wanted.memory);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_split_as_libcsv_has_them),
        cmocka_unit_test(neighbours_are_kept_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
