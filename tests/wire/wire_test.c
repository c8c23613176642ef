/* Every operation gives through the wire what it gives directly, and no damaged call or reply does harm. */
#include "base/shape.h"
#include "drawn.h"
#include "loop.h"

#include <stdio.h>
#include <unistd.h>

enum { LIMIT = 1 << 20 };

static uint64_t byte_sum(hk_span span) {
    uint64_t sum = 0;
    for (size_t i = 0; i < span.length; i++) sum += span.data[i];
    return sum;
}

static void expect_same_results(const hk_table_options *options, const drawn_call *a, const drawn_call *b) {
    hk_message ours, theirs;
    hk_wire_results(options, &a->request, &ours);
    hk_wire_results(options, &b->request, &theirs);
    hk_verb verb = a->request.verb;
    bool any_order = verb == HK_DO_ENTITIES || (verb == HK_DO_ITEMS && options->index == HK_INDEX_HASH);
    for (size_t i = 0; i < ours.count; i++) {
        assert_int_equal(ours.parts[i].length, theirs.parts[i].length);
        if (verb == HK_DO_MEASURE)
            assert_memory_equal(ours.parts[i].data, theirs.parts[i].data, sizeof(size_t));
        else if (any_order || verb == HK_DO_REGROUP)
            assert_int_equal(byte_sum(ours.parts[i]), byte_sum(theirs.parts[i]));
        else if (ours.parts[i].length)
            assert_memory_equal(ours.parts[i].data, theirs.parts[i].data, ours.parts[i].length);
    }
}

static void every_operation_agrees_with_a_direct_call(void **state) {
    size_t successes[HK_VERBS] = {0}, shortages = 0;
    for (size_t shape = 0; shape < SHAPES; shape++) {
        hk_table *direct = open_shape(shape), *far = loop_open(open_shape(shape));
        const hk_table_options *options = hk_table_describe(direct);
        for (uint64_t step = 0; step < 40 * HK_VERBS; step++) {
            drawn_call a, b;
            hk_verb verb = step % HK_VERBS;
            call_draw(&a, options, verb, step << 8 | shape);
            call_draw(&b, options, verb, step << 8 | shape);
            hk_status expected = hk_table_run(direct, &a.request), got = hk_table_run(far, &b.request);
            if (got != expected)
                fail_msg("%s on shape %zu: %d, not %d: %s", hk_operations[verb].name, shape, got, expected,
                         hk_last_error());
            if (got == HK_OK) expect_same_results(options, &a, &b);
            if (got == HK_ESPACE) assert_int_equal(a.total, b.total);
            successes[verb] += got == HK_OK;
            shortages += got == HK_ESPACE;
            call_discard(&a);
            call_discard(&b);
        }
        hk_table_close(direct);
        hk_table_close(far);
    }
    for (hk_verb verb = 0; verb < HK_VERBS; verb++)
        if (!successes[verb]) fail_msg("%s never succeeded", hk_operations[verb].name);
    assert_true(shortages > 0);
}

/* Copies of a message's parts, each in memory of its own, with a few changes. */
static size_t damage(const hk_message *message, hk_span *parts, uint64_t *random) {
    static const char *const words[] = {
        "room", "without", "total", "rows",          "keys",         "limit",
        "0",    "1",       "-1",    "1099511627776", "549755813888", "18446744073709551615"};
    size_t count = message->count;
    memcpy(parts, message->parts, count * sizeof *parts);
    size_t at = count ? test_random(random) % count : 0, other = count ? test_random(random) % count : 0;
    hk_span word = hk_span_of(words[test_random(random) % HK_COUNT(words)]);
    uint64_t how = count ? test_random(random) % 8 : 0;
    if (how == 0) parts[count++] = word;
    if (how == 1) parts[at] = word;
    if (how == 2) parts[at] = parts[other];
    if (how == 3) count = at;
    if (how == 4) parts[at].length -= hk_min(parts[at].length, 1 << test_random(random) % 5);
    for (size_t i = 0; i < count; i++) {
        uint8_t *copy;
        assert_ok(hk_malloc(parts[i].length, 1, &copy));
        parts[i].data = parts[i].length ? memcpy(copy, parts[i].data, parts[i].length) : copy;
    }
    if (how >= 5 && parts[at].length) {
        size_t place = test_random(random) % parts[at].length,
               bytes = how == 5 ? 1 : hk_min(8, parts[at].length - place);
        memset(parts[at].data + place, how == 7 ? 0xff : (int)test_random(random), bytes);
    }
    return count;
}

