/* How large a hash index is, and when it grows. */
#include "hash/hash.h"
#include "hash/admission.h"
#include "hash/growth.h"
#include "rows/heap.h"

#include <sys/random.h>

enum {
    INDEX_BYTES_A_KEY = 32,
    DENSE_BYTES_A_KEY = 21,
    FULL_PERCENT = 80,
    SLOTS_A_STALE_MARK = 16,
    RECORD_BYTES_A_BUCKET = 1024,
    /* Records beyond those reserved, so that a small write to a table at its reserved size need not ask the device. */
    EXTRA_RECORDS = 4096,
    EXTRA_RECORD_BYTES = 1 << 20,
    /* Growth needs the old memory beside the new. So past this share of a bound that it is meant to reach, a table goes
     * the whole way at once. */
    LAST_STEP = 8,
    /* Up to this, a first batch gets room for all its items: counting the distinct ones costs more than it saves. */
    UNCOUNTED_BYTES = 256 << 10,
    SAME_HEAP = 1, /* In place of a heap's size, on the CPU: the heap stays as it is. */
};

static size_t entry_bytes(const hk_hash_index *index) {
    return index->heap_bytes + index->capacity * index->table.shape.record_bytes;
}

static size_t spare_bytes(const hk_hash_index *index) {
    return index->table.shape.storage == HK_RECORDS ? index->capacity * sizeof(uint64_t) : 0;
}

static size_t slot_bytes(const hk_hash_index *index) { return hk_slot_count(&index->table.layout) * sizeof(hk_slot); }

/* Of the entries, those on the table's device. */
static size_t near_bytes(const hk_hash_index *index) {
    size_t each = index->table.shape.record_bytes;
    if (entry_bytes(index) <= index->gpu_bytes) return entry_bytes(index);
    return each ? index->gpu_bytes / each * each : 0;
}

size_t hk_hash_memory_bytes(const hk_hash_index *index) {
    return slot_bytes(index) + near_bytes(index) + spare_bytes(index);
}

size_t hk_hash_host_bytes(const hk_hash_index *index) { return entry_bytes(index) - near_bytes(index); }

/* `shared` are entries that another layout goes on using. */
static void free_layout(const hk_hash_index *index, const uint8_t *shared) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    const hk_store *store = &index->table.layout.store;
    runtime->free(index->table.layout.slots, slot_bytes(index));
    if (store->entries != shared) runtime->free(store->entries, near_bytes(index));
    runtime->free(store->spare, spare_bytes(index));
    runtime->free_spill(store->spilled, hk_hash_host_bytes(index));
}

static hk_status alloc_store(hk_hash_index *index) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    hk_store *store = &index->table.layout.store;
    if (index->table.shape.evict && entry_bytes(index) > HK_MAX_CACHE_BYTES)
        return hk_fail(HK_ELIMIT, "a table that evicts has at most %zu bytes of rows and strings", HK_MAX_CACHE_BYTES);
    store->split = near_bytes(index);
    if (store->split && !store->entries) HK_TRY(runtime->alloc(store->split, &store->entries));
    if (spare_bytes(index)) HK_TRY(runtime->alloc(spare_bytes(index), &store->spare));
    return hk_hash_host_bytes(index) ? runtime->alloc_spill(hk_hash_host_bytes(index), &store->spilled) : HK_OK;
}

