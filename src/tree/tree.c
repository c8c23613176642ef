/* How large a tree is, and when it grows. */
#include "tree/tree.h"

#include "rows/heap.h"

enum {
    /* A node that a put leaves or makes holds HK_SPARSE_KEYS of the weight, even counting those that it frees. The rest
     * is for the inner levels. */
    WEIGHT_A_NODE = HK_SPARSE_KEYS - 2,
    SPARE_NODES = 2 * HK_MAX_HEIGHT,
    DOUBLED_BYTES = 8 << 20,
};

static size_t entry_bytes(const hk_tree_index *index) {
    return index->room.heap_bytes + index->room.records * index->rows.record_bytes;
}
static size_t node_bytes(const hk_tree_index *index) { return hk_node_words(&index->arrays) * sizeof(uint64_t); }
static size_t guide_bytes(const hk_tree_index *index) { return hk_guide_words(&index->arrays) * sizeof(uint64_t); }

/* Nodes, guides and ring are one allocation. */
static size_t pool_bytes(const hk_tree_index *index) {
    return index->room.nodes * (node_bytes(index) + guide_bytes(index) + sizeof *index->ring);
}

size_t hk_tree_memory_bytes(const hk_tree_index *index) {
    return pool_bytes(index) + entry_bytes(index) + index->room.records * sizeof(uint64_t);
}

/* Frees the arrays of `index` that `other` does not share. */
static void free_arrays(const hk_tree_index *index, const hk_tree_index *other) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    const hk_store *store = &index->arrays.store;
    if (index->arrays.nodes != other->arrays.nodes) runtime->free(index->arrays.nodes, pool_bytes(index));
    if (store->entries != other->arrays.store.entries) runtime->free(store->entries, entry_bytes(index));
    if (store->spare != other->arrays.store.spare) runtime->free(store->spare, index->room.records * sizeof(uint64_t));
}

static hk_status alloc_pool(hk_tree_index *index) {
    HK_TRY(hk_runtime_of(index->device)->alloc(pool_bytes(index), &index->arrays.nodes));
    index->arrays.guides = index->arrays.nodes + index->room.nodes * hk_node_words(&index->arrays);
    index->ring = (uint32_t *)(index->arrays.guides + index->room.nodes * hk_guide_words(&index->arrays));
    return HK_OK;
}

hk_status hk_tree_create(hk_tree_index *index, hk_queue queue, const hk_table_options *options) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_table_options keyless = {.dtype = options->dtype, .dim = options->dim};
    unsigned words = options->key == HK_KEY_PAIR ? 2 : 1;
    *index = (hk_tree_index){.device = queue.device,
                             .backend = HK_BACKEND(queue.device, hk_tree),
                             .key = options->key,
                             .words = words,
                             .limit = options->capacity ? options->capacity : HK_MAX_KEYS,
                             .rows = hk_shape_of(&keyless),
                             .arrays = {.root = HK_EMPTY_NODE, .height = 1, .words = words},
                             .demand.nodes = 1};
    index->room.nodes = index->backend->fewest_nodes;
    if (index->backend->load) HK_TRY(index->backend->load(queue));
    HK_TRY(runtime->alloc(sizeof *index->state, &index->state));
    HK_TRY(runtime->alloc_mapped(sizeof *index->report, &index->report));
    HK_TRY(alloc_pool(index));
    hk_tree_state state = {.tree = index->arrays, .pool = {index->ring, (uint32_t)index->room.nodes, 1, 0, 0}};
    state.shapes = (hk_tree_shapes){hk_shape_of(options), index->rows};
    HK_TRY(runtime->fill(queue, index->arrays.nodes, 0xff, guide_bytes(index)));
    HK_TRY(runtime->fill(queue, index->arrays.guides, 0xff, guide_bytes(index)));
    HK_TRY(runtime->fill(queue, index->arrays.guides + HK_GUIDE_HEADER, 0, sizeof(uint64_t)));
    HK_TRY(runtime->copy(queue, index->state, &state, sizeof state));
    return runtime->stream_wait(queue.stream);
}

void hk_tree_destroy(hk_tree_index *index) {
    if (!index->backend) return;
    free_arrays(index, &(hk_tree_index){0});
    hk_runtime_of(index->device)->free(index->state, sizeof *index->state);
    hk_runtime_of(index->device)->free_mapped(index->report, sizeof *index->report);
}

hk_tree_usage hk_tree_usage_bound(const hk_tree_index *index) {
    const hk_tree_usage *demand = &index->demand, *unused = &index->report->unused;
    return (hk_tree_usage){
        demand->keys - hk_atomic_load(&unused->keys), demand->weight - hk_atomic_load(&unused->weight),
        demand->nodes - hk_atomic_load(&unused->nodes), demand->heap_bytes - hk_atomic_load(&unused->heap_bytes)};
}

