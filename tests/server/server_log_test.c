/* The log's reader, fuzzed. Whatever happens to the last group is a torn tail, and costs no earlier record; whatever
 * happens to an earlier one is damage; and no record is ever given other than as it was written. The keyspace's records
 * are fuzzed behind their checksums too. */
#include "server/keyspace.h"
#include "support/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { GROUPS = 5, A_GROUP = 3, RECORDS = GROUPS * A_GROUP, LONGEST = 700, FILE_BYTES = 16 << 10 };

static char path[] = P_tmpdir "/hotkeel-log-test-XXXXXX";

typedef struct {
    alignas(8) uint8_t file[FILE_BYTES];
    uint8_t payloads[RECORDS][LONGEST];
    size_t lengths[RECORDS], starts[RECORDS + 1], visited;
} sample;

static void write_sample(sample *log, uint64_t *seed) {
    hk_log out;
    assert_ok(hk_log_create(&out, path, 7, 0));
    for (size_t i = 0; i < RECORDS; i++) {
        size_t length = log->lengths[i] = test_random(seed) % LONGEST, half = length / 2;
        for (size_t k = 0; k < length; k++) log->payloads[i][k] = (uint8_t)test_random(seed);
        /* A user's value may hold a copy of the log. */
        if (i == RECORDS - 1) assert_true(pread(out.fd, log->payloads[i], length, (off_t)log->starts[i - 2]) >= 0);
        log->starts[i] = out.end;
        hk_span parts[] = {{log->payloads[i], half}, {log->payloads[i] + half, length - half}};
        assert_ok(hk_log_append(&out, HK_RECORD_KEYS, parts, 2));
        if (i % A_GROUP == A_GROUP - 1) assert_ok(hk_log_sync(&out));
    }
    log->starts[RECORDS] = out.end;
    assert_true(pread(out.fd, memset(log->file, 0, FILE_BYTES), FILE_BYTES, 0) >= (ssize_t)out.end);
    hk_log_close(&out);
}

static hk_status check_record(void *context, hk_record_type type, hk_span payload) {
    sample *log = context;
    assert_true(type == HK_RECORD_KEYS && log->visited < RECORDS && (uintptr_t)payload.data % 8 == 0);
    assert_int_equal(payload.length, log->lengths[log->visited]);
    assert_memory_equal(payload.data, log->payloads[log->visited++], payload.length);
    return HK_OK;
}

static hk_status replay(sample *log, const uint8_t *file, size_t bytes, uint64_t promised, hk_torn_tail *tail) {
    int fd = open(path, O_WRONLY);
    assert_true(write(fd, file, bytes) == (ssize_t)bytes && ftruncate(fd, (off_t)bytes) == 0 && close(fd) == 0);
    hk_log in;
    log->visited = 0;
    hk_status status = hk_log_open(&in, path, 7);
    if (status == HK_OK) status = hk_log_replay(&in, promised, check_record, log, tail);
    hk_log_close(&in);
    return status;
}

/* The first record that the file does not have as it was written. */
static size_t first_harmed(const sample *log, const uint8_t *file, size_t bytes) {
    size_t i = 0;
    while (i < RECORDS && log->starts[i + 1] <= bytes &&
           memcmp(file + log->starts[i], log->file + log->starts[i], sizeof(hk_record_head) + log->lengths[i]) == 0)
        i++;
    return i;
}

