/* Each PE frees by itself, as a garbage collector does, so an allocation looks for a gap that all of them have. */
#include "coll/heap.h"
#include "base/buffer.h"
#include "coll/engine.h"
#include "coll/transport.h"

#include <pthread.h>

enum { LINE_PAIR = 128, PAGE = 4096 };
static const uint64_t NO_GAP = UINT64_MAX;

typedef struct {
    size_t start, end;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static hk_buffer blocks; /* In order of address. */
static size_t reserved;

void *hk_symmetric_reserve(size_t bytes) {
    size_t start = reserved;
    reserved += hk_round_up(bytes, PAGE);
    return hk_world.heap + start;
}

void hk_symmetric_close(void) {
    pthread_mutex_lock(&lock);
    hk_buffer_free(&blocks);
    pthread_mutex_unlock(&lock);
}

static size_t block_count(void) { return blocks.size / sizeof(block); }

/* The first block that ends after `offset`. */
static size_t block_after(size_t offset) {
    size_t low = 0;
    for (size_t high = block_count(); low < high;) {
        size_t middle = (low + high) / 2;
        if (((block *)blocks.data)[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static uint64_t first_gap(size_t from, size_t bytes, size_t unit) {
    pthread_mutex_lock(&lock);
    const block *used = (block *)blocks.data;
    for (size_t i = block_after(from); i < block_count() && used[i].start < from + bytes; i++)
        from = hk_round_up(used[i].end, unit);
    bool fits = from + bytes <= reserved + hk_world.user_bytes && hk_buffer_room(&blocks, sizeof(block)) == HK_OK;
    pthread_mutex_unlock(&lock);
    return fits ? from : NO_GAP;
}

static void claim(block claimed) {
    pthread_mutex_lock(&lock);
    size_t place = block_after(claimed.start);
    block *at = (block *)blocks.data + place;
    memmove(at + 1, at, (block_count() - place) * sizeof *at);
    *at = claimed;
    blocks.size += sizeof *at;
    pthread_mutex_unlock(&lock);
}

static hk_status largest(uint64_t *number) {
    return hk_cluster_allreduce(number, number, 1, HK_UINT64, HK_OP_MAX, HK_HOST, NULL);
}

hk_status hk_cluster_alloc(size_t bytes, void **memory) {
    if (!memory) return hk_fail(HK_EINVAL, "memory is NULL");
    *memory = NULL;
    uint64_t wanted = hk_max(bytes, 1), start = reserved;
    HK_TRY(largest(&wanted));
    size_t unit = wanted < PAGE ? LINE_PAIR : PAGE, taken = hk_round_up(hk_min(wanted, hk_world.heap_bytes), unit);
    for (uint64_t tried = 0; start != tried && start != NO_GAP;) {
        tried = start;
        start = first_gap(tried, taken, unit);
        HK_TRY(largest(&start));
    }
    if (start == NO_GAP)
        return hk_fail(HK_ENOMEM,
                       "the symmetric heap of %zu bytes has no room for %zu; raise SHMEM_SYMMETRIC_HEAP_SIZE",
                       hk_world.user_bytes, (size_t)wanted);
    memset(hk_world.heap + start, 0, taken);
    HK_TRY(hk_cluster_barrier(NULL));
    claim((block){start, start + taken});
    *memory = hk_world.heap + start;
    return HK_OK;
}

void hk_cluster_free(void *memory) {
    pthread_mutex_lock(&lock);
    size_t start = (uintptr_t)memory - (uintptr_t)hk_world.heap, place = block_after(start);
    if (place < block_count() && ((block *)blocks.data)[place].start == start) {
        block *at = (block *)blocks.data + place;
        blocks.size -= sizeof *at;
        memmove(at, at + 1, (block_count() - place) * sizeof *at);
    }
    pthread_mutex_unlock(&lock);
}
