/* Starting and ending Open MPI, choosing a network, and finding out who is near. */
#include "coll/network.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_HEAP_BYTES = 256 << 20 };

hk_world_facts hk_world = {.rank = -1};

static const hk_network *network;
static MPI_Comm world, neighbours;
static bool started_mpi, shmem_running, finalizing;
static void (*finalize_hook)(void);

typedef struct {
    size_t heap_bytes;
    int host_pes; /* The most that share memory, or 0. */
    bool shmem_wanted, shmem_required;
} settings;

static long number_in(const char *name) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static hk_status read_heap_size(size_t *bytes) {
    static const char units[] = "kmgt";
    static const char *const names[] = {"SHMEM_SYMMETRIC_SIZE", "SHMEM_SYMMETRIC_HEAP_SIZE", "SMA_SYMMETRIC_SIZE"};
    const char *name = NULL, *text = NULL;
    for (size_t i = 0; i < HK_COUNT(names) && !(text && *text); i++) text = getenv(name = names[i]);
    *bytes = DEFAULT_HEAP_BYTES;
    if (!text || !*text) return HK_OK;
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, *end | 0x20) : NULL;
    if (unit) size *= (double)((uint64_t)1 << 10 * (unit - units + 1));
    /* OpenSHMEM ignores what follows a unit, as in 512MB. */
    if (end == text || (*end && !unit) || !(size >= 0 && size <= 0x1p42))
        return hk_fail(HK_EINVAL, "%s is \"%.64s\"; expected a size up to 4T, such as 512M", name, text);
    *bytes = hk_round_up((size_t)size, HK_PAGE);
    return HK_OK;
}

static hk_status read_settings(settings *wanted) {
    const char *name = getenv("HOTKEEL_TRANSPORT");
    if (!name || !*name) name = "auto";
    wanted->shmem_required = strcmp(name, hk_network_shmem.name) == 0;
    wanted->shmem_wanted = wanted->shmem_required || strcmp(name, "auto") == 0;
    if (!wanted->shmem_wanted && strcmp(name, hk_network_mpi.name) != 0)
        return hk_fail(HK_EINVAL, "HOTKEEL_TRANSPORT is \"%.64s\"; expected auto, openshmem or mpi", name);
    wanted->host_pes = (int)number_in("HOTKEEL_HOST_PES");
    return read_heap_size(&wanted->heap_bytes);
}

/* Each task would become a job of its own, and compute a wrong answer without a word. */
static hk_status refuse_lone_task(void) {
    long tasks = number_in("SLURM_STEP_NUM_TASKS");
    if (tasks < 2 || getenv("OMPI_COMM_WORLD_SIZE")) return HK_OK;
    return hk_fail(
        HK_EINVAL,
        "this PE is alone, but its Slurm step has %ld tasks; start them with srun --mpi=pmix, or with oshrun", tasks);
}

static bool true_on_all(bool mine) {
    int all = mine;
    MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, world);
    return all;
}

static void survey_host(int host_pes) {
    MPI_Comm host;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &hk_world.host_rank);
    MPI_Comm_size(host, &hk_world.host_size);
    cpu_set_t mine, all;
    if (sched_getaffinity(0, sizeof mine, &mine) != 0) memset(&mine, 0xff, sizeof mine);
    MPI_Allreduce(&mine, &all, sizeof mine, MPI_BYTE, MPI_BOR, host);
    hk_world.crowded = hk_world.host_size > CPU_COUNT(&all);
    hk_world.spare_core = CPU_COUNT(&mine) > 1 && 2 * hk_world.host_size <= CPU_COUNT(&all);
    MPI_Comm_split(host, host_pes > 0 ? hk_world.host_rank / host_pes : 0, 0, &neighbours);
    MPI_Comm_free(&host);
}

/* Keeps the mappings of a group of neighbours only if each of them has all. */
static void settle_mappings(void) {
    MPI_Group all, near;
    MPI_Comm_group(world, &all);
    MPI_Comm_group(neighbours, &near);
    int complete = true;
    for (int pe = 0, place; pe < hk_world.size; pe++) {
        MPI_Group_translate_ranks(all, 1, &pe, near, &place);
        if (place == MPI_UNDEFINED)
            hk_world.heaps[pe] = NULL;
        else
            complete &= hk_world.heaps[pe] != NULL;
    }
    MPI_Group_free(&all);
    MPI_Group_free(&near);
    MPI_Allreduce(MPI_IN_PLACE, &complete, 1, MPI_INT, MPI_LAND, neighbours);
    if (!complete) memset(hk_world.heaps, 0, (size_t)hk_world.size * sizeof *hk_world.heaps);
    hk_world.heaps[hk_world.rank] = hk_world.heap;
    for (int pe = 0; pe < hk_world.size; pe++) hk_world.direct_pes += hk_world.heaps[pe] != NULL;
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF before anything else. */
static int note_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    finalizing = true;
    finalize_hook();
    return MPI_SUCCESS;
}

