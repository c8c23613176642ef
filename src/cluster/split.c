#include "cluster/split.h"

#include "base/mix.h"
#include "base/shape.h"
#include "cluster/memory.h"
#include "coll/channel.h"
#include "rows/key_order.h"

/* A part's first room for results of unknown size is twice its share of the caller's, and this. */
enum { SPARE_BYTES = 64 << 10, SPARE_ITEMS = 256 };

static size_t split_bytes(size_t count) { return sizeof(hk_split) + (count + 1) * sizeof(hk_part); }

hk_status hk_split_take(hk_sharded *table, hk_split **taken) {
    if ((*taken = atomic_exchange(&table->spare, NULL))) return HK_OK;
    hk_split *split = calloc(1, split_bytes(table->count) + (table->count + 1) * sizeof(hk_part_memory));
    if (!(*taken = split)) return hk_fail(HK_ENOMEM, "out of host memory");
    split->table = table;
    split->options = table->options;
    split->count = table->count;
    split->memories = (hk_part_memory *)((char *)split + split_bytes(table->count));
    return HK_OK;
}

static void each_buffer(hk_split *split, void (*visit)(hk_buffer *)) {
    visit(&split->routes), visit(&split->picks), visit(&split->scratch);
    for (size_t part = 0; part <= split->count; part++)
        for (size_t i = 0; i < HK_MAX_FIELDS; i++)
            visit(&split->memories[part].buffers[i][0]), visit(&split->memories[part].buffers[i][1]);
}

static void trim(hk_buffer *buffer) { hk_buffer_trim(buffer, 1); }

void hk_split_free(hk_split *split) {
    if (split) each_buffer(split, hk_buffer_free);
    free(split);
}

void hk_split_give_back(hk_split *split) {
    each_buffer(split, trim);
    hk_split_free(atomic_exchange(&split->table->spare, split));
}

/* ---- Routing ---- */

/* The same for every table and job, so an entity's rows in tables of the same owners are on one PE. Each shard seeds
 * its own hash, to which this one is unrelated. */
HK_HD size_t owner_of(uint64_t word, size_t owners) { return hk_mul_high(hk_mix(word + HK_GOLDEN), owners); }

static void route_keys(const hk_split *split, const hk_table_request *request, hk_source *routes, size_t *counts) {
    const uint64_t *words = request->keys;
    const hk_bytes *strings = request->keys;
    /* A name goes where its entity's keys do, so that a shard can tell when none has it any more. */
    hk_item_kind item = hk_operations[request->verb].fields[0].item;
    hk_key_type key = item == HK_ITEM_TEXT ? HK_KEY_BYTES : item == HK_ITEM_INT64 ? HK_KEY_INT64 : split->options->key;
    size_t n = request->n, owners = split->count;
    if (key == HK_KEY_BYTES) {
        for (size_t i = 0; i < n; i++) {
            hk_span text;
            hk_column_item(strings, 0, n, i, &text);
            routes[i] = owner_of((uint64_t)hk_entity_id((const char *)text.data, text.length), owners);
        }
    } else if (key == HK_KEY_FLOAT64) {
        for (size_t i = 0; i < n; i++) routes[i] = owner_of(hk_ordered_word(key, words[i]), owners);
    } else {
        size_t step = key == HK_KEY_PAIR ? 2 : 1;
        for (size_t i = 0; i < n; i++) routes[i] = owner_of(words[i * step], owners);
    }
    for (size_t i = 0; request->padding && i < n; i++)
        if (words[i] == *(const uint64_t *)request->padding) routes[i] = owners;
    for (size_t i = 0; i < n; i++) routes[i] = hk_source_at(routes[i], counts[routes[i]]++);
}

static void route_ranges(hk_split *split, const hk_table_request *request, hk_source *routes, size_t *counts) {
    const uint64_t *lo = request->keys, *hi = request->hi;
    for (size_t i = 0; i < request->n; i++) {
        size_t part = owner_of(lo[2 * i], split->count);
        bool one_entity = lo[2 * i] == hi[2 * i];
        routes[i] = one_entity ? hk_source_at(part, split->shared + counts[part]++) : HK_EVERY_PART;
        split->shared += !one_entity;
    }
}

/* ---- Dealing ---- */

HK_HD void deal_items(const hk_source *routes, size_t n, const char *from, char *const *to, size_t width) {
    for (size_t i = 0; i < n; i++)
        memcpy(to[hk_source_part(routes[i])] + hk_source_index(routes[i]) * width, from + i * width, width);
}

static void deal_ranges(const hk_split *split, size_t n, const char *from, char **to, size_t width) {
    for (size_t i = 0, part; i < n; i++)
        for (size_t end = hk_split_parts_of(split, i, &part); part < end; part++)
            to[part] = (char *)memcpy(to[part], from + i * width, width) + width;
}

