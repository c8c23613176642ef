/* A table's options as NAME value pairs. COLUMN comes once for each column, and KEYCOLUMN and KIND for each of the key.
 */
#include "base/shape.h"
#include "wire/words.h"

static const char *key_name(uint64_t key) { return hk_key_type_name((hk_key_type)key); }
static const char *dtype_name(uint64_t dtype) { return hk_dtype_name((hk_dtype)dtype); }
static const char *eviction_name(uint64_t evict) { return hk_eviction_name((hk_eviction)evict); }

static const char *index_name(uint64_t index) {
    return index <= HK_INDEX_ORDERED ? hk_index_name((hk_index_kind)index) : NULL;
}

static const char *kind_name(uint64_t kind) {
    static const char *const names[] = {
        [HK_COLUMN_PLAIN] = "plain", [HK_COLUMN_TIME] = "time", [HK_COLUMN_TEXT] = "text"};
    return kind < HK_COUNT(names) ? names[kind] : NULL;
}

typedef struct {
    const char *name;
    hk_namer *namer;
    size_t offset, bytes;
} setting;

#define SETTING(member, namer) \
    { #member, namer, offsetof(hk_table_options, member), sizeof(((hk_table_options *)0)->member) }
static const setting settings[] = {
    SETTING(key, key_name),        SETTING(dtype, dtype_name), SETTING(dim, NULL),
    SETTING(index, index_name),    SETTING(dense, NULL),       SETTING(capacity, NULL),
    SETTING(evict, eviction_name), SETTING(gpu_bytes, NULL),
};

static uint64_t value_of(const hk_table_options *options, const setting *s) {
    return hk_load_word((const uint8_t *)options + s->offset, s->bytes);
}

typedef struct {
    char text[HK_DECIMAL_BYTES + 1];
} spelling;

static spelling spell(hk_namer *namer, uint64_t value) {
    spelling word = {0};
    if (namer && namer(value))
        stpcpy(word.text, namer(value));
    else
        hk_wire_print_number(value, word.text);
    return word;
}

static hk_status add_pair(hk_strings *pairs, const char *name, const char *value) {
    if (!value) return hk_fail(HK_EINVAL, "a column's name is NULL");
    HK_TRY(hk_strings_add(pairs, name, strlen(name)));
    return hk_strings_add(pairs, value, strlen(value));
}

hk_status hk_wire_encode_options(const hk_table_options *options, hk_strings *pairs) {
    for (const setting *s = settings; s < settings + HK_COUNT(settings); s++) {
        uint64_t value = value_of(options, s);
        if (value || (s->namer && s->namer(value))) HK_TRY(add_pair(pairs, s->name, spell(s->namer, value).text));
    }
    if (options->device) HK_TRY(add_pair(pairs, "device", options->device));
    for (size_t i = 0; options->key_columns && i < hk_key_column_count(options); i++) {
        HK_TRY(add_pair(pairs, "keycolumn", options->key_columns[i].name));
        HK_TRY(add_pair(pairs, "kind", spell(kind_name, options->key_columns[i].kind).text));
    }
    for (size_t i = 0; options->columns && i < hk_column_count(options); i++)
        HK_TRY(add_pair(pairs, "column", options->columns[i]));
    return HK_OK;
}

typedef struct {
    hk_table_options *options;
    hk_key_column *key_columns;
    const char **columns;
    char *free_space;
    size_t key_count, count;
} reader;

static hk_status keep_text(reader *r, hk_span text, const char **kept) {
    if (text.length && memchr(text.data, 0, text.length)) return hk_fail(HK_EINVAL, "a name holds a NUL");
    *kept = text.length ? memcpy(r->free_space, text.data, text.length) : r->free_space;
    r->free_space += text.length;
    *r->free_space++ = 0;
    return HK_OK;
}

static hk_status read_pair(reader *r, hk_span name, hk_span text) {
    uint64_t value;
    if (hk_wire_is_word(name, "device")) return keep_text(r, text, &r->options->device);
    if (hk_wire_is_word(name, "column")) return keep_text(r, text, &r->columns[r->count++]);
    if (hk_wire_is_word(name, "keycolumn")) {
        if (r->key_count == 2) return hk_fail(HK_EINVAL, "a key has at most two columns");
        r->key_columns[r->key_count].kind = HK_COLUMN_PLAIN;
        return keep_text(r, text, &r->key_columns[r->key_count++].name);
    }
    if (hk_wire_is_word(name, "kind") && r->key_count) {
        HK_TRY(hk_wire_parse_scalar(text, "kind", kind_name, &value));
        r->key_columns[r->key_count - 1].kind = (hk_column_kind)value;
        return HK_OK;
    }
    for (const setting *s = settings; s < settings + HK_COUNT(settings); s++) {
        if (!hk_wire_is_word(name, s->name)) continue;
        HK_TRY(hk_wire_parse_scalar(text, s->name, s->namer, &value));
        hk_store_word((uint8_t *)r->options + s->offset, s->bytes, s->bytes == sizeof(bool) ? value != 0 : value);
        return HK_OK;
    }
    return hk_fail(HK_EINVAL, "a table has no option \"%s\"", hk_quote(name).text);
}

hk_status hk_wire_parse_options(const hk_span *parts, size_t count, hk_table_options *options, hk_buffer *memory) {
    *options = (hk_table_options){.size = sizeof *options, .dtype = HK_FLOAT32};
    if (count % 2) return hk_fail(HK_EINVAL, "the option \"%s\" has no value", hk_quote(parts[count - 1]).text);
    size_t bytes = 2 * sizeof(hk_key_column) + count / 2 * sizeof(char *);
    for (size_t i = 1; i < count; i += 2) bytes += parts[i].length + 1;
    HK_TRY(hk_buffer_resize(memory, bytes));
    reader r = {.options = options, .key_columns = (hk_key_column *)memory->data};
    r.columns = (const char **)(r.key_columns + 2);
    r.free_space = (char *)(r.columns + count / 2);
    for (size_t i = 0; i < count; i += 2) HK_TRY(read_pair(&r, parts[i], parts[i + 1]));
    if (r.count > 1 && !options->dim) options->dim = r.count;
    if (r.count && r.count != hk_column_count(options))
        return hk_fail(HK_EINVAL, "there are %zu column names; expected %zu", r.count, hk_column_count(options));
    if (r.key_count && r.key_count != hk_key_column_count(options))
        return hk_fail(HK_EINVAL, "there are %zu key columns; expected %zu", r.key_count, hk_key_column_count(options));
    options->columns = r.count ? r.columns : NULL;
    options->key_columns = r.key_count ? r.key_columns : NULL;
    return HK_OK;
}

hk_status hk_wire_match_options(const hk_table_options *existing, const hk_table_options *wanted) {
    for (const setting *s = settings; s < settings + HK_COUNT(settings); s++)
        if (value_of(existing, s) != value_of(wanted, s))
            return hk_fail(HK_EINVAL, "the table exists, and its %s is %s, not %s", s->name,
                           spell(s->namer, value_of(existing, s)).text, spell(s->namer, value_of(wanted, s)).text);
    bool same = !existing->columns == !wanted->columns && !existing->key_columns == !wanted->key_columns;
    for (size_t i = 0; same && wanted->columns && i < hk_column_count(wanted); i++)
        same = !strcmp(existing->columns[i], wanted->columns[i]);
    for (size_t i = 0; same && wanted->key_columns && i < hk_key_column_count(wanted); i++)
        same = !strcmp(existing->key_columns[i].name, wanted->key_columns[i].name) &&
               existing->key_columns[i].kind == wanted->key_columns[i].kind;
    return same ? HK_OK : hk_fail(HK_EINVAL, "the table exists, with other names or kinds of columns");
}
