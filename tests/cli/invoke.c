#include "invoke.h"

void __wrap_hk_tell(const char *format, ...) {}

hk_status invoke(const hk_command *command, char **operands, const setting *settings) {
    hk_invocation call = {.operands = operands};
    while (operands[call.operand_count]) call.operand_count++;
    for (; settings->name; settings++) {
        size_t i = 0;
        while (strcmp(command->options[i].name, settings->name) != 0) i++;
        call.options[i] = settings->value;
    }
    return command->run(&call);
}
