/* Makes allocations and file calls fail, in every thread, and accounts for memory. The linker sends those calls through
 * wrappers.c in a program that links `with_faults`. Syncs there return at once, since no test cuts the power. */
#ifndef HK_TESTS_FAULTS_FAULTS_H
#define HK_TESTS_FAULTS_FAULTS_H

#include "support/support.h"

typedef enum {
    FAULT_HOST = 1,   /* memory, mappings and threads */
    FAULT_DEVICE = 2, /* CUDA's memory of every kind, events and streams */
    FAULT_FILE = 4,   /* opening, reading, writing, syncing and naming */
    FAULT_SOCKET = 8,
    FAULT_ANY = 15,
} fault_kind;

/* Runs `attempt` with no fault; then with the first call that it watches failing, then the second, and so on; then with
 * every call from each of those on failing. Attempts must be alike, and free all that they take: memory, mappings,
 * events, streams and descriptors. Gives the number of calls that could fail. */
size_t faults_each(void (*attempt)(void *context), void *context);

/* In a job, where all PEs make each attempt: says whether any of them met a fault. */
extern bool (*faults_anywhere)(bool struck);

/* Calls can fail only between these two. The second says which kinds did. */
void faults_watch(void);
unsigned faults_unwatch(void);
/* The attempt has no more faults. */
void faults_relent(void);

/* Ends the watch. True if a fault made the call fail, which must be with the status that suits it; then it
 * relents. A call may also do without what it was refused. */
bool faults_retry(hk_status status);

/* Checks that the call, if it fails, fails well, then runs `unchanged`, and has the call succeed. */
#define must_recover(call, unchanged)                                                                                \
    for (hk_status status_; faults_watch(), status_ = (call), faults_retry(status_) || (assert_ok(status_), false);) \
    unchanged

/* The nth call of those kinds fails while watched, with no check for leaks: for what a process sets up for good. */
void faults_plan(unsigned kinds, size_t nth, bool and_later);
/* What the latest fault was, for a message. */
const char *faults_describe(void);

/* Starts to account for memory, of the host and the device together. Past `most_bytes` allocations fail. */
void ledger_open(size_t most_bytes);
/* Whether all that was taken since has been given back. */
bool ledger_is_empty(void);
/* Fails the test if anything taken since is still held. Gives the most bytes that were held at once. */
size_t ledger_close(void);

/* ---- For wrappers.c ---- */

/* Whether this call is to fail. If so, errno is set. */
bool faults_strike(fault_kind kind, const char *call);

bool ledger_affords(size_t bytes);
void ledger_add(void *thing, size_t bytes, const char *origin);
void ledger_remove(void *thing);
/* Mappings are cut and joined, so only their bytes are counted. */
void ledger_map(ptrdiff_t bytes);

#endif
