/* No index is saved, so the rows go straight into the file. An ordered table's are sorted, once, here, which spares
 * everybody who opens it that work. */
#include "cli/command.h"
#include "cli/entities.h"
#include "cli/excerpt.h"
#include "cli/print.h"
#include "cli/repeats.h"
#include "cli/sort.h"
#include "cli/tell.h"
#include "cli/types.h"
#include "store/save.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY, VALUE, OUTPUT, INDEX, TEXT, DECIMAL, DATES };
enum { UNASKED, ASKED_HASH, ASKED_ORDERED }; /* What read_choice makes of --index. */

typedef struct {
    const hk_invocation *call;
    hk_strings names; /* The keys' first. */
    size_t key_count;
    int index;
    hk_strings listed;
    hk_column *columns;
    char **labels; /* `names` as C strings. */
    hk_sheet sheet;
    hk_table *table; /* Only for its options and entity names. */
    size_t saved;
} loader;

/* Reads an option that lists columns into `listed`. It is a CSV record, so a name with a comma goes in quotes. */
static hk_status read_list(loader *l, const char *option, const char *value) {
    hk_text rest = hk_text_of(value);
    hk_status status = hk_take_record(&rest, ',', &l->listed);
    if (status == HK_ENOMEM) return status;
    bool valid = status == HK_OK && !rest.size && l->listed.count;
    for (size_t i = 0; i < l->listed.count; i++) valid &= hk_field(&l->listed, i).size > 0;
    return valid ? HK_OK : hk_fail(HK_EINVAL, "--%s needs names of columns, separated by commas", option);
}

static hk_status add_names(loader *l, const char *option, const char *value) {
    HK_TRY(read_list(l, option, value));
    for (size_t i = 0; i < l->listed.count; i++)
        HK_TRY(hk_strings_add(&l->names, hk_field(&l->listed, i).data, hk_field(&l->listed, i).size));
    return HK_OK;
}

/* *choice becomes 1 or 2, or 0 if the option is not given. */
static hk_status read_choice(const char *option, const char *value, const char *first, const char *second,
                             int *choice) {
    *choice = !value ? 0 : strcmp(value, first) == 0 ? 1 : strcmp(value, second) == 0 ? 2 : 0;
    if (*choice || !value) return HK_OK;
    return hk_fail(HK_EINVAL, "--%s is \"%.60s\"; expected %s or %s", option, value, first, second);
}

static hk_status mark_text_columns(loader *l, const char *value) {
    HK_TRY(read_list(l, "text", value));
    for (size_t i = 0; i < l->listed.count; i++) {
        hk_text name = hk_field(&l->listed, i);
        size_t column = 0;
        while (column < l->names.count && !hk_text_is(name, l->labels[column])) column++;
        if (column == l->names.count)
            return hk_fail(HK_EINVAL, "--text names \"%.*s\", which is in neither --key nor --value", HK_SHOW(name));
        l->columns[column].type = HK_AS_TEXT;
    }
    return HK_OK;
}

static hk_status read_options(loader *l) {
    const char *const *options = l->call->options;
    int mark, order;
    HK_TRY(read_choice("index", options[INDEX], "hash", "ordered", &l->index));
    HK_TRY(read_choice("decimal", options[DECIMAL], "point", "comma", &mark));
    HK_TRY(read_choice("dates", options[DATES], "dmy", "mdy", &order));
    HK_TRY(add_names(l, "key", options[KEY]));
    l->key_count = l->names.count;
    if (l->key_count > 2) return hk_fail(HK_EINVAL, "--key takes one column, or two for a pair");
    HK_TRY(add_names(l, "value", options[VALUE]));
    size_t count = l->names.count;
    HK_TRY(hk_malloc(count, sizeof *l->columns, &l->columns));
    /* One allocation: the pointers, then the strings. */
    HK_TRY(hk_malloc(count * (sizeof(char *) + 1) + l->names.data.size, 1, &l->labels));
    char *next = (char *)(l->labels + count);
    for (size_t i = 0; i < count; i++) {
        hk_text name = hk_field(&l->names, i);
        l->labels[i] = next;
        next += sprintf(next, "%.*s", (int)name.size, name.data) + 1;
        l->columns[i] = (hk_column){.sheet = &l->sheet,
                                    .index = i,
                                    .mark = mark == 2 ? ',' : '.',
                                    .mark_is_given = mark,
                                    .is_key = i < l->key_count,
                                    .order = (hk_date_order)order,
                                    .type = HK_AS_FLOAT64};
    }
    return options[TEXT] ? mark_text_columns(l, options[TEXT]) : HK_OK;
}

