#include "server/keyspace.h"

#include <time.h>

hk_status hk_keyspace_new_table(hk_table **table) {
    hk_table_options options = {
        .size = sizeof options, .key = HK_KEY_BYTES, .dtype = HK_BYTES, .device = "cpu", .dense = true};
    return hk_table_create(&options, table);
}

hk_status hk_keyspace_open(hk_keyspace *keyspace, const char *snapshot) {
    pthread_mutex_init(&keyspace->lock, NULL);
    HK_TRY(snapshot ? hk_table_load(snapshot, "cpu", &keyspace->table) : hk_keyspace_new_table(&keyspace->table));
    const hk_table_options *options = hk_table_describe(keyspace->table);
    if (options->key != HK_KEY_BYTES || options->dtype != HK_BYTES || options->capacity)
        return hk_fail(HK_EFORMAT, "%s is not a server's keyspace", snapshot);
    return HK_OK;
}

void hk_keyspace_close(hk_keyspace *keyspace) {
    hk_hash_growth_drop(&keyspace->upkeep.growth);
    hk_table_close(keyspace->table);
    hk_draft_free(&keyspace->draft);
}

void hk_keyspace_tick(hk_keyspace *keyspace) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    keyspace->now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int64_t *earliest_of(hk_keyspace *keyspace, uint64_t hash) {
    return &keyspace->earliest_ms[hash >> (64 - HK_ZONE_BITS)];
}

static void note_deadline(hk_keyspace *keyspace, uint64_t hash, int64_t deadline_ms) {
    int64_t *earliest = earliest_of(keyspace, hash);
    if (deadline_ms && deadline_ms < *earliest) *earliest = deadline_ms;
}

/* Takes the key's present row, expired or not, out of the counts. */
static inline void before_write(hk_keyspace *keyspace, const hk_peek *key) {
    hk_drafted old = hk_draft_find(&keyspace->draft, key);
    keyspace->draft_keys -= old.row.data != NULL;
    if (keyspace->expiring || keyspace->draft_expiring)
        keyspace->draft_expiring -= hk_drafted_value(old).deadline_ms != 0;
    if (keyspace->watches.count) hk_watch_fire(&keyspace->watches, key->hash);
}

void hk_keyspace_set(hk_keyspace *keyspace, const hk_peek *key, hk_span bytes, int64_t deadline_ms, bool lasts) {
    uint8_t trailer[HK_TRAILER_BYTES];
    memcpy(trailer, &deadline_ms, sizeof deadline_ms);
    trailer[HK_TRAILER_BYTES - 1] = HK_TRAILER_MARK;
    bool needs_trailer = deadline_ms || bytes.length >= HK_LONG_VALUE_BYTES ||
                         (bytes.length && bytes.data[bytes.length - 1] == HK_TRAILER_MARK);
    before_write(keyspace, key);
    keyspace->draft_keys++;
    keyspace->draft_expiring += deadline_ms != 0;
    if (deadline_ms) note_deadline(keyspace, key->hash, deadline_ms);
    if (bytes.data == key->row.data && bytes.length < key->row.length)
        hk_draft_retime(&keyspace->draft, key, deadline_ms);
    else
        hk_draft_put(&keyspace->draft, key, bytes, (hk_span){trailer, needs_trailer ? sizeof trailer : 0}, lasts);
    int64_t old_ms = keyspace->expiring ? hk_row_value(key->row).deadline_ms : 0;
    if (old_ms >= keyspace->now_ms && (!deadline_ms || deadline_ms > old_ms)) hk_draft_reprieve(&keyspace->draft, key);
}

void hk_keyspace_erase(hk_keyspace *keyspace, const hk_peek *key) {
    before_write(keyspace, key);
    hk_draft_erase(&keyspace->draft, key);
}

void hk_keyspace_flush(hk_keyspace *keyspace) {
    if (!hk_keyspace_count(keyspace, true)) return;
    hk_watch_fire_all(&keyspace->watches);
    hk_draft_flush(&keyspace->draft);
    keyspace->draft_keys = -(int64_t)hk_keyspace_count(keyspace, false);
    keyspace->draft_expiring = -(int64_t)keyspace->expiring;
}

size_t hk_keyspace_count(const hk_keyspace *keyspace, bool sees_draft) {
    return keyspace->table->hash.state->counts.keys + (size_t)(sees_draft ? keyspace->draft_keys : 0);
}

typedef struct {
    const hk_keyspace *keyspace;
    bool sees_draft;
    hk_entry_visitor *visit;
    void *context;
} sieve;

static hk_status visit_if_it_exists(void *context, const hk_peek *entry) {
    const sieve *walk = context;
    hk_value value = hk_keyspace_get(walk->keyspace, entry, walk->sees_draft);
    bool is_this_row = value.exists && value.bytes.data == entry->row.data; /* Else the draft's walk meets the key. */
    return is_this_row ? walk->visit(walk->context, entry) : HK_OK;
}