/* Each piece of a split has at least half a node's entries, and all inner entries together are the nodes. */
size_t hk_tree_inner_need(size_t nodes, size_t leaves) {
    return hk_min(leaves * HK_MAX_HEIGHT, (nodes + leaves) / (HK_NODE_KEYS / 2 - 1) + HK_MAX_HEIGHT);
}

bool hk_tree_surely_fits(const hk_tree_index *index, size_t n, size_t heap_bytes) {
    hk_tree_usage used = hk_tree_usage_bound(index);
    size_t nodes = hk_min(used.nodes + 2 * n + hk_tree_inner_need(used.nodes, 2 * n),
                          (used.weight + n) / WEIGHT_A_NODE + SPARE_NODES);
    return nodes <= index->room.nodes && used.keys + n <= index->limit &&
           (index->rows.storage != HK_RECORDS || used.keys + n <= index->room.records) &&
           hk_size_add(used.heap_bytes, heap_bytes) <= index->room.heap_bytes;
}

bool hk_tree_has_room(const hk_tree_index *index, hk_write_op op, const hk_batch *batch) {
    return op == HK_DELETE ||
           hk_tree_surely_fits(index, batch->n, hk_heap_bound(&index->rows, batch->n, batch->rows.size));
}

size_t hk_tree_capacity(const hk_tree_index *index, const hk_tree_state *state, size_t keys) {
    size_t weight = (index->room.nodes - SPARE_NODES) * WEIGHT_A_NODE;
    size_t capacity = hk_min(hk_max(weight - hk_min(weight, state->shortfall), keys), index->limit);
    return index->rows.storage == HK_RECORDS ? hk_min(capacity, index->room.records) : capacity;
}

hk_status hk_tree_fetch_state(const hk_tree_index *index, hk_queue queue, hk_tree_state *state, size_t *keys) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    /* Not the gate or the splitters, which readers are changing. */
    size_t from = offsetof(hk_tree_state, tree);
    HK_TRY(runtime->copy(queue, (char *)state + from, (char *)index->state + from,
                         offsetof(hk_tree_state, shapes) - from));
    HK_TRY(runtime->stream_wait(queue.stream));
    *keys = hk_tree_usage_bound(index).keys;
    return HK_OK;
}

static hk_status copy_pool(const hk_tree_index *index, hk_queue queue, hk_tree_index *next, hk_node_pool *pool) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    HK_TRY(alloc_pool(next));
    HK_TRY(runtime->copy(queue, next->arrays.nodes, index->arrays.nodes, pool->fresh * node_bytes(index)));
    HK_TRY(runtime->copy(queue, next->arrays.guides, index->arrays.guides, pool->fresh * guide_bytes(index)));
    size_t unwrapped = hk_min(pool->free, pool->capacity - pool->first_free);
    HK_TRY(runtime->copy(queue, next->ring, pool->ring + pool->first_free, unwrapped * sizeof *pool->ring));
    HK_TRY(runtime->copy(queue, next->ring + unwrapped, pool->ring, (pool->free - unwrapped) * sizeof *pool->ring));
    *pool = (hk_node_pool){next->ring, (uint32_t)next->room.nodes, pool->fresh, 0, pool->free};
    return HK_OK;
}

static hk_status copy_records(const hk_tree_index *index, hk_queue queue, hk_tree_index *next) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    hk_store *store = &next->arrays.store;
    HK_TRY(runtime->alloc(entry_bytes(next), &store->entries));
    HK_TRY(runtime->alloc(next->room.records * sizeof(uint64_t), &store->spare));
    if (!index->room.records) return HK_OK;
    HK_TRY(runtime->copy(queue, store->entries, index->arrays.store.entries, entry_bytes(index)));
    return runtime->copy(queue, store->spare, index->arrays.store.spare, index->room.records * sizeof(uint64_t));
}

static hk_status pack_heap(const hk_tree_index *index, hk_queue queue, hk_tree_index *next, size_t keys) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    HK_TRY(runtime->alloc(entry_bytes(next), &next->arrays.store.entries));
    HK_TRY(runtime->fill(queue, &index->state->heap_used, 0, sizeof index->state->heap_used));
    return keys ? index->backend->pack_heap(index, queue, &next->arrays, keys) : HK_OK;
}

static hk_status build_beside(const hk_tree_index *index, hk_queue queue, hk_tree_index *next, bool packs) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    hk_tree_state state;
    size_t keys;
    HK_TRY(hk_tree_fetch_state(index, queue, &state, &keys));
    next->arrays = state.tree;
    if (packs || next->room.nodes != index->room.nodes) HK_TRY(copy_pool(index, queue, next, &state.pool));
    if (next->room.records != index->room.records) HK_TRY(copy_records(index, queue, next));
    hk_status status = packs ? pack_heap(index, queue, next, keys) : HK_OK;
    if (status == HK_OK)
        status = index->backend->steps->move_readers(queue, &(hk_move_job){index->state, next->arrays, state.pool}, 1);
    if (status != HK_OK) {
        /* A kernel's first launch can run out of memory. The old heap then stays, and needs its own count back. */
        HK_TRY(runtime->copy(queue, &index->state->heap_used, &state.heap_used, sizeof state.heap_used));
        HK_TRY(runtime->stream_wait(queue.stream));
        return status;
    }
    HK_TRY(hk_tree_fetch_state(index, queue, &state, &keys));
    hk_tree_publish(index->report, index->demand, &state);
    return HK_OK;
}