static hk_status check_output(const char *input, const char *output) {
    if (strcmp(output, "-") == 0) return hk_fail(HK_EINVAL, "-o needs a file; a table cannot go to standard output");
    struct stat in, out;
    bool both_exist =
        (strcmp(input, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(input, &in)) == 0 && stat(output, &out) == 0;
    if (!both_exist || in.st_dev != out.st_dev || in.st_ino != out.st_ino) return HK_OK;
    return hk_fail(HK_EINVAL, "-o %s would replace the file that is being loaded", output);
}

static hk_status create_table(loader *l) {
    static const struct {
        hk_key_type key;
        hk_column_kind kind;
        hk_dtype dtype;
    } types[] = {
        [HK_AS_TEXT] = {HK_KEY_BYTES, HK_COLUMN_TEXT, HK_BYTES},
        [HK_AS_TIME] = {HK_KEY_INT64, HK_COLUMN_TIME, HK_INT64},
        [HK_AS_INT64] = {HK_KEY_INT64, HK_COLUMN_PLAIN, HK_INT64},
        [HK_AS_UINT64] = {HK_KEY_UINT64, HK_COLUMN_PLAIN, HK_UINT64},
        [HK_AS_FLOAT64] = {HK_KEY_FLOAT64, HK_COLUMN_PLAIN, HK_FLOAT64},
    };
    hk_key_column key_columns[2];
    for (size_t i = 0; i < l->key_count; i++)
        key_columns[i] = (hk_key_column){l->labels[i], types[l->columns[i].type].kind};
    hk_dtype dtype = types[l->columns[l->key_count].type].dtype;
    hk_table_options options = {.size = sizeof options,
                                .key = l->key_count == 2 ? HK_KEY_PAIR : types[l->columns->type].key,
                                .dtype = dtype,
                                .dim = l->names.count - l->key_count > 1 ? l->names.count - l->key_count : 0,
                                .device = "cpu",
                                .columns = (const char *const *)l->labels + l->key_count,
                                .key_columns = key_columns};
    bool ordered = l->index ? l->index == ASKED_ORDERED : l->key_count == 2 || l->columns->type == HK_AS_TIME;
    if (ordered && options.key == HK_KEY_BYTES)
        return hk_fail(HK_EINVAL, "--index ordered needs numbers, times or pairs as keys, and %.60s is text",
                       *l->labels);
    options.index = ordered ? HK_INDEX_ORDERED : HK_INDEX_HASH;
    return hk_table_create(&options, &l->table);
}

static hk_status give_as_read(void *source, hk_table_visitor *visit, void *context) {
    loader *l = source;
    const hk_table_options *options = hk_table_describe(l->table);
    for (size_t i = 0; i < hk_piece_count(&l->sheet); i++) {
        const hk_piece *piece = hk_piece_at(&l->sheet, i);
        const void *keys = options->key == HK_KEY_BYTES ? (const void *)&piece->columns->texts : piece->keys;
        const void *rows =
            options->dtype == HK_BYTES ? (const void *)&piece->columns[l->key_count].texts : piece->values;
        hk_show_progress("saving", i, hk_piece_count(&l->sheet));
        if (piece->rows) HK_TRY(visit(context, keys, rows, piece->rows));
        l->saved += piece->rows;
    }
    return HK_OK;
}

static hk_status give_sorted(void *source, hk_table_visitor *visit, void *context) {
    loader *l = source;
    return hk_give_sorted(&l->sheet, hk_table_describe(l->table), visit, context, &l->saved);
}

static hk_status save(loader *l, const char *output) {
    const hk_table_options *options = hk_table_describe(l->table);
    bool is_ready = options->key != HK_KEY_BYTES && hk_keys_ascend(&l->sheet, options->key);
    if (!is_ready && options->index == HK_INDEX_ORDERED) return hk_save_items(l->table, give_sorted, l, output);
    if (!is_ready) HK_TRY(hk_drop_repeats(&l->sheet, options));
    return hk_save_items(l->table, give_as_read, l, output);
}

static void report(const loader *l) {
    size_t repeats = l->sheet.rows - l->saved, headers = l->sheet.repeated_headers;
    const hk_table_options *options = hk_table_describe(l->table);
    if (l->sheet.header.has_title)
        hk_tell("%s: the header is line %zu, and what is above it was skipped", l->sheet.path, l->sheet.header.line);
    if (headers)
        hk_tell("%s: %zu more cop%s of the header %s skipped", l->sheet.path, headers, headers == 1 ? "y" : "ies",
                headers == 1 ? "was" : "were");
    hk_tell("%s: %zu key%s (%s%s%s) with %s values; %zu repeated key%s%s", l->call->options[OUTPUT], l->saved,
            l->saved == 1 ? "" : "s", hk_key_column_type(options, 0), l->key_count == 2 ? ", " : "",
            l->key_count == 2 ? hk_key_column_type(options, 1) : "",
            options->dtype == HK_BYTES ? "text" : hk_dtype_name(options->dtype), repeats, repeats == 1 ? "" : "s",
            repeats ? ", where the last row won" : "");
}

static hk_status load(loader *l) {
    const char *input = l->call->operands[0], *output = l->call->options[OUTPUT];
    HK_TRY(read_options(l));
    HK_TRY(check_output(input, output));
    if (l->call->device) HK_TRY(hk_device_find(hk_query_device(l->call), &(int){0}));
    HK_TRY(hk_sheet_open(&l->sheet, input, &l->names, l->key_count));
    for (hk_column *value = l->columns + l->key_count; value < l->columns + l->names.count; value++)
        if (!value->mark_is_given) value->mark = l->sheet.header.likely_mark;
    HK_TRY(hk_sheet_read(&l->sheet, hk_read_cells, l->columns));
    HK_TRY(hk_choose_types(l->columns, l->key_count, l->names.count));
    HK_TRY(create_table(l));
    hk_show_progress("finding repeated keys", 0, 0);
    if (l->key_count == 2 && l->columns->type == HK_AS_TEXT) HK_TRY(hk_name_entities(&l->sheet, l->table));
    HK_TRY(save(l, output));
    report(l);
    return HK_OK;
}

static hk_status run(hk_invocation *call) {
    loader l = {.call = call};
    hk_status status = load(&l);
    hk_table_close(l.table);
    hk_sheet_free(&l.sheet);
    hk_strings_free(&l.names);
    hk_strings_free(&l.listed);
    free(l.columns);
    free(l.labels);
    return status;
}

const hk_command hk_command_load = {
    .name = "load",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Make a table from a CSV file",
    .details =
        "FILE has a header, and is - for standard input. A key column holds integers, decimals, ISO 8601 times or\n"
        "text; two make a pair. Values are one text column, or columns of numbers. Of repeated keys the last wins.",
    .options =
        {
            [KEY] = {.name = "key", .value = "COL[,COL]", .help = "the key's columns", .required = true},
            [VALUE] = {.name = "value", .value = "COL[,COL...]", .help = "the row's columns", .required = true},
            [OUTPUT] =
                {.name = "output", .letter = 'o', .value = "TABLE", .help = "the file to write", .required = true},
            [INDEX] = {.name = "index",
                       .value = "hash|ordered",
                       .help = "default: ordered for times and pairs, else hash"},
            [TEXT] = {.name = "text", .value = "COL[,COL]", .help = "keep these as text, whatever they look like"},
            [DECIMAL] = {.name = "decimal",
                         .value = "point|comma",
                         .help = "the decimal mark, if the file does not show it"},
            [DATES] = {.name = "dates", .value = "dmy|mdy", .help = "how to read 01/02/2024"},
        },
    .run = run,
};