static hk_status deal_numbers(hk_split *split, const hk_table_request *request, const hk_request_field *field,
                              size_t width) {
    const hk_source *routes = (const hk_source *)split->routes.data;
    const char *from = *hk_field_array(request, field);
    char *to[HK_MAX_PES + 1];
    for (size_t part = 0; part <= split->count; part++) {
        HK_TRY(hk_part_make_array(split->options, &split->parts[part], field));
        to[part] = *hk_field_array(&split->parts[part].request, field);
    }
    if (split->shared)
        deal_ranges(split, request->n, from, to, width);
    else if (width == sizeof(uint64_t))
        deal_items(routes, request->n, from, to, sizeof(uint64_t));
    else if (width == sizeof(uint32_t))
        deal_items(routes, request->n, from, to, sizeof(uint32_t));
    else
        deal_items(routes, request->n, from, to, width);
    return HK_OK;
}

static hk_status deal_strings(hk_split *split, const hk_table_request *request, const hk_request_field *field) {
    const hk_source *routes = (const hk_source *)split->routes.data;
    const hk_bytes *from = *hk_field_array(request, field);
    size_t at = (size_t)(field - hk_operations[request->verb].fields);
    for (size_t i = 0; i < request->n; i++)
        split->memories[hk_source_part(routes[i])].strings[at].size +=
            (size_t)(from->offsets[i + 1] - from->offsets[i]);
    for (size_t part = 0; part <= split->count; part++) {
        HK_TRY(hk_part_make_array(split->options, &split->parts[part], field));
        split->memories[part].strings[at].offsets[0] = 0;
    }
    for (size_t i = 0; i < request->n; i++) {
        const hk_bytes *to = &split->memories[hk_source_part(routes[i])].strings[at];
        int64_t *bounds = to->offsets + hk_source_index(routes[i]), length = from->offsets[i + 1] - from->offsets[i];
        if (length) memcpy((char *)to->data + bounds[0], (char *)from->data + from->offsets[i], (size_t)length);
        bounds[1] = bounds[0] + length;
    }
    return HK_OK;
}

static size_t likely(size_t callers, size_t owners, size_t spare) {
    return hk_min(callers, hk_size_add(hk_size_mul(hk_ceil_div(callers, hk_max(owners, 1)), 2), spare));
}

static hk_status make_room(const hk_split *split, const hk_table_request *request, hk_part *part) {
    size_t room = request->total ? *request->total : 0;
    part->memory->total =
        request->verb == HK_DO_TOPK ? hk_min(request->count, room) : likely(room, split->count, SPARE_ITEMS);
    HK_EACH_FIELD(field, request) {
        const hk_bytes *strings = field->role == HK_RESULT ? *hk_field_array(request, field) : NULL;
        if (strings && !hk_field_layout(split->options, request, field).item_bytes)
            part->memory->strings[field - hk_operations[request->verb].fields].size =
                hk_max(likely(strings->size, split->count, SPARE_BYTES), SPARE_BYTES);
    }
    return hk_part_make_results(split->options, part);
}

hk_status hk_split_deal(hk_split *split, const hk_table_request *request, hk_routing routing) {
    size_t counts[HK_MAX_PES + 1];
    split->routed = routing == HK_BY_KEY || (routing == HK_BY_RANGE && split->options->key == HK_KEY_PAIR);
    split->shared = split->routed ? 0 : request->n;
    memset(counts, 0, (split->count + 1) * sizeof *counts);
    if (split->routed) {
        HK_TRY(hk_buffer_resize(&split->routes, hk_size_mul(request->n, sizeof(hk_source))));
        if (routing == HK_BY_KEY) route_keys(split, request, (hk_source *)split->routes.data, counts);
        if (routing == HK_BY_RANGE) route_ranges(split, request, (hk_source *)split->routes.data, counts);
    }
    bool takes_batch = hk_operations[request->verb].fields[0].extent == HK_EACH_KEY;
    for (size_t i = 0; i <= split->count; i++) {
        hk_part *part = &split->parts[i];
        *part = (hk_part){.request = *request, .memory = &split->memories[i]};
        size_t n = part->request.n = counts[i] + (i < split->count ? split->shared : 0);
        part->memory->total = 0;
        memset(part->memory->strings, 0, sizeof part->memory->strings);
        if (i < split->count) part->owner = split->table->owners[i];
        if (i < split->count && (n || !takes_batch)) part->state = HK_DUE;
        if (part->state == HK_DUE || n) HK_TRY(make_room(split, request, part));
    }
    HK_EACH_FIELD(field, request) {
        if (!split->routed || !request->n || field->role != HK_REQUIRED || field->extent != HK_EACH_KEY) continue;
        size_t width = hk_field_layout(split->options, request, field).item_bytes;
        HK_TRY(width ? deal_numbers(split, request, field, width) : deal_strings(split, request, field));
    }
    return HK_OK;
}
