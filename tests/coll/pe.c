#include "coll/pe.h"
#include "coll/network.h"

#include <stdio.h>

int test_rank, test_size;

void test_start_pe(void) {
    setenv("CMOCKA_TEST_ABORT", "1", true);
    test_start();
    assert_ok(hk_cluster_start());
    test_rank = hk_cluster_rank();
    test_size = hk_cluster_size();
    if (test_rank) assert_non_null(freopen("/dev/null", "w", stdout));
    hk_cluster_info info = {.size = sizeof info};
    assert_ok(hk_cluster_describe(&info));
    printf("%d PEs over %s, %d of them in shared memory\n", test_size, info.transport, info.direct_pes);
    const char *expected = getenv("TEST_EXPECT");
    if (!expected) return;
    /* Where OpenSHMEM cannot be trusted, the library is right to use MPI. */
    bool fell_back = strcmp(info.transport, "mpi") == 0 && !hk_shmem_is_dependable(info.heap_bytes);
    if (!fell_back) assert_memory_equal(expected, info.transport, strlen(info.transport));
    long group = strtol(strchr(expected, ' '), NULL, 10), first = test_rank / group * group;
    assert_int_equal(info.direct_pes, hk_min((size_t)group, (size_t)(test_size - first)));
}
