/* The seam between hotkeel and the network: one symmetric heap on each PE, and four things to do with it.
 * An address in this PE's heap also names the same place in any other's. Any thread may call. */
#ifndef HK_COLL_TRANSPORT_H
#define HK_COLL_TRANSPORT_H

#include "base/base.h"

/* Constant while the job runs. */
typedef struct {
    int rank, size;
    int host_rank, host_size;
    int direct_pes;
    bool crowded;    /* This host has more PEs than cores, so nobody may spin. */
    bool spare_core; /* It has two for each, so that a second thread may. */
    const char *transport;
    char *heap; /* Page-aligned shared memory, which CUDA can register. */
    size_t heap_bytes, user_bytes;
    char **heaps; /* Each PE's heap as this process maps it, or NULL. If A maps B's, B maps A's. */
} hk_world_facts;
HK_EXTERN hk_world_facts hk_world;

static inline bool hk_is_symmetric(const void *memory, size_t bytes) {
    size_t offset = (uintptr_t)memory - (uintptr_t)hk_world.heap;
    return offset <= hk_world.heap_bytes && bytes <= hk_world.heap_bytes - offset;
}

/* Where plain loads, stores and atomics reach that place on `pe`; NULL if only puts do. */
static inline void *hk_peer_pointer(const void *symmetric, int pe) {
    return hk_world.heaps[pe] ? hk_world.heaps[pe] + ((const char *)symmetric - hk_world.heap) : NULL;
}

/* Writes `bytes` (which may be 0) at `to` on `pe`. `from` is any host memory, and is free again on return. The bytes
 * arrive in any order, and surely only with a later signal. */
HK_EXTERN void hk_put(int pe, void *to, const void *from, size_t bytes);

/* The same, and then stores `value` in `word` there: whoever loads that with acquire sees all that this thread has put
 * to that PE. Signals of one thread to one PE arrive in order. Follow it with hk_alarm_ring, if the reader may sleep.
 */
HK_EXTERN void hk_put_signal(int pe, void *to, const void *from, size_t bytes, uint64_t *word, uint64_t value);

/* Lets puts to and from other hosts move, and never waits. hk_idle_step calls it; an idle PE does every millisecond. */
HK_EXTERN void hk_progress(void);

/* For job.c. Collective. `reserve` bytes are added to the heap. `before_finalize` is called if the program ends MPI. */
HK_EXTERN hk_status hk_transport_open(size_t reserve, void (*before_finalize)(void));
HK_EXTERN void hk_transport_meet(void);
HK_EXTERN void hk_transport_close(void);
/* The last thing that an exiting process does here. */
HK_EXTERN void hk_transport_exit(int status);

#endif
