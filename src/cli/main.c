/* The hotkeel program: finds the command, parses its arguments, and turns its result into an exit status. */
#include "cli/command.h"
#include "cli/tell.h"

#include <ctype.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>

enum { EXIT_MISSED = 1, EXIT_ERROR = 2 };

#define COMMAND(name) extern const hk_command hk_command_##name;
#include "cli/commands.def"
#undef COMMAND

static const hk_command *const commands[] = {
#define COMMAND(name) &hk_command_##name,
#include "cli/commands.def"
};

/* Options are numbered: a command's own first, then these. */
enum { DEVICE = HK_MAX_OPTIONS, HELP, VERSION, OPTION_COUNT };
static const hk_option common_options[OPTION_COUNT] = {
    [DEVICE] = {.name = "device", .value = "DEVICE", .help = "auto (the default), cpu, cuda or cuda:N"},
    [HELP] = {.name = "help", .letter = 'h', .help = "show this help"},
    [VERSION] = {.name = "version", .help = "show the version"},
};

typedef struct {
    const hk_command *command; /* NULL until its name has been read. */
    hk_invocation call;
    const char *given[OPTION_COUNT];
} arguments;

/* NULL if the command has no option of that number. */
static const hk_option *option_at(const hk_command *command, int i) {
    const hk_option *option = command && i < HK_MAX_OPTIONS ? &command->options[i] : &common_options[i];
    return option->name ? option : NULL;
}

static int print_option(const hk_option *option, bool short_form) {
    int width = short_form ? printf("-%c", option->letter) : printf("--%s", option->name);
    return width + (option->value ? printf(" %s", option->value) : 0);
}

static void print_usage(const hk_command *command) {
    printf("Usage: hotkeel %s %s", command->name, command->operands);
    for (const hk_option *option = command->options; option < command->options + HK_MAX_OPTIONS; option++) {
        if (!option->required) continue;
        putchar(' ');
        print_option(option, option->letter);
    }
    printf(" [OPTION...]\n\n%s.\n%s\n", command->summary, command->details);
}

static void print_overview(void) {
    puts("Usage: hotkeel COMMAND [ARGUMENT...]\n\nAn in-memory key-value and query engine for GPUs and "
         "CPUs.\n\nCommands:");
    for (size_t i = 0; i < HK_COUNT(commands); i++)
        printf("  %-6s %-20s %s\n", commands[i]->name, commands[i]->operands, commands[i]->summary);
    puts("\n`hotkeel COMMAND --help` says more. Exit status: 0; 1 if a key was not found; 2 on an error.");
}

static void print_help(const hk_command *command) {
    enum { HELP_COLUMN = 28 };
    if (command)
        print_usage(command);
    else
        print_overview();
    puts("\nOptions:");
    for (int i = 0; i < OPTION_COUNT; i++) {
        const hk_option *option = option_at(command, i);
        if (!option) continue;
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += print_option(option, false);
        printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", option->help);
    }
}

static hk_status take_operand(arguments *parsed, char *word) {
    if (parsed->command) {
        parsed->call.operands[parsed->call.operand_count++] = word;
        return HK_OK;
    }
    for (size_t i = 0; i < HK_COUNT(commands); i++)
        if (strcmp(word, commands[i]->name) == 0) parsed->command = commands[i];
    if (parsed->command) return HK_OK;
    if (strcmp(word, "help") != 0) return hk_fail(HK_EINVAL, "\"%s\" is not a command; see hotkeel --help", word);
    parsed->given[HELP] = "";
    return HK_OK;
}

/* Reads the option at argv[optind]. */
static hk_status take_option(arguments *parsed, int argc, char **argv) {
    enum { FIRST_LONG = 256 };
    struct option longs[OPTION_COUNT + 1] = {0}, *next_long = longs;
    char letters[2 * OPTION_COUNT + 3] = "+:", *next_letter = letters + 2;
    for (int i = 0; i < OPTION_COUNT; i++) {
        const hk_option *option = option_at(parsed->command, i);
        if (!option) continue;
        *next_long++ = (struct option){.name = option->name, .has_arg = !!option->value, .val = FIRST_LONG + i};
        if (option->letter) *next_letter++ = option->letter;
        if (option->letter && option->value) *next_letter++ = ':';
    }
    const char *word = argv[optind];
    int code = getopt_long(argc, argv, letters, longs, NULL);
    if (code == ':') return hk_fail(HK_EINVAL, "%s needs a value", word);
    for (int i = 0; i < OPTION_COUNT; i++) {
        const hk_option *option = option_at(parsed->command, i);
        if (!option || (code != FIRST_LONG + i && code != option->letter)) continue;
        if (option->value && parsed->given[i]) return hk_fail(HK_EINVAL, "--%s is given twice", option->name);
        parsed->given[i] = option->value ? optarg : "";
        return HK_OK;
    }
    return hk_fail(HK_EINVAL, "\"%s\" is not an option; see hotkeel %s%s--help", word,
                   parsed->command ? parsed->command->name : "", parsed->command ? " " : "");
}

/* A negative number is a key, not an option. */
static bool is_option(const char *word) {
    return word[0] == '-' && word[1] && word[1] != '.' && !isdigit((unsigned char)word[1]) && strcmp(word, "-inf") != 0;
}

/* Gathers the operands at the front of argv, over words that have been read. */
static hk_status parse(arguments *parsed, int argc, char **argv) {
    parsed->call.operands = argv + 1;
    while (optind < argc && strcmp(argv[optind], "--") != 0)
        HK_TRY(is_option(argv[optind]) ? take_option(parsed, argc, argv) : take_operand(parsed, argv[optind++]));
    while (++optind < argc) HK_TRY(take_operand(parsed, argv[optind]));
    memcpy(parsed->call.options, parsed->given, sizeof parsed->call.options);
    parsed->call.device = parsed->given[DEVICE];
    return HK_OK;
}

static hk_status check(const hk_command *command, const hk_invocation *call) {
    if (call->operand_count < command->min_operands || call->operand_count > command->max_operands)
        return hk_fail(HK_EINVAL, "too %s arguments: %s takes %s",
                       call->operand_count < command->min_operands ? "few" : "many", command->name, command->operands);
    for (int i = 0; i < HK_MAX_OPTIONS; i++) {
        const hk_option *option = &command->options[i];
        if (option->required && !call->options[i])
            return hk_fail(HK_EINVAL, "%s needs --%s %s", command->name, option->name, option->value);
    }
    return HK_OK;
}

static hk_status run(arguments *parsed) {
    if (parsed->given[VERSION]) {
        puts("hotkeel " HK_VERSION);
    } else if (parsed->given[HELP]) {
        print_help(parsed->command);
    } else {
        if (!parsed->command) return hk_fail(HK_EINVAL, "no command was given; see hotkeel --help");
        HK_TRY(check(parsed->command, &parsed->call));
        HK_TRY(parsed->command->run(&parsed->call));
    }
    return hk_flush_output();
}

int main(int argc, char **argv) {
    arguments parsed = {0};
    (void)signal(SIGXFSZ, SIG_IGN); /* So that a file size limit is an error like a full disk. */
    if (parse(&parsed, argc, argv) == HK_OK && run(&parsed) == HK_OK) return parsed.call.missed ? EXIT_MISSED : 0;
    hk_tell("hotkeel: %s", hk_last_error());
    return EXIT_ERROR;
}
