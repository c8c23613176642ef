/* What transport.c needs of OpenSHMEM or of MPI. */
#ifndef HK_COLL_NETWORK_H
#define HK_COLL_NETWORK_H

#include "coll/transport.h"
#include <mpi.h>

typedef struct {
    const char *name;
    /* Sets hk_world.heap, and hk_world.heaps for those PEs of `neighbours` that it can map. Collective. */
    hk_status (*open)(MPI_Comm world, MPI_Comm neighbours);
    /* To a PE that is not mapped. `word` may be NULL. */
    void (*put)(int pe, void *to, const void *from, size_t bytes, uint64_t *word, uint64_t value);
    void (*progress)(void);
    void (*close)(void);
} hk_network;

HK_EXTERN const hk_network hk_network_shmem, hk_network_mpi;

/* Whether shmem_init is safe in this process. */
HK_EXTERN bool hk_shmem_is_dependable(size_t heap_bytes);
/* Ends OpenSHMEM, and MPI with it. */
HK_EXTERN void hk_shmem_finalize(void);

enum { HK_PAGE = 4096 };

#endif