/* Gives `index` a new, empty layout, and forgets its old one; but records that fill gpu_bytes stay where they are. */
static hk_status alloc_layout(hk_hash_index *index, size_t keys, size_t heap_bytes) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    const hk_shape *shape = &index->table.shape;
    hk_hash_layout *layout = &index->table.layout;
    hk_store old = layout->store;
    size_t buckets =
        keys * (index->dense ? DENSE_BYTES_A_KEY : INDEX_BYTES_A_KEY) / (HK_BUCKET_SLOTS * sizeof(hk_slot));
    buckets =
        hk_max(buckets, hk_min(keys * shape->record_bytes / RECORD_BYTES_A_BUCKET, index->backend->buckets_for_stamps));
    buckets = hk_min(hk_max(buckets, index->backend->fewest_buckets), UINT32_MAX) / 2 * 2;
    *layout = (hk_hash_layout){.buckets = (uint32_t)buckets,
                               .bucket_width = (uint64_t)(((unsigned __int128)1 << 64) / buckets),
                               .implied_bits = 63 - __builtin_clzll(buckets)};
    index->sized_for = keys;
    if (heap_bytes == SAME_HEAP)
        layout->store.entries = old.entries;
    else
        index->heap_bytes = heap_bytes;
    index->capacity = hk_min(hk_slot_count(layout) * FULL_PERCENT / 100, index->limit);
    if (shape->storage == HK_RECORDS) {
        size_t extra = keys / 32 + hk_min(EXTRA_RECORDS, EXTRA_RECORD_BYTES / shape->record_bytes);
        index->capacity = hk_min(index->capacity, keys + extra);
    }
    if (shape->storage == HK_RECORDS && old.split == near_bytes(index)) layout->store.entries = old.entries;
    hk_status status = alloc_store(index);
    if (status == HK_OK) status = runtime->alloc(slot_bytes(index), &layout->slots);
    if (status == HK_OK) return HK_OK;
    free_layout(index, old.entries);
    *layout = (hk_hash_layout){0};
    return status;
}

hk_status hk_hash_create(hk_hash_index *index, hk_queue queue, const hk_table_options *options) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_shape shape = hk_shape_of(options);
    *index = (hk_hash_index){.device = queue.device,
                             .backend = HK_BACKEND(queue.device, hk_hash),
                             .dense = options->dense,
                             .limit = options->capacity ? options->capacity : HK_MAX_KEYS,
                             .gpu_bytes = options->gpu_bytes && queue.device != HK_CPU ? options->gpu_bytes : SIZE_MAX,
                             .table.shape = shape};
    if (getentropy(&index->table.seed, sizeof index->table.seed) != 0)
        return hk_fail(HK_EIO, "the system gave no random bytes to seed the table");
    if (index->backend->load) HK_TRY(index->backend->load());
    HK_TRY(runtime->alloc(sizeof *index->state, &index->state));
    HK_TRY(runtime->alloc_mapped(sizeof *index->report, &index->report));
    HK_TRY(alloc_layout(index, 0, shape.storage == HK_HEAP ? HK_SMALLEST_HEAP : 0));
    HK_TRY(runtime->copy(queue, &index->state->table, &index->table, sizeof index->table));
    return runtime->stream_wait(queue.stream);
}

void hk_hash_destroy(hk_hash_index *index) {
    if (!index->backend) return;
    free_layout(index, NULL);
    hk_runtime_of(index->device)->free(index->state, sizeof *index->state);
    hk_runtime_of(index->device)->free_mapped(index->report, sizeof *index->report);
}

static size_t heap_demand(const hk_hash_index *index, const hk_batch *batch) {
    return hk_heap_bound(&index->table.shape, batch->n, hk_size_add(batch->keys.size, batch->rows.size));
}

/* The most keys that there can be after a write of n more, if none left. */
static size_t most_keys(const hk_hash_index *index, size_t n) {
    return index->demand.keys - hk_atomic_load(&index->report->unused.keys) + n;
}

static size_t after_eviction(const hk_hash_index *index, size_t keys) {
    return index->table.shape.evict ? hk_min(keys, index->limit) : keys;
}

static bool adds_keys(hk_write_op op) { return op != HK_DELETE && op != HK_UPDATE; }

static bool surely_fits(const hk_hash_index *index, size_t keys, size_t heap_bytes) {
    size_t heap_used = index->demand.heap_bytes - hk_atomic_load(&index->report->unused.heap_bytes);
    return after_eviction(index, most_keys(index, keys)) <= index->capacity &&
           hk_size_add(heap_used, heap_bytes) <= index->heap_bytes;
}