static void free_parts(hk_span *parts, size_t count) {
    for (size_t i = 0; i < count; i++) free(parts[i].data);
}

static void damaged_calls_are_refused_before_they_run(void **state) {
    uint64_t random = 1;
    size_t refused = 0, ran = 0;
    hk_job job = {0};
    for (size_t shape = 0; shape < SHAPES; shape++) {
        hk_table *table = open_shape(shape);
        const hk_table_options *options = hk_table_describe(table);
        for (size_t step = 0; step < 200 * HK_VERBS; step++) {
            drawn_call s;
            hk_message call;
            hk_span parts[HK_MAX_PARTS + 1];
            hk_verb verb = step % HK_VERBS;
            if (verb == HK_DO_RESERVE) continue; /* A large number is no damage, and would take the memory. */
            call_draw(&s, options, verb, test_random(&random));
            hk_wire_encode(options, &s.request, &call);
            size_t count = damage(&call, parts, &random);
            hk_status verdict = hk_job_check(&job, options, verb, parts, count);
            assert_status(hk_job_parse(&job, options, verb, parts, count), verdict);
            if (verdict == HK_OK) {
                hk_status status = hk_job_run(&job, table, LIMIT);
                if (hk_operations[verb].traits & HK_WRITES && status == HK_EINVAL)
                    fail_msg("%s passed the check, and then: %s", hk_operations[verb].name, hk_last_error());
                assert_true(job.results.size <= LIMIT);
                ran++;
            } else {
                refused++;
            }
            free_parts(parts, count);
            call_discard(&s);
        }
        hk_table_close(table);
    }
    hk_job_free(&job);
    assert_true(refused > 1000 && ran > 1000);
}

static void damaged_replies_stay_inside_the_arrays(void **state) {
    uint64_t random = 2;
    size_t refused = 0;
    hk_job job = {0};
    for (size_t shape = 0; shape < SHAPES; shape++) {
        hk_table *table = open_shape(shape);
        const hk_table_options *options = hk_table_describe(table);
        for (size_t step = 0; step < 100 * HK_VERBS; step++) {
            drawn_call s;
            hk_message call, results;
            hk_span parts[HK_MAX_PARTS + 1];
            call_draw(&s, options, step % HK_VERBS, test_random(&random));
            hk_wire_encode(options, &s.request, &call);
            if (hk_job_parse(&job, options, s.request.verb, call.parts, call.count) == HK_OK &&
                hk_job_run(&job, table, LIMIT) == HK_OK) {
                size_t count = damage(&job.reply, parts, &random);
                hk_status status = hk_wire_read_reply(options, &s.request, parts, count);
                assert_true(status == HK_OK || status == HK_EFORMAT);
                refused += status != HK_OK;
                /* What it says that the arrays hold can be read. */
                hk_wire_results(options, &s.request, &results);
                for (size_t i = 0; status == HK_OK && i < count; i++)
                    assert_int_equal(byte_sum(results.parts[i]), byte_sum(parts[i]));
                free_parts(parts, count);
            }
            call_discard(&s);
        }
        hk_table_close(table);
    }
    hk_job_free(&job);
    assert_true(refused > 1000);
}