/* Builds beside the old arrays, which serve readers until the end and survive any failure. */
static hk_status rebuild(hk_tree_index *index, hk_queue queue, hk_tree_room room, bool packs) {
    if (room.nodes > HK_MAX_NODES) return hk_fail(HK_ELIMIT, "an ordered table has at most %zu nodes", HK_MAX_NODES);
    hk_tree_index next = {.device = index->device, .rows = index->rows, .arrays = index->arrays, .ring = index->ring};
    next.room = room;
    hk_status status = build_beside(index, queue, &next, packs);
    if (status != HK_OK) {
        free_arrays(&next, index);
        return status;
    }
    free_arrays(index, &next);
    index->arrays = next.arrays;
    index->ring = next.ring;
    index->room = room;
    index->rebuilds++;
    return HK_OK;
}

static size_t live_heap(const hk_tree_index *index, const hk_tree_state *state, size_t keys) {
    return hk_heap_bound(&index->rows, keys, state->row_bytes);
}

static size_t roomy_heap(const hk_tree_index *index, size_t bytes) {
    return hk_roomy_heap(bytes, pool_bytes(index) / 4);
}

hk_status hk_tree_make_room(hk_tree_index *index, hk_queue queue, hk_tree_room more) {
    hk_tree_state state;
    size_t keys;
    HK_TRY(hk_tree_fetch_state(index, queue, &state, &keys));
    if (keys + more.records > index->limit) return hk_fail_past_capacity(keys + more.records, index->limit);
    hk_tree_room tight = index->room, roomy = index->room;
    size_t nodes = state.pool.fresh - state.pool.free + more.nodes;
    if (nodes > tight.nodes) {
        size_t step = pool_bytes(index) < DOUBLED_BYTES ? tight.nodes : tight.nodes / 6;
        roomy.nodes = hk_min(hk_max(nodes + nodes / 16, tight.nodes + step), hk_max(nodes, HK_MAX_NODES));
        tight.nodes = nodes;
    }
    if (index->rows.storage == HK_RECORDS && keys + more.records > tight.records) {
        roomy.records = hk_min(hk_max(keys + more.records, tight.records + tight.records / 2), index->limit);
        tight.records = keys + more.records;
    }
    bool packs = hk_size_add(state.heap_used, more.heap_bytes) > tight.heap_bytes;
    if (packs) {
        tight.heap_bytes = hk_size_add(live_heap(index, &state, keys), more.heap_bytes);
        roomy.heap_bytes = roomy_heap(index, tight.heap_bytes);
    }
    if (!packs && tight.nodes == index->room.nodes && tight.records == index->room.records) return HK_OK;
    hk_status status = rebuild(index, queue, roomy, packs);
    return status == HK_ENOMEM ? rebuild(index, queue, tight, packs) : status;
}

hk_status hk_tree_reserve(hk_tree_index *index, hk_queue queue, size_t keys, bool in_order) {
    if (keys > HK_MAX_KEYS) return hk_fail_past_capacity(keys, index->limit);
    keys = hk_min(keys, index->limit);
    hk_tree_usage used = hk_tree_usage_bound(index);
    if (keys <= used.keys) return HK_OK;
    /* The margin is for the shortfall that later deletes leave. */
    size_t weight = used.weight - used.keys + keys + keys / 16 + (size_t)HK_MAX_HEIGHT * HK_SPARSE_KEYS;
    size_t nodes = (in_order ? weight / (HK_SPLIT_KEYS - 1) : weight / WEIGHT_A_NODE) + SPARE_NODES;
    hk_tree_room room = index->room;
    room.nodes = hk_max(room.nodes, nodes);
    if (index->rows.storage == HK_RECORDS) room.records = hk_max(room.records, keys);
    bool grows = room.nodes != index->room.nodes || room.records != index->room.records;
    return grows ? rebuild(index, queue, room, false) : HK_OK;
}

hk_status hk_tree_trim(hk_tree_index *index, hk_queue queue) {
    if (index->room.heap_bytes <= HK_HARMLESS_HEAP) return HK_OK;
    hk_tree_state state;
    size_t keys;
    HK_TRY(hk_tree_fetch_state(index, queue, &state, &keys));
    hk_tree_room room = index->room;
    room.heap_bytes = roomy_heap(index, live_heap(index, &state, keys));
    hk_status status =
        hk_heap_is_worth_trimming(index->room.heap_bytes, room.heap_bytes) ? rebuild(index, queue, room, true) : HK_OK;
    return status == HK_ENOMEM ? HK_OK : status;
}