static hk_status join(const settings *wanted, bool shmem_possible, size_t reserve) {
    MPI_Comm_rank(world, &hk_world.rank);
    MPI_Comm_size(world, &hk_world.size);
    if (hk_world.size == 1) HK_TRY(refuse_lone_task());
    network = true_on_all(shmem_possible) ? &hk_network_shmem : &hk_network_mpi;
    if (network != &hk_network_shmem && !true_on_all(!wanted->shmem_required))
        return hk_fail(HK_EINVAL, "HOTKEEL_TRANSPORT is openshmem, but %s",
                       started_mpi ? "it cannot start dependably in this program" : "the program has started MPI");
    survey_host(wanted->host_pes);
    int level, near;
    MPI_Query_thread(&level);
    MPI_Comm_size(neighbours, &near);
    if (!true_on_all(near == hk_world.size || level == MPI_THREAD_MULTIPLE))
        return hk_fail(HK_EINVAL, "on several hosts, start MPI with MPI_Init_thread and MPI_THREAD_MULTIPLE");

    uint64_t user_bytes = wanted->heap_bytes;
    MPI_Allreduce(MPI_IN_PLACE, &user_bytes, 1, MPI_UINT64_T, MPI_MAX, world);
    hk_world.user_bytes = user_bytes;
    hk_world.heap_bytes = user_bytes + reserve;
    hk_world.transport = network->name;
    if (!(hk_world.heaps = calloc((size_t)hk_world.size, sizeof *hk_world.heaps)))
        return hk_fail(HK_ENOMEM, "out of host memory");
    shmem_running = network == &hk_network_shmem;
    HK_TRY(network->open(world, neighbours));
    settle_mappings();
    return HK_OK;
}

hk_status hk_transport_open(size_t reserve, void (*before_finalize)(void)) {
    settings wanted;
    HK_TRY(read_settings(&wanted));
    int initialized, finalized, key;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized || network) return hk_fail(HK_EINVAL, "a process joins a job only once, and before MPI ends");
    if (!getenv("PMIX_RANK") && !getenv("PMI_RANK")) HK_TRY(refuse_lone_task());
    /* OpenSHMEM ends MPI with itself, so it cannot live inside a program that owns MPI. */
    bool shmem_possible = wanted.shmem_wanted && !initialized && hk_shmem_is_dependable(wanted.heap_bytes + reserve);
    /* With Open MPI's memory hooks beside UCX's, OpenSHMEM crashes at exit. Either library's start may install them. */
    bool unhook = shmem_possible && !getenv("OMPI_MCA_memory");
    if (unhook) setenv("OMPI_MCA_memory", "^patcher", true);
    if (!initialized) MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    started_mpi |= !initialized;
    MPI_Comm_dup(MPI_COMM_WORLD, &world);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    hk_status status = join(&wanted, shmem_possible, reserve);
    if (unhook) unsetenv("OMPI_MCA_memory");
    if (status != HK_OK) {
        free(hk_world.heaps);
        hk_world = (hk_world_facts){.rank = -1};
        return status;
    }
    finalize_hook = before_finalize;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    return HK_OK;
}

void hk_transport_meet(void) { MPI_Barrier(world); }

void hk_transport_close(void) {
    network->close();
    MPI_Comm_free(&neighbours);
    MPI_Comm_free(&world);
    free(hk_world.heaps);
    hk_world = (hk_world_facts){.rank = -1};
    if (finalizing || !started_mpi) return;
    if (shmem_running)
        hk_shmem_finalize();
    else
        MPI_Finalize();
    shmem_running = false;
}

/* OpenSHMEM's own exit handler, which comes next, would wait for the other PEs, or use an MPI that has ended. */
void hk_transport_exit(int status) {
    if (!shmem_running) return;
    (void)fflush(NULL);
    _exit(status);
}

void hk_put_signal(int pe, void *to, const void *from, size_t bytes, uint64_t *word, uint64_t value) {
    if (!hk_world.heaps[pe]) {
        network->put(pe, to, from, bytes, word, value);
        return;
    }
    if (bytes) memcpy(hk_peer_pointer(to, pe), from, bytes);
    if (word) __atomic_store_n((uint64_t *)hk_peer_pointer(word, pe), value, __ATOMIC_RELEASE);
}

void hk_put(int pe, void *to, const void *from, size_t bytes) {
    if (bytes) hk_put_signal(pe, to, from, bytes, NULL, 0);
}

void hk_progress(void) {
    if (hk_world.direct_pes < hk_world.size) network->progress();
}