bool hk_hash_has_room(const hk_hash_index *index, hk_write_op op, const hk_batch *batch) {
    return !adds_keys(op) || surely_fits(index, batch->n, heap_demand(index, batch));
}

bool hk_hash_needs_sweep(const hk_hash_index *index) {
    uint64_t stale = hk_atomic_load(&index->report->stale_marks) - index->swept_marks;
    return stale > hk_slot_count(&index->table.layout) / SLOTS_A_STALE_MARK;
}

static hk_status fetch_counts(hk_hash_index *index, hk_queue queue, hk_hash_counts *counts) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    HK_TRY(runtime->copy(queue, counts, &index->state->counts, sizeof *counts));
    HK_TRY(runtime->stream_wait(queue.stream));
    hk_hash_publish(index->report, index->demand, counts);
    return HK_OK;
}

hk_status hk_hash_count(hk_hash_index *index, hk_queue queue, hk_hash_counts *counts) {
    *counts = index->counted;
    if (index->counted_changes == index->writes + index->rebuilds) return HK_OK;
    HK_TRY(fetch_counts(index, queue, counts));
    index->counted = *counts;
    index->counted_changes = index->writes + index->rebuilds;
    return HK_OK;
}

hk_status hk_hash_usage(const hk_hash_index *index, hk_queue queue, hk_usage *usage) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    HK_TRY(runtime->copy(queue, usage, &index->state->usage, sizeof *usage));
    return runtime->stream_wait(queue.stream);
}

/* Builds beside the old layout, which serves readers until the end and survives any failure. */
static void take_layout(hk_hash_index *index, const hk_hash_index *next, uint64_t stale_marks) {
    index->table.layout = next->table.layout;
    index->sized_for = next->sized_for;
    index->capacity = next->capacity;
    index->last_stamp = 0;
    index->swept_marks = stale_marks;
    index->rebuilds++;
}

static hk_status rebuild(hk_hash_index *index, hk_queue queue, size_t keys, size_t heap_bytes) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    hk_hash_index next = *index;
    HK_TRY(alloc_layout(&next, keys, heap_bytes));
    hk_status status = HK_OK;
    if (spare_bytes(index)) {
        const hk_store *from = &index->table.layout.store, *to = &next.table.layout.store;
        if (to->entries != from->entries) status = runtime->copy(queue, to->entries, from->entries, from->split);
        if (from->spilled) hk_parallel_copy(to->spilled, from->spilled, hk_hash_host_bytes(index));
        if (status == HK_OK) status = runtime->copy(queue, to->spare, from->spare, spare_bytes(index));
    }
    hk_hash_counts counts;
    if (status == HK_OK) status = index->backend->rebuild(index, queue, &next.table);
    if (status == HK_OK) status = fetch_counts(index, queue, &counts);
    free_layout(status == HK_OK ? index : &next, (status == HK_OK ? &next : index)->table.layout.store.entries);
    if (status != HK_OK) return status;
    index->heap_bytes = next.heap_bytes;
    take_layout(index, &next, counts.stale_marks);
    return HK_OK;
}

static size_t roomy_heap(const hk_hash_index *index, size_t bytes) {
    return index->table.shape.storage == HK_HEAP ? hk_roomy_heap(bytes, slot_bytes(index) / 8) : 0;
}

static size_t live_heap(const hk_hash_index *index, const hk_hash_counts *counts) {
    return hk_heap_bound(&index->table.shape, counts->keys, counts->key_bytes + counts->row_bytes);
}

static hk_status count_absent(const hk_hash_index *index, hk_queue queue, const hk_batch *batch, hk_election election,
                              size_t *absent) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    size_t bytes = election.cells * sizeof *election.set;
    HK_TRY(runtime->alloc_scratch(queue, bytes, &election.set));
    hk_status status = runtime->fill(queue, election.set, 0, bytes);
    if (status == HK_OK) status = index->backend->count_absent(index, queue, batch, &election, absent);
    runtime->free_scratch(queue, election.set);
    return status;
}

