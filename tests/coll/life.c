/* A program, linked as a user's is, that starts and ends its job in the way that its argument names. */
#include <hotkeel_cluster.h>

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *way;

static bool is(const char *name) { return strcmp(way, name) == 0; }

static void must(hk_status status) {
    if (status == HK_OK) return;
    (void)fprintf(stderr, "life: %s\n", hk_last_error());
    exit(9);
}

static void sum_both_ways(bool with_mpi) {
    int ours = 1, theirs = 1;
    hk_request *request;
    must(hk_cluster_allreduce(&ours, &ours, 1, HK_INT32, HK_OP_SUM, HK_HOST, &request));
    if (with_mpi) MPI_Allreduce(MPI_IN_PLACE, &theirs, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    must(hk_request_wait(request));
    if (ours != hk_cluster_size() || (with_mpi && theirs != ours)) exit(8);
}

/* PE 0 forks with a request in flight, which the other PEs then let finish. It must still be the parent's. */
static void fork_a_child(void) {
    int status, sum = 1;
    hk_request *request;
    must(hk_cluster_set_transfer(HK_TRANSFER_CALLER));
    if (hk_cluster_rank()) usleep(20000);
    must(hk_cluster_allreduce(&sum, &sum, 1, HK_INT32, HK_OP_SUM, HK_HOST, &request));
    pid_t child = fork();
    if (child == 0) {
        int before = sum;
        while (!hk_request_test(request)) usleep(1000);
        exit(sum == before && hk_cluster_barrier(NULL) == HK_EINVAL ? 0 : 7);
    }
    if (waitpid(child, &status, 0) != child || status != 0) exit(7);
    must(hk_request_wait(request));
    if (sum != hk_cluster_size()) exit(8);
}

/* PE 2 spoils a broadcast, and the root uses its buffer again before PE 1 has read it. PE 1 must not get that. */
static void reuse_a_buffer_after_failure(void) {
    enum { BYTES = 4096 };
    int rank = hk_cluster_rank();
    char *data;
    hk_request *request;
    must(hk_cluster_alloc(BYTES, (void **)&data));
    must(hk_cluster_set_transfer(HK_TRANSFER_CALLER));
    if (rank == 0) usleep(50000);
    must(hk_cluster_broadcast(data, rank == 2 ? BYTES / 2 : BYTES, 0, HK_HOST, &request));
    if (rank == 1) usleep(200000);
    hk_status status = hk_request_wait(request);
    if (status == HK_OK && data[0]) exit(8);
    data[0] = 1;
    if (rank == 0 && status != HK_OK) puts("failed");
    exit(0);
}

/* PE 2 spoils a gather, and the root has its buffer back before PE 1 sends. PE 1 must leave it alone. */
static void gather_late(void) {
    enum { BYTES = 8192 };
    int rank = hk_cluster_rank();
    static char mine[BYTES] = {1};
    char *all;
    hk_request *request;
    must(hk_cluster_alloc(3 * (size_t)BYTES, (void **)&all));
    must(hk_cluster_set_transfer(HK_TRANSFER_CALLER));
    if (rank == 0) usleep(50000);
    must(hk_cluster_gather(mine, all, rank == 2 ? BYTES / 2 : BYTES, 0, HK_HOST, &request));
    if (rank == 1) usleep(200000);
    if (hk_request_wait(request) == HK_OK && rank == 0) exit(8);
    all[BYTES] = 0;
    if (rank == 0) usleep(300000), puts(all[BYTES] ? "overwritten" : "untouched");
    exit(0);
}

int main(int count, char **arguments) {
    way = count > 1 ? arguments[1] : "clean";
    if (is("mpi-first") || is("mpi-outlives")) MPI_Init(NULL, NULL);
    if (is("mpi-threads")) MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    if (is("in-the-way")) /* of OpenSHMEM's heap */
        (void)mmap((void *)0x100000000, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(hk_cluster_start());
    hk_cluster_info info = {.size = sizeof info};
    must(hk_cluster_describe(&info));
    bool first = hk_cluster_rank() == 0, with_mpi = strncmp(way, "mpi-", 4) == 0;
    if (is("fork")) fork_a_child();
    if (is("reuses")) reuse_a_buffer_after_failure();
    if (is("gathers-late")) gather_late();
    if (is("killed") && first) (void)raise(SIGKILL);
    if (is("fails") && first) return 3;
    if (is("leaves") && first) return 0;
    if (is("strays") && first) must(hk_cluster_broadcast(&info, sizeof info, 1, HK_HOST, NULL));
    sum_both_ways(with_mpi);
    if (is("stop") || is("mpi-outlives")) must(hk_cluster_stop());
    if (is("mpi-outlives")) MPI_Barrier(MPI_COMM_WORLD);
    if (with_mpi) MPI_Finalize();
    if (first) puts(info.transport);
    return 0;
}
