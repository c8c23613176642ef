/* The server's table of commands agrees with the table of operations. */
#include "server/commands.h"
#include "support/support.h"
#include "wire/wire.h"

static void each_operation_is_a_command_that_is_logged_if_it_writes(void **state) {
    for (const hk_operation *operation = hk_operations; operation < hk_operations + HK_VERBS; operation++) {
        char name[32] = "hk.";
        stpcpy(name + strlen(name), operation->name);
        const hk_server_command *command = hk_server_command_find((hk_span[]){hk_span_of(name)}, 1);
        assert_non_null(command);
        assert_int_equal(!!(command->flags & HK_CMD_LOGGED), !!(operation->traits & HK_WRITES));
        assert_false(operation->traits & HK_KEYED && command->flags & HK_CMD_TABLE);
        size_t least = 2;
        for (const hk_request_field *field = operation->fields; field->name; field++) {
            if (field->role == HK_REQUIRED) least += field->item == HK_ITEM_TEXT ? 2 : 1;
            if (field->role == HK_OPTIONAL) assert_non_null(strcasestr(command->usage, field->name));
        }
        assert_true(hk_command_takes(command, least));
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_operation_is_a_command_that_is_logged_if_it_writes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
