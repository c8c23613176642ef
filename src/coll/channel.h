/* Messages between each two PEs, in order. Only the thread that drives the engine calls these. */
#ifndef HK_COLL_CHANNEL_H
#define HK_COLL_CHANNEL_H

#include "coll/idle.h"
#include "coll/schedule.h"

/* From this size a neighbour reads symmetric memory in place, which saves a copy and costs a reply. */
enum { HK_LEND_BYTES = 512 };

/* The most of the heap that channels take. */
enum { HK_CHANNEL_BYTES = 16 << 20, HK_MAX_PES = 1024 };

typedef enum { HK_STUCK, HK_MOVED, HK_MISMATCHED, HK_UNREADABLE } hk_passage;

/* Takes lines back from their last readers now, so that the next message's stores find them in this core. */
static inline void hk_warm(const char *lines, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 64)
#ifdef __x86_64__
        __asm__ volatile("prefetchw %0" : : "m"(lines[at])); /* The builtin is a plain prefetch for baseline x86-64. */
#else
        __builtin_prefetch(lines + at, 1);
#endif
}

/* Collective. */
HK_EXTERN hk_status hk_channels_open(void);
HK_EXTERN void hk_channels_close(void);

/* Each does what it can without waiting, and sets step->done at the end. `signature` names the collective; on a
 * mismatch, which may also be of sizes, *theirs is the sender's. */
HK_EXTERN hk_passage hk_channel_send(hk_step *step, uint32_t signature);
HK_EXTERN hk_passage hk_channel_receive(hk_step *step, hk_fold_loop *fold, uint32_t signature, uint32_t *theirs);

/* Whether a message from `pe` is waiting, and its signature. */
HK_EXTERN bool hk_channel_peek(int pe, uint32_t *theirs);

HK_EXTERN void hk_channel_owe_ring(int pe);
/* Wakes the PEs that are owed a ring, as all are that have been written to. Call it before waiting or returning to the
 * program. */
HK_EXTERN void hk_channels_ring(void);
/* Where this PE sleeps until a peer writes. */
HK_EXTERN hk_alarm *hk_channels_alarm(void);

/* Tells every PE that collectives stop with the one of that number, and why, in a word that is not 0. Earlier ones,
 * in which this PE has done its part, still finish. After it, no PE writes to this one's buffers. */
HK_EXTERN void hk_channels_break(uint64_t call, uint64_t cause);
/* Why that call cannot finish, or 0. */
HK_EXTERN uint64_t hk_channels_broken(uint64_t call);

#endif
