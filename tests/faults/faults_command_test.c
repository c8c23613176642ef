/* Whichever allocation or file call of a command fails, it reports that or prints what it should, and leaks nothing. */
#include "cli/invoke.h"
#include "faults.h"
#include "store/sample.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    const hk_command *command;
    char *operands[4];
    setting settings[4];
    const char *ending; /* of what it prints */
} use;

static void run_and_compare(void *context) {
    use *u = context;
    hk_status status;
    do {
        int terminal = dup(STDOUT_FILENO), file = open("printed", O_WRONLY | O_CREAT | O_TRUNC, 0600);
        assert_true(fflush(stdout) == 0 && dup2(file, STDOUT_FILENO) >= 0);
        faults_watch();
        status = invoke(u->command, u->operands, u->settings);
        assert_true(fflush(stdout) == 0 && dup2(terminal, STDOUT_FILENO) >= 0 && !close(terminal) && !close(file));
    } while (faults_retry(status));
    assert_ok(status);
    hk_buffer printed = read_file("printed");
    size_t length = strlen(u->ending);
    assert_true(printed.size >= length);
    if (length) assert_memory_equal(printed.data + printed.size - length, u->ending, length);
    hk_buffer_free(&printed);
}

static void every_command(void **state) {
    static const char csv[] = "Flights\nfrom;day;seats;note\nJFK;2013-07-04;1,5;\"a;b\"\nLGA;2013-07-05;2,5;c\n"
                              "JFK;2013-07-06;4;d\nJFK;2013-07-06;8;e\n";
    static use uses[] = {
        {&hk_command_load, {"in.csv"}, {{"key", "from"}, {"value", "note"}, {"output", "t.hk"}}, ""},
        {&hk_command_get, {"t.hk", "LGA", "JFK"}, .ending = "JFK,e\n"},
        {&hk_command_load, {"in.csv"}, {{"key", "from,day"}, {"value", "seats"}, {"output", "t.hk"}}, ""},
        {&hk_command_floor, {"t.hk", "JFK,2013-07-05"}, .ending = "1.5\n"},
        {&hk_command_range, {"t.hk", "JFK,2013-01-01", "JFK,2014-01-01"}, {{"running", "sum"}}, "9.5\n"},
        {&hk_command_agg, {"t.hk", "JFK,2013-01-01", "JFK,2014-01-01"}, {{"op", "mean"}}, "4.75\n"},
        {&hk_command_top, {"t.hk"}, {{"count", "2"}}, "2.5\n"},
        {&hk_command_info, {"t.hk"}, .ending = "\n"},
    };
    write_file("in.csv", csv, strlen(csv));
    for (size_t i = 0; i < HK_COUNT(uses); i++) assert_true(faults_each(run_and_compare, &uses[i]) > 0);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_command)};
    return cmocka_run_group_tests(tests, enter_empty_folder, remove_folder);
}
