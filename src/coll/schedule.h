/* A collective, and the schedule that carries out one PE's part of it. */
#ifndef HK_COLL_SCHEDULE_H
#define HK_COLL_SCHEDULE_H

#include "coll/fold.h"

typedef enum {
    HK_COLL_BARRIER,
    HK_COLL_BROADCAST,
    HK_COLL_GATHER,
    HK_COLL_SCATTER,
    HK_COLL_ALLGATHER,
    HK_COLL_ALLGATHERV,
    HK_COLL_ALLTOALL,
    HK_COLL_ALLTOALLV,
    HK_COLL_REDUCE,
    HK_COLL_ALLREDUCE,
    HK_COLL_SCAN,
    HK_COLL_EXSCAN,
    HK_COLL_LEAVE, /* A barrier in which every PE hears from every other, so that one that is elsewhere finds out. */
} hk_collective;

typedef struct {
    hk_collective kind;
    int root;
    hk_dtype dtype; /* Where bytes only move, these two and `variant` mean nothing, but must agree between PEs. */
    hk_op op;
    uint8_t variant;
    size_t bytes;                       /* of a block, unless there are sizes */
    const size_t *in_sizes, *out_sizes; /* or NULL */
    const char *in;
    char *out;
    size_t in_bytes, out_bytes; /* What this PE reads and writes in all. */
} hk_collective_call;

typedef enum {
    HK_STEP_SEND,
    HK_STEP_RECEIVE,
    HK_STEP_MEET,
    HK_STEP_COPY,
    HK_STEP_FILL,
    HK_STEP_WIDEN,
    HK_STEP_NARROW
} hk_action;

/* A receive or a copy with `left` stores left op data. A send with `left` finds there, when its round has come, where
 * in the peer's heap to put its data, or HK_NO_PLACE. A meeting pins `moved` bytes on a sheet that is laid out for
 * `bytes`. */
typedef struct {
    uint8_t action, state;
    bool chained; /* It starts only when the step before has finished. */
    bool spread;  /* A send whose receivers are not all reading from this PE at once. */
    bool ends_round, done;
    int peer; /* For a fill, the size of the element to repeat. */
    const char *from, *left;
    char *to;
    size_t bytes, moved;
    uint32_t wanted_at, wanted_bytes; /* For a meeting, what later steps read of each sheet. */
} hk_step;

#define HK_NO_PLACE UINT64_MAX

/* Rounds of steps. A round starts when the one before has finished, and has at most one send to each PE and one receive
 * from each. Its shape depends only on what all PEs agree on; where the bytes lie is each one's own affair. */
typedef struct {
    hk_step *steps;
    size_t count;
    hk_fold_loop *fold;
    hk_dtype dtype;
} hk_schedule;

HK_EXTERN hk_status hk_schedule_open(void);
HK_EXTERN void hk_schedule_close(void);

/* The PE has one schedule, with its scratch memory, which lasts until hk_schedule_release. Buffers are the host's. */
HK_EXTERN hk_status hk_schedule_plan(const hk_collective_call *call, hk_schedule **schedule);
HK_EXTERN void hk_schedule_release(void);

enum { HK_SCRATCH_BYTES = 8 << 20 }; /* of the heap */

#endif