static size_t grown_size(const hk_hash_index *index, size_t keys) {
    const hk_shape *shape = &index->table.shape;
    /* An index alone holds 1.6 times what it is sized for, so this doubles it; wide rows grow by half. */
    size_t grown =
        hk_max(keys, index->capacity + index->capacity / (shape->storage == HK_RECORDS || index->dense ? 2 : 4));
    size_t on_gpu = shape->record_bytes ? index->gpu_bytes / shape->record_bytes : SIZE_MAX;
    if (grown > on_gpu / LAST_STEP) grown = hk_max(grown, on_gpu);
    return shape->evict && grown > index->limit / LAST_STEP ? index->limit : hk_min(grown, index->limit);
}

/* `frugal`: count the new keys exactly, and leave no room for later ones. */
static hk_status fit_batch(hk_hash_index *index, hk_queue queue, const hk_batch *batch, bool frugal) {
    size_t absent = batch->n, incoming = heap_demand(index, batch), most = most_keys(index, batch->n);
    bool exact = frugal || (most > index->limit && !index->table.shape.evict);
    bool small_start =
        most == batch->n && most <= UNCOUNTED_BYTES / (INDEX_BYTES_A_KEY + index->table.shape.record_bytes);
    if (batch->n && after_eviction(index, most) > index->capacity && (exact || !small_start))
        HK_TRY(count_absent(index, queue, batch, exact ? hk_full_election(batch->n) : hk_quick_election(batch->n),
                            &absent));
    if (surely_fits(index, absent, incoming)) return HK_OK;
    hk_hash_counts counts;
    HK_TRY(hk_hash_count(index, queue, &counts));
    size_t keys = after_eviction(index, counts.keys + absent),
           heap_bytes = hk_size_add(live_heap(index, &counts), incoming);
    if (keys <= index->capacity && hk_size_add(counts.heap_used, incoming) <= index->heap_bytes) return HK_OK;
    if (keys > index->limit) return hk_fail_past_capacity(keys, index->limit);
    size_t grown = frugal ? keys : grown_size(index, keys);
    return rebuild(index, queue, keys > index->capacity ? grown : index->sized_for,
                   frugal ? heap_bytes : roomy_heap(index, heap_bytes));
}

hk_status hk_hash_make_room(hk_hash_index *index, hk_queue queue, const hk_batch *batch) {
    hk_status status = fit_batch(index, queue, batch, false);
    return status == HK_ENOMEM ? fit_batch(index, queue, batch, true) : status;
}

/* A dense index holds 5% more than it is sized for, so this adds an eighth. */
static size_t stretched_size(size_t keys) { return keys + keys / 14; }

hk_status hk_hash_alloc_successor(const hk_hash_index *index, hk_hash_index *next) {
    *next = *index;
    return alloc_layout(next, stretched_size(index->capacity), SAME_HEAP);
}

void hk_hash_adopt_successor(hk_hash_index *index, hk_hash_index *next) {
    next->table.layout.store = index->table.layout.store; /* The heap may have been extended since. */
    free_layout(index, index->table.layout.store.entries);
    take_layout(index, next, index->state->counts.stale_marks);
    index->state->table.layout = index->table.layout;
}

void hk_hash_stretch(hk_hash_index *index, hk_queue queue, const hk_batch *batch) {
    enum { SMALL_TABLE = 1 << 16 };
    const hk_hash_counts *counts = &index->state->counts;
    hk_store *store = &index->table.layout.store;
    size_t needed = hk_size_add(counts->heap_used, heap_demand(index, batch)), keys = counts->keys + batch->n;
    if (needed > index->heap_bytes && hk_host_extend(&store->entries, index->heap_bytes, roomy_heap(index, needed))) {
        store->split = index->heap_bytes = roomy_heap(index, needed);
        index->state->table.layout.store = *store;
    }
    if (keys > index->capacity && keys > SMALL_TABLE && keys < index->limit / 2)
        (void)rebuild(index, queue, stretched_size(keys), SAME_HEAP);
}

