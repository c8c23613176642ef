/* The transport over OpenSHMEM. */
#include "coll/network.h"

#include <link.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { OWN_BYTES = 2 << 20 }; /* What OpenSHMEM needs of the heap for itself. */

static MPI_Comm progressed;

typedef struct {
    uintptr_t program_end; /* The first object is the program. */
    bool found;
} end_search;

static int search_object(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    end_search *search = context;
    bool is_program = !search->program_end;
    if (!is_program && !strstr(object->dlpi_name, "/liboshmem")) return 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (is_program) {
            search->program_end = hk_round_up(start + segment->p_memsz, sizeof start);
            continue;
        }
        for (size_t at = hk_round_up(start, sizeof start); at + sizeof start <= start + segment->p_filesz;
             at += sizeof start)
            search->found |= *(const uintptr_t *)at == search->program_end;
    }
    return !is_program;
}

/* Open MPI takes every anonymous mapping below `_end` for static data, and crashes if the PEs count differently. That
 * is safe if its `_end` is the program's; if it is the library's own, thread stacks and arenas are counted. So we look
 * for the program's end among the addresses that the loader gave the library. */
static bool knows_programs_end(void) {
    end_search search = {0};
    dl_iterate_phdr(search_object, &search);
    return search.found;
}

/* Open MPI maps its heap at a fixed address, over whatever is there: a large brk heap, or a sanitizer's shadow. */
static bool has_room_for_heap(size_t bytes) {
    const char *setting = getenv("OMPI_MCA_sshmem_base_start_address");
    uintptr_t start = setting ? strtoull(setting, NULL, 0) : 0xff000000;
    bytes += OWN_BYTES + (8 << 20); /* It rounds up. */
    void *trial = mmap((void *)start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (trial != MAP_FAILED) munmap(trial, bytes);
    return trial == (void *)start;
}

bool hk_shmem_is_dependable(size_t heap_bytes) { return knows_programs_end() && has_room_for_heap(heap_bytes); }

/* Gives the level of thread support, or -1. */
static int start_library(void) {
    /* It reads the heap's size from here. The second name must not contradict. */
    static const char *const names[] = {"SHMEM_SYMMETRIC_HEAP_SIZE", "SMA_SYMMETRIC_SIZE"};
    /* It would make the PE ignore the first of these, and exit with success on the second. */
    static const int signals[] = {SIGTERM, SIGUSR1};
    char *settings[2], size[32];
    struct sigaction actions[2];
    (void)snprintf(size, sizeof size, "%zu", hk_world.heap_bytes + OWN_BYTES);
    for (size_t i = 0; i < 2; i++) {
        const char *setting = getenv(names[i]);
        settings[i] = setting ? strdup(setting) : NULL;
        setenv(names[i], size, true);
        sigaction(signals[i], NULL, &actions[i]);
    }
    int level;
    if (shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) != 0) level = -1;
    for (size_t i = 0; i < 2; i++) {
        (void)(settings[i] ? setenv(names[i], settings[i], true) : unsetenv(names[i]));
        free(settings[i]);
        sigaction(signals[i], &actions[i], NULL);
    }
    return level;
}

static hk_status open_heap(MPI_Comm world, MPI_Comm neighbours) {
    progressed = world;
    int level = start_library(), near;
    if (level < 0) return hk_fail(HK_EIO, "OpenSHMEM did not start; HOTKEEL_TRANSPORT=mpi does without it");
    MPI_Comm_size(neighbours, &near);
    if (level != SHMEM_THREAD_MULTIPLE && near < hk_world.size)
        return hk_fail(
            HK_EINVAL,
            "this OpenSHMEM lacks SHMEM_THREAD_MULTIPLE, which several hosts need; set HOTKEEL_TRANSPORT=mpi");
    hk_world.heap = shmem_align(HK_PAGE, hk_world.heap_bytes);
    if (!hk_world.heap) return hk_fail(HK_ENOMEM, "OpenSHMEM has no heap of %zu bytes", hk_world.heap_bytes);
    for (int pe = 0; pe < hk_world.size; pe++) hk_world.heaps[pe] = shmem_ptr(hk_world.heap, pe);
    return HK_OK;
}

/* The specification wants an atomic for a signal, but Open MPI's waits for a round trip, and its put stores an aligned
 * word whole. */
static void put(int pe, void *to, const void *from, size_t bytes, uint64_t *word, uint64_t value) {
    if (bytes) shmem_putmem(to, from, bytes, pe);
    if (!word) return;
    shmem_fence();
    shmem_uint64_p(word, value, pe);
}

/* No OpenSHMEM 1.4 call makes progress without waiting, but the two libraries share one engine. */
static void progress(void) { MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, progressed, &(int){0}, MPI_STATUS_IGNORE); }

static void close_heap(void) { shmem_barrier_all(); }

void hk_shmem_finalize(void) { shmem_finalize(); }

const hk_network hk_network_shmem = {"openshmem", open_heap, put, progress, close_heap};
