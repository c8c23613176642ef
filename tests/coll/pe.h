/* What a test program that runs under oshrun uses. Every PE runs every test, and the first failure ends the job. */
#ifndef HK_TESTS_COLL_PE_H
#define HK_TESTS_COLL_PE_H

#include "hotkeel_cluster.h"
#include "support/support.h"

extern int test_rank, test_size;

/* Call first in main, in place of test_start. TEST_EXPECT, if set, says how the PEs must turn out to be connected:
 * the transport's name, a space, and the most PEs that may share memory. */
void test_start_pe(void);

#endif