static void results_past_the_limit_are_refused_and_change_nothing(void **state) {
    hk_table *table = open_shape(0);
    int64_t keys[100] = {0};
    hk_span part = {(uint8_t *)keys, sizeof keys};
    hk_job job = {0};
    assert_ok(hk_table_put(table, keys, 1, (float[3]){0}, HK_HOST));
    assert_ok(hk_job_parse(&job, hk_table_describe(table), HK_DO_DELETE, &part, 1));
    assert_status(hk_job_run(&job, table, 99), HK_ELIMIT);
    assert_ok(hk_job_run(&job, table, 200));
    assert_true(job.reply.count == 1 && job.reply.parts[0].length == 100 && job.reply.parts[0].data[0] == 1);
    hk_job_free(&job);
    hk_table_close(table);
}

static void a_shortage_must_ask_for_more(void **state) {
    hk_table_options options = {.dtype = HK_FLOAT32};
    size_t total = 5;
    hk_table_request request = {HK_DO_ITEMS, .out_keys = (int64_t[5]){0}, .total = &total};
    assert_status(hk_wire_read_error(&options, &request, hk_span_of("SPACE 0 0 5 no")), HK_EFORMAT);
    assert_status(hk_wire_read_error(&options, &request, hk_span_of("SPACE 0")), HK_EFORMAT);
    assert_status(hk_wire_read_error(&options, &request, hk_span_of("SPACE 0 0 6 no")), HK_ESPACE);
    assert_int_equal(total, 6);
    assert_status(hk_wire_read_error(NULL, NULL, hk_span_of("")), HK_EIO);
}

static void flat_blocks_are_checked(void **state) {
    hk_span parts[HK_MAX_PARTS];
    uint64_t blocks[][3] = {{1, 9, 0}, {2, 0, 8}, {1, UINT64_MAX, 0}, {HK_MAX_PARTS + 1}, {0}, {UINT64_MAX}};
    for (size_t i = 0; i < HK_COUNT(blocks); i++)
        assert_status(
            hk_wire_unflatten((hk_span){(uint8_t *)blocks[i], sizeof *blocks}, parts, &(size_t){HK_MAX_PARTS}),
            HK_EFORMAT);
    assert_status(hk_wire_unflatten((hk_span){0}, parts, &(size_t){HK_MAX_PARTS}), HK_EFORMAT);
}

static void a_snapshot_has_the_items_and_their_texts(void **state) {
    char path[] = "/tmp/hotkeel-wire-XXXXXX", text[3];
    close(mkstemp(path));
    hk_table *table = loop_open(open_shape(0)), *loaded;
    int64_t id;
    float row[3];
    uint8_t found;
    hk_bytes name = {text, (int64_t[2]){0}, sizeof text};
    assert_ok(hk_table_name_entities(table, &(hk_bytes){"JFK", (int64_t[]){0, 3}, 3}, 1, &id));
    assert_ok(hk_table_put(table, &id, 1, (float[]){1, 2, 3}, HK_HOST));
    assert_ok(hk_table_save(table, path));
    assert_ok(hk_table_load(path, NULL, &loaded));
    assert_ok(hk_table_get(loaded, &id, 1, row, &found, NULL, HK_HOST));
    assert_true(found && row[2] == 3);
    assert_ok(hk_table_entity_names(loaded, &id, 1, &name, NULL));
    assert_memory_equal(text, "JFK", 3);
    hk_table_close(table);
    hk_table_close(loaded);
    unlink(path);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_agrees_with_a_direct_call),
        cmocka_unit_test(damaged_calls_are_refused_before_they_run),
        cmocka_unit_test(damaged_replies_stay_inside_the_arrays),
        cmocka_unit_test(results_past_the_limit_are_refused_and_change_nothing),
        cmocka_unit_test(a_shortage_must_ask_for_more),
        cmocka_unit_test(flat_blocks_are_checked),
        cmocka_unit_test(a_snapshot_has_the_items_and_their_texts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
