/* No index is saved, so a hash table's rows go straight into the file. An ordered one's pass through a table on the
 * CPU, which sorts them once, here, and spares every query that work. */
#include "cli/command.h"
#include "cli/print.h"
#include "cli/repeats.h"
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
    hk_table *table; /* With a hash index, only for its options and entity names. */
    hk_buffer keys, rows;
    hk_buffer held_keys; /* with their rows, for an ordered table's next put */
    hk_strings held_rows;
    size_t held;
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

/* Lays `count` columns side by side. One needs no copy; if it is text, `view` is the array. */
static hk_status gather(const hk_cells *columns, size_t count, size_t rows, hk_buffer *buffer, hk_bytes *view,
                        const void **array) {
    *view = hk_strings_view(&columns->texts);
    *array = view->offsets && count == 1 ? (const void *)view : columns->words.data;
    if (count == 1) return HK_OK;
    HK_TRY(hk_buffer_resize(buffer, rows * count * sizeof(uint64_t)));
    uint64_t *words = (uint64_t *)buffer->data;
    for (size_t i = 0; i < count; i++)
        for (size_t row = 0; row < rows; row++) words[row * count + i] = ((const uint64_t *)columns[i].words.data)[row];
    *array = words;
    return HK_OK;
}

/* Only once: it frees the numbers as it goes. */
static hk_status give_rows(void *source, hk_table_visitor *visit, void *context) {
    loader *l = source;
    for (size_t i = 0; i < hk_piece_count(&l->sheet); i++) {
        hk_piece *piece = hk_piece_at(&l->sheet, i);
        if (!piece->rows) continue;
        hk_show_progress("saving", i, hk_piece_count(&l->sheet));
        hk_bytes key_texts, row_texts;
        const void *keys, *rows;
        HK_TRY(gather(piece->columns, l->key_count, piece->rows, &l->keys, &key_texts, &keys));
        HK_TRY(gather(piece->columns + l->key_count, l->names.count - l->key_count, piece->rows, &l->rows, &row_texts,
                      &rows));
        HK_TRY(visit(context, keys, rows, piece->rows));
        for (size_t column = 0; column < l->names.count; column++) hk_buffer_free(&piece->columns[column].words);
    }
    return HK_OK;
}

static hk_status put_held(loader *l) {
    hk_bytes rows = hk_strings_view(&l->held_rows);
    if (l->held) HK_TRY(hk_table_put(l->table, l->held_keys.data, l->held, rows.offsets ? &rows : rows.data, HK_HOST));
    l->held = l->held_keys.size = 0;
    hk_strings_clear(&l->held_rows);
    return HK_OK;
}

/* A put of keys in no order rebuilds most leaves, so there are few. One alone would take too much scratch memory. */
static hk_status put_rows(void *context, const void *keys, const void *rows, size_t n) {
    enum { MOST_PUTS = 4 };
    loader *l = context;
    const hk_bytes *texts = rows;
    bool is_text = hk_table_describe(l->table)->dtype == HK_BYTES;
    size_t key_bytes = l->key_count * sizeof(uint64_t), row_bytes = (l->names.count - l->key_count) * sizeof(uint64_t);
    HK_TRY(hk_buffer_append(&l->held_keys, keys, n * key_bytes));
    if (!is_text) HK_TRY(hk_buffer_append(&l->held_rows.data, rows, n * row_bytes));
    for (size_t i = 0; is_text && i < n; i++)
        HK_TRY(hk_strings_add(&l->held_rows, (const char *)texts->data + texts->offsets[i],
                              (size_t)(texts->offsets[i + 1] - texts->offsets[i])));
    l->held += n;
    return l->held > l->sheet.rows / MOST_PUTS ? put_held(l) : HK_OK;
}

static hk_status save_in_order(loader *l, const char *output, size_t *repeats) {
    size_t rows = l->sheet.rows;
    HK_TRY(hk_table_reserve(l->table, rows));
    HK_TRY(give_rows(l, put_rows, l));
    HK_TRY(put_held(l));
    HK_TRY(hk_table_items(l->table, NULL, NULL, &l->sheet.rows, HK_HOST));
    *repeats = rows - l->sheet.rows;
    return hk_table_save(l->table, output);
}

static hk_status save_as_read(loader *l, const char *output, size_t *repeats) {
    HK_TRY(hk_drop_repeats(&l->sheet, l->key_count, repeats));
    return hk_save_items(l->table, give_rows, l, output);
}

static void report(const loader *l, size_t repeats) {
    const hk_table_options *options = hk_table_describe(l->table);
    if (l->sheet.header.has_title)
        hk_tell("%s: the header is line %zu, and what is above it was skipped", l->sheet.path, l->sheet.header.line);
    hk_tell("%s: %zu key%s (%s%s%s) with %s values; %zu repeated key%s%s", l->call->options[OUTPUT], l->sheet.rows,
            l->sheet.rows == 1 ? "" : "s", hk_key_column_type(options, 0), l->key_count == 2 ? ", " : "",
            l->key_count == 2 ? hk_key_column_type(options, 1) : "",
            options->dtype == HK_BYTES ? "text" : hk_dtype_name(options->dtype), repeats, repeats == 1 ? "" : "s",
            repeats ? ", where the last row won" : "");
}

static hk_status load(loader *l) {
    const char *input = l->call->operands[0], *output = l->call->options[OUTPUT];
    HK_TRY(read_options(l));
    HK_TRY(check_output(input, output));
    if (l->call->device) HK_TRY(hk_device_find(l->call->device, &(int){0}));
    HK_TRY(hk_sheet_read(&l->sheet, input, &l->names, hk_read_cells, l->columns));
    HK_TRY(hk_choose_types(l->columns, l->key_count, l->names.count));
    HK_TRY(create_table(l));
    hk_show_progress("finding repeated keys", 0, 0);
    if (l->key_count == 2 && l->columns->type == HK_AS_TEXT) HK_TRY(hk_name_entities(&l->sheet, l->table));
    size_t repeats;
    bool ordered = hk_table_describe(l->table)->index == HK_INDEX_ORDERED;
    HK_TRY((ordered ? save_in_order : save_as_read)(l, output, &repeats));
    report(l, repeats);
    return HK_OK;
}

static hk_status run(hk_invocation *call) {
    loader l = {.call = call};
    hk_status status = load(&l);
    hk_table_close(l.table);
    hk_sheet_free(&l.sheet);
    hk_strings_free(&l.names);
    hk_strings_free(&l.listed);
    hk_buffer_free(&l.keys);
    hk_buffer_free(&l.rows);
    hk_buffer_free(&l.held_keys);
    hk_strings_free(&l.held_rows);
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