hk_status hk_keyspace_walk(const hk_keyspace *keyspace, bool sees_draft, uint64_t first, uint64_t last,
                           hk_entry_visitor *visit, void *context) {
    sieve walk = {keyspace, sees_draft, visit, context};
    HK_TRY(hk_hash_walk(&keyspace->table->hash, first, last, visit_if_it_exists, &walk));
    return sees_draft ? hk_draft_walk(&keyspace->draft, first, last, visit_if_it_exists, &walk) : HK_OK;
}

static hk_status count_deadline(void *context, const hk_peek *entry) {
    hk_keyspace *keyspace = context;
    int64_t deadline_ms = hk_row_value(entry->row).deadline_ms;
    keyspace->expiring += deadline_ms != 0;
    note_deadline(keyspace, entry->hash, deadline_ms);
    return HK_OK;
}

void hk_keyspace_recount(hk_keyspace *keyspace) {
    keyspace->expiring = 0;
    for (size_t zone = 0; zone < HK_ZONES; zone++) keyspace->earliest_ms[zone] = INT64_MAX;
    (void)hk_hash_walk(&keyspace->table->hash, 0, UINT64_MAX, count_deadline, keyspace);
}

typedef struct {
    hk_keyspace *keyspace;
    hk_strings expired;
    size_t seen, removed;
} sweep;

static hk_status list_if_expired(void *context, const hk_peek *entry) {
    sweep *work = context;
    work->seen++;
    int64_t deadline_ms = hk_row_value(entry->row).deadline_ms;
    if (hk_keyspace_is_past(work->keyspace, deadline_ms))
        return hk_strings_add(&work->expired, entry->key.data, entry->key.length);
    note_deadline(work->keyspace, entry->hash, deadline_ms);
    return HK_OK;
}

static hk_status sweep_zones(sweep *work, size_t zone, size_t count) {
    hk_keyspace *keyspace = work->keyspace;
    uint64_t width = 1ull << (64 - HK_ZONE_BITS), first = zone * width;
    hk_strings_clear(&work->expired);
    for (size_t i = 0; i < count; i++) keyspace->earliest_ms[zone + i] = INT64_MAX;
    hk_status status = hk_hash_walk(&keyspace->table->hash, first, first + count * width - 1, list_if_expired, work);
    if (status == HK_OK && work->expired.count) {
        hk_bytes keys = hk_strings_view(&work->expired);
        pthread_mutex_lock(&keyspace->lock);
        hk_hash_upkeep_delete(&keyspace->upkeep, &keyspace->table->hash, keyspace->table->queue, &keys,
                              work->expired.count);
        pthread_mutex_unlock(&keyspace->lock);
    }
    for (size_t i = 0; status != HK_OK && i < count; i++) keyspace->earliest_ms[zone + i] = 1;
    HK_TRY(status);
    keyspace->expiring -= work->expired.count;
    keyspace->expired += work->expired.count;
    work->removed += work->expired.count;
    return HK_OK;
}

static bool expire(hk_keyspace *keyspace) {
    enum { SLICE_NS = 1000000, WORTHWHILE = 10 };
    if (!keyspace->expiring) return false;
    hk_keyspace_tick(keyspace);
    /* A walk costs its reach however narrow it is, so zones are swept in runs at least that wide. */
    size_t run = 1, buckets = keyspace->table->hash.table.layout.buckets;
    while (run < HK_ZONES && run * buckets < (size_t)HK_PROBE_REACH * HK_ZONES) run *= 2;
    sweep work = {.keyspace = keyspace};
    bool more = false;
    uint64_t stop_ns = hk_now_ns() + SLICE_NS;
    for (size_t step = 0; step < HK_ZONES && !more; step++) {
        size_t zone = keyspace->next_zone++ % HK_ZONES;
        if (keyspace->earliest_ms[zone] >= keyspace->now_ms) continue;
        if (sweep_zones(&work, zone / run * run, run) != HK_OK) break;
        more = hk_now_ns() > stop_ns;
    }
    hk_strings_free(&work.expired);
    /* Where keys expire all the time, every zone is always due: so go on only while one in ten is found expired. */
    return more && work.removed * WORTHWHILE >= work.seen;
}

bool hk_keyspace_tidy(hk_keyspace *keyspace) {
    if (expire(keyspace)) return true;
    pthread_mutex_lock(&keyspace->lock);
    bool has_more = hk_hash_upkeep_in_idle_time(&keyspace->upkeep, &keyspace->table->hash);
    pthread_mutex_unlock(&keyspace->lock);
    return has_more;
}
