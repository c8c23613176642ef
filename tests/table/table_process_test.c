/* Tables and their process: idling, fork and exit. */
#include "crew.h"

#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KEYS = 100000, CHILD_SECONDS = 20 };

static void expect_success(pid_t child) {
    int status = 0;
    assert_true(child > 0 && waitpid(child, &status, 0) == child);
    if (status) fail_msg("the child ended with status %d, signal %d", WEXITSTATUS(status), WTERMSIG(status));
}

static void an_idle_table_uses_no_cpu(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    put_counted(table, 0, KEYS, 1);
    expect_counted(table, 0, KEYS, 1);
    expect_counted(table, 0, 1, 1);
    sleep_ms(200);
    clock_t before = clock();
    sleep_ms(200);
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 50);
    expect_counted(table, 0, 1, 1);
    hk_table_close(table);
}

/* These two allocate nothing, because a sanitizer's allocator does not survive a fork in the middle of a call. */
static void rewrite(worker *self) {
    static int64_t keys[KEYS / 10], rows[KEYS / 10];
    for (size_t i = 0; i < HK_COUNT(keys); i++) rows[i] = (keys[i] = (int64_t)i) + (int64_t)self->round;
    assert_ok(hk_table_put(self->shared, keys, HK_COUNT(keys), rows, HK_HOST));
}

static void read_last(worker *self) {
    int64_t key = KEYS - 1, row;
    assert_ok(hk_table_get(self->shared, &key, 1, &row, NULL, NULL, HK_HOST));
    assert_int_equal(row, key);
}

/* The child of a fork leaves by _exit. A failed assertion would go on to the other tests, so it aborts. */
static pid_t start_child(void) {
    pid_t child = fork();
    if (child) return child;
    alarm(CHILD_SECONDS);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return 0;
}

static void a_child_can_use_a_busy_cpu_table(void **state) {
    hk_table *table;
    assert_ok(
        hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .device = "cpu"}, &table));
    put_counted(table, 0, KEYS, 0);
    static crew team; /* Its threads outlive a failed assertion. */
    crew_start(&team, 1, rewrite, table, UNTIL_STOPPED);
    crew_start(&team, 1, read_last, table, UNTIL_STOPPED);
    for (size_t round = 0; round < scaled(4, 1); round++) {
        pid_t child = start_child();
        if (!child) {
            int64_t shift;
            assert_ok(hk_table_get(table, &(int64_t){0}, 1, &shift, NULL, NULL, HK_HOST));
            expect_counted(table, 0, KEYS / 10, shift);
            put_counted(table, 0, (size_t)3 * KEYS, 2);
            expect_counted(table, 0, (size_t)3 * KEYS, 2);
            hk_table_close(table);
            _exit(0);
        }
        expect_success(child);
    }
    crew_finish(&team);
    assert_int_equal(table_stats(table).keys, KEYS);
    hk_table_close(table);
}

static void a_child_can_only_close_a_gpu_table(void **state) {
    if (!on_gpu()) skip();
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0), *another;
    put_counted(table, 0, 10, 1);
    expect_counted(table, 0, 10, 1);
    pid_t child = start_child();
    if (!child) {
        int64_t word = 0;
        assert_status(hk_table_get(table, &word, 1, &word, NULL, NULL, HK_HOST), HK_EDEVICE);
        assert_non_null(strstr(hk_last_error(), "fork"));
        assert_status(hk_table_put(table, &word, 1, &word, HK_HOST), HK_EDEVICE);
        assert_status(hk_table_delete(table, &word, 1, NULL, NULL), HK_EDEVICE);
        assert_status(hk_table_sync(table), HK_EDEVICE);
        assert_status(hk_table_create(&(hk_table_options){sizeof(hk_table_options), .device = "cuda"}, &another),
                      HK_EDEVICE);
        hk_table_close(table);
        _exit(0);
    }
    expect_success(child);
    expect_counted(table, 0, 10, 1);
    hk_table_close(table);
}

static int exit_with_a_table_open(void) {
    static hk_table *volatile table; /* Reachable, so that it is no leak. */
    alarm(CHILD_SECONDS);
    table = table_open(HK_KEY_INT64, HK_INT64, 0);
    put_counted(table, 0, KEYS, 1);
    expect_counted(table, 0, 1, 1);
    return 0;
}

static void a_process_can_exit_with_a_table_open(void **state) {
    pid_t child = start_child();
    if (!child) _exit(execl("/proc/self/exe", "table_process_test", "exit", NULL));
    expect_success(child);
}

int main(int argc, char **argv) {
    test_start();
    if (argc > 1) return exit_with_a_table_open();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_idle_table_uses_no_cpu),
        cmocka_unit_test(a_child_can_use_a_busy_cpu_table),
        cmocka_unit_test(a_child_can_only_close_a_gpu_table),
        cmocka_unit_test(a_process_can_exit_with_a_table_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
