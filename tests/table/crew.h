/* Threads of a test. They have not entered the device, as an application's would not have. An assertion that fails in
 * one ends the program. */
#ifndef HK_TESTS_TABLE_CREW_H
#define HK_TESTS_TABLE_CREW_H

#include "arrays.h"
#include <pthread.h>
#include <stdatomic.h>

enum { MAX_WORKERS = 80 };

typedef struct worker worker;
typedef void worker_step(worker *self);

struct worker {
    size_t index, round, rounds;
    void *shared;
    uint64_t random;
    hk_stream stream;
    worker_step *step;
    atomic_bool started, stop;
    pthread_t thread;
};

typedef struct {
    worker workers[MAX_WORKERS];
    size_t count;
    uint64_t seed;
} crew;

#define UNTIL_STOPPED SIZE_MAX

/* Adds `count` threads, each of which repeats `step`. Those that go on until stopped have made one step on return. */
void crew_start(crew *team, size_t count, worker_step *step, void *shared, size_t rounds);
/* Waits for the threads that end by themselves, then stops the others. */
void crew_finish(crew *team);

#endif