static void tears_and_damage_are_told_apart(void **state) {
    static sample log;
    static uint8_t file[FILE_BYTES];
    uint64_t seed = 1;
    for (size_t round = 0; round < (test_is_huge() ? 1000000 : 6000); round++) {
        if (round % 500 == 0) write_sample(&log, &seed);
        memcpy(file, log.file, FILE_BYTES);
        bool tears = round % 2;
        size_t last_group = log.starts[RECORDS - A_GROUP], bytes = FILE_BYTES;
        size_t from = tears ? last_group : sizeof(hk_log_header), to = tears ? log.starts[RECORDS] + 100 : last_group;
        for (size_t harms = test_random(&seed) % 4; harms--;) {
            size_t at = from + test_random(&seed) % (to - from), kind = test_random(&seed) % 4;
            size_t run = hk_min(1 + test_random(&seed) % 600, to - at);
            if (kind == 0) file[at] ^= (uint8_t)(1 << run % 8);
            if (kind == 1) memset(file + at, run % 2 ? 0 : 0xff, run);
            if (kind == 2) memmove(file + at, file + log.starts[run % RECORDS], run);
            if (kind == 3 && tears) bytes = at;
        }
        hk_torn_tail tail = {0};
        size_t whole = first_harmed(&log, file, bytes);
        bool is_damaged = !tears && whole < RECORDS;
        assert_status(replay(&log, file, bytes, 0, &tail), is_damaged ? HK_EFORMAT : HK_OK);
        assert_int_equal(log.visited, whole);
        char place[32];
        (void)snprintf(place, sizeof place, "at byte %zu,", log.starts[whole]);
        if (is_damaged) assert_non_null(strstr(hk_last_error(), place));
        size_t end = bytes;
        while (end > log.starts[whole] && !file[end - 1]) end--;
        if (!is_damaged) assert_true(tail.offset == log.starts[whole] && !tail.bytes == (end == tail.offset));
        assert_status(replay(&log, file, bytes, log.starts[RECORDS], &tail), whole < RECORDS ? HK_EFORMAT : HK_OK);
    }
    for (size_t at = 0; at < sizeof(hk_log_header); at++) {
        assert_status(replay(&log, log.file, at, 0, &(hk_torn_tail){0}), HK_EFORMAT);
        memcpy(file, log.file, FILE_BYTES);
        file[at] ^= 1;
        assert_status(replay(&log, file, FILE_BYTES, 0, &(hk_torn_tail){0}), HK_EFORMAT);
    }
}

static void a_later_release_is_not_taken_for_damage(void **state) {
    static sample log;
    write_sample(&log, &(uint64_t){2});
    hk_log_header *header = (hk_log_header *)log.file;
    hk_record_head *head = (hk_record_head *)(log.file + log.starts[RECORDS - 1]);
    head->type = 99;
    head->checksum = hk_record_head_checksum(head, header->salt, log.starts[RECORDS - 1]);
    for (int i = 0; i < 2; i++, header->version++, header->checksum = hk_log_header_checksum(header)) {
        assert_status(replay(&log, log.file, FILE_BYTES, 0, &(hk_torn_tail){0}), HK_EFORMAT);
        assert_non_null(strstr(hk_last_error(), "later release"));
    }
}

static void a_senseless_record_of_keys_is_refused(void **state) {
    static hk_keyspace keyspace;
    /* Two puts and a delete; their offsets; their bytes. */
    const uint64_t good[] = {0, 2, 1, 0, 3, 8, 0, 8, 16, 0, 8, 11, 22, 33, 44};
    const uint64_t odd[] = {0, 1, 2, 7, 8, 9, 1 << 20, 1ull << 61, 1ull << 63, UINT64_MAX};
    uint64_t seed = 3;
    size_t refused = 0;
    assert_ok(hk_keyspace_open(&keyspace, NULL));
    for (int round = 0; round < 20000; round++) {
        hk_span record = {NULL, round % 5 ? sizeof good : test_random(&seed) % sizeof good};
        assert_ok(hk_malloc(record.length, 1, &record.data));
        memcpy(record.data, good, record.length);
        for (int harms = round % 3; harms-- && record.length >= 8;)
            ((uint64_t *)record.data)[test_random(&seed) % (record.length / 8)] =
                odd[test_random(&seed) % HK_COUNT(odd)];
        hk_status status = hk_keyspace_replay(&keyspace, record);
        if (round % 5 && round % 3 == 0) assert_ok(status);
        refused += status != HK_OK;
        free(record.data);
    }
    assert_true(refused > 10000);
    hk_keyspace_close(&keyspace);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tears_and_damage_are_told_apart),
        cmocka_unit_test(a_later_release_is_not_taken_for_damage),
        cmocka_unit_test(a_senseless_record_of_keys_is_refused),
    };
    close(mkstemp(path));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failed;
}