hk_status hk_hash_trim(hk_hash_index *index, hk_queue queue) {
    if (index->heap_bytes <= HK_HARMLESS_HEAP) return HK_OK;
    hk_hash_counts counts;
    HK_TRY(hk_hash_count(index, queue, &counts));
    size_t enough = roomy_heap(index, live_heap(index, &counts));
    hk_status status =
        hk_heap_is_worth_trimming(index->heap_bytes, enough) ? rebuild(index, queue, index->sized_for, enough) : HK_OK;
    return status == HK_ENOMEM ? HK_OK : status;
}

hk_status hk_hash_reserve(hk_hash_index *index, hk_queue queue, size_t keys) {
    if (keys > HK_MAX_KEYS) return hk_fail_past_capacity(keys, index->limit);
    keys = hk_min(keys, index->limit);
    return keys <= index->capacity ? HK_OK : rebuild(index, queue, keys, index->heap_bytes);
}

void hk_hash_expect(hk_hash_index *index, hk_write_op op, const hk_batch *batch) {
    index->writes++;
    if (!adds_keys(op)) return;
    index->demand.keys += batch->n;
    index->demand.heap_bytes += heap_demand(index, batch);
}

static hk_status note_uses(const hk_hash_index *index, hk_queue queue, const hk_batch *batch, hk_use use) {
    return index->backend->read(index, queue, &(hk_batch){.keys = batch->keys, .n = batch->n, .use = use});
}

hk_status hk_hash_read(const hk_hash_index *index, hk_queue queue, hk_batch *batch) {
    if (!index->table.shape.evict || !batch->rows.offsets) return index->backend->read(index, queue, batch);
    /* A read of strings may be made again with more room, and must count once. */
    batch->use = HK_USE_NONE;
    HK_TRY(index->backend->read(index, queue, batch));
    return batch->n ? note_uses(index, queue, batch, HK_USE_COUNTED) : HK_OK;
}

bool hk_hash_may_evict(const hk_hash_index *index, size_t n) {
    return index->table.shape.evict && most_keys(index, n) > index->limit;
}

static hk_status admit_and_write(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                 bool checked, size_t limit) {
    hk_admission admission;
    hk_status status = hk_admission_begin(&admission, index, queue, op, batch, checked, limit);
    if (status == HK_OK) {
        hk_hash_expect(index, op, batch);
        status = index->backend->write(index, queue, op == HK_UPDATE ? HK_ADD : op, &admission.batch, true, &admission);
    }
    hk_admission_end(&admission, queue);
    return status;
}

hk_status hk_hash_write(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked) {
    if (hk_hash_needs_sweep(index)) {
        index->swept_marks = hk_atomic_load(&index->report->stale_marks);
        HK_TRY(index->backend->sweep(index, queue));
    }
    bool evicts = index->table.shape.evict && op != HK_DELETE;
    size_t limit = adds_keys(op) && hk_hash_may_evict(index, batch->n) ? index->limit : 0;
    if (batch->evicted && !limit) {
        batch->evicted->n = 0;
        HK_TRY(hk_column_empty(queue, &batch->evicted->keys));
        HK_TRY(hk_column_empty(queue, &batch->evicted->rows));
    }
    if (limit || op == HK_INSERT || op == HK_UPDATE || (evicts && batch->mask)) {
        HK_TRY(admit_and_write(index, queue, op, batch, checked, limit));
    } else {
        hk_hash_expect(index, op, batch);
        HK_TRY(index->backend->write(index, queue, op, batch, checked, NULL));
    }
    return evicts ? note_uses(index, queue, batch, HK_USE_UNCOUNTED) : HK_OK;
}
