/* No index is saved, so the rows go straight into the file. An ordered table's are sorted, once, here, which spares
 * everybody who opens it that work.
 *
 * Writing takes longer than all else, so a long file's starts while it is read, on the guess that all its rows are like
 * the first: of the same types, with no repeats, and in order if the table is. If not, that draft is dropped. */
#include "cli/command.h"
#include "cli/entities.h"
#include "cli/excerpt.h"
#include "cli/print.h"
#include "cli/repeats.h"
#include "cli/scribe.h"
#include "cli/sort.h"
#include "cli/tell.h"
#include "cli/types.h"
#include "store/save.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY, VALUE, OUTPUT, INDEX, TEXT, DECIMAL, DATES };
enum { UNASKED, ASKED_HASH, ASKED_ORDERED }; /* What read_choice makes of --index. */

/* A sheet on its way to a table. */
typedef struct {
    hk_sheet sheet;
    hk_column *columns;
    hk_table *table; /* Only for its options and entity names. */
    bool needs_sorting;
} reading;

typedef struct {
    const hk_invocation *call;
    hk_strings names; /* The keys' first. */
    size_t key_count;
    int index;
    hk_strings listed;
    char **labels; /* `names` as C strings. */
    reading file, sample;
    bool guessed_wrong;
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
        l->file.columns[column].type = HK_AS_TEXT;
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
    HK_TRY(hk_malloc(count, sizeof(hk_column), &l->file.columns));
    /* One allocation: the pointers, then the strings. */
    HK_TRY(hk_malloc(count * (sizeof(char *) + 1) + l->names.data.size, 1, &l->labels));
    char *next = (char *)(l->labels + count);
    for (size_t i = 0; i < count; i++) {
        hk_text name = hk_field(&l->names, i);
        l->labels[i] = next;
        next += sprintf(next, "%.*s", (int)name.size, name.data) + 1;
        l->file.columns[i] = (hk_column){.sheet = &l->file.sheet,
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

static hk_status create_table(const loader *l, reading *r) {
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
        key_columns[i] = (hk_key_column){l->labels[i], types[r->columns[i].type].kind};
    hk_dtype dtype = types[r->columns[l->key_count].type].dtype;
    hk_table_options options = {.size = sizeof options,
                                .key = l->key_count == 2 ? HK_KEY_PAIR : types[r->columns->type].key,
                                .dtype = dtype,
                                .dim = l->names.count - l->key_count > 1 ? l->names.count - l->key_count : 0,
                                .device = "cpu",
                                .columns = (const char *const *)l->labels + l->key_count,
                                .key_columns = key_columns};
    bool ordered = l->index ? l->index == ASKED_ORDERED : l->key_count == 2 || r->columns->type == HK_AS_TIME;
    if (ordered && options.key == HK_KEY_BYTES)
        return hk_fail(HK_EINVAL, "--index ordered needs numbers, times or pairs as keys, and %.60s is text",
                       *l->labels);
    options.index = ordered ? HK_INDEX_ORDERED : HK_INDEX_HASH;
    return hk_table_create(&options, &r->table);
}

static hk_status read_columns(reading *r, hk_sheet_follower follower) {
    HK_TRY(hk_sheet_read(&r->sheet, hk_read_cells, r->columns, follower));
    return hk_choose_types(r->columns, r->sheet.key_count, r->sheet.names->count);
}

/* Leaves repeats only where the sort will find them. */
static hk_status arrange_rows(reading *r) {
    const hk_table_options *options = hk_table_describe(r->table);
    hk_show_progress("finding repeated keys", 0, 0);
    if (hk_has_entities(r->columns)) HK_TRY(hk_name_entities(&r->sheet, r->table));
    if (options->key != HK_KEY_BYTES && hk_keys_ascend(&r->sheet, options->key)) return HK_OK;
    r->needs_sorting = options->index == HK_INDEX_ORDERED;
    return r->needs_sorting ? HK_OK : hk_drop_repeats(&r->sheet, options);
}

static hk_status give_rows(void *source, hk_table_visitor *visit, void *context) {
    loader *l = source;
    const reading *file = &l->file;
    hk_scribe scribe = {.columns = file->columns, .outlet = {.visit = visit, .context = context}};
    hk_status status = file->needs_sorting
                           ? hk_give_sorted(&file->sheet, hk_table_describe(file->table), &scribe.outlet)
                           : hk_scribe_finish(&scribe, &file->sheet);
    l->saved = scribe.outlet.rows;
    return status;
}

static bool spelled_as_sample(const loader *l, bool and_typed) {
    for (size_t i = 0; i < l->names.count; i++) {
        const hk_column *a = &l->file.columns[i], *b = &l->sample.columns[i];
        if (a->mark != b->mark || a->order != b->order || (and_typed && a->type != b->type)) return false;
    }
    return true;
}

static hk_status read_sample(loader *l) {
    reading *sample = &l->sample;
    HK_TRY(hk_sheet_open_sample(&sample->sheet, &l->file.sheet));
    HK_TRY(hk_malloc(l->names.count, sizeof(hk_column), &sample->columns));
    for (size_t i = 0; i < l->names.count; i++) {
        sample->columns[i] = l->file.columns[i];
        sample->columns[i].sheet = &sample->sheet;
    }
    HK_TRY(read_columns(sample, (hk_sheet_follower){0}));
    HK_TRY(create_table(l, sample));
    return arrange_rows(sample);
}

/* Whatever is wrong with the sample, the whole file will show it. */
static bool is_worth_a_guess(loader *l) {
    if (l->file.sheet.is_whole || hk_thread_count() == 1 || read_sample(l) != HK_OK) return false;
    const hk_sheet *sheet = &l->sample.sheet;
    return !l->sample.needs_sorting && hk_rows_kept(sheet, sheet->rows) == sheet->rows && spelled_as_sample(l, false);
}

static hk_status read_and_write(loader *l, hk_scribe *scribe) {
    reading *file = &l->file;
    HK_TRY(read_columns(file, hk_scribe_follower(scribe)));
    if (spelled_as_sample(l, true)) {
        file->table = l->sample.table;
        l->sample.table = NULL;
        HK_TRY(arrange_rows(file));
        if (!file->needs_sorting && hk_scribe_was_right(scribe, &file->sheet))
            return hk_scribe_finish(scribe, &file->sheet);
    }
    l->guessed_wrong = true;
    return hk_fail(HK_EINVAL, "the first rows are unlike the rest");
}

static hk_status give_while_reading(void *source, hk_table_visitor *visit, void *context) {
    loader *l = source;
    hk_scribe scribe = {.columns = l->sample.columns, .outlet = {.visit = visit, .context = context}};
    hk_status status = read_and_write(l, &scribe);
    l->saved = scribe.outlet.rows;
    hk_scribe_free(&scribe);
    return status;
}

static hk_status read_and_save(loader *l, const char *output) {
    reading *file = &l->file;
    if (is_worth_a_guess(l)) {
        hk_status status = hk_save_items(l->sample.table, give_while_reading, l, output);
        if (!l->guessed_wrong) return status;
    } else {
        HK_TRY(read_columns(file, (hk_sheet_follower){0}));
    }
    if (!file->table) {
        HK_TRY(create_table(l, file));
        HK_TRY(arrange_rows(file));
    }
    return hk_save_items(file->table, give_rows, l, output);
}

static void report(const loader *l) {
    const hk_sheet *sheet = &l->file.sheet;
    size_t repeats = sheet->rows - l->saved, headers = sheet->repeated_headers;
    const hk_table_options *options = hk_table_describe(l->file.table);
    if (sheet->header.has_title)
        hk_tell("%s: the header is line %zu, and what is above it was skipped", sheet->path, sheet->header.line);
    if (headers)
        hk_tell("%s: %zu more cop%s of the header %s skipped", sheet->path, headers, headers == 1 ? "y" : "ies",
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
    HK_TRY(hk_sheet_open(&l->file.sheet, input, &l->names, l->key_count));
    for (hk_column *value = l->file.columns + l->key_count; value < l->file.columns + l->names.count; value++)
        if (!value->mark_is_given) value->mark = l->file.sheet.header.likely_mark;
    HK_TRY(read_and_save(l, output));
    report(l);
    return HK_OK;
}

static void free_reading(reading *r) {
    hk_table_close(r->table);
    hk_sheet_free(&r->sheet);
    free(r->columns);
}

static hk_status run(hk_invocation *call) {
    loader l = {.call = call};
    hk_status status = load(&l);
    free_reading(&l.sample);
    free_reading(&l.file);
    hk_strings_free(&l.names);
    hk_strings_free(&l.listed);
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
