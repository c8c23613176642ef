/* Waiting for another thread or PE without holding a core for long.
 *
 *     for (hk_idle idle = {0}; !ready();) hk_idle_step(&idle, alarm);          the waiter
 *     make_ready();  hk_alarm_ring(hk_peer_pointer(alarm, pe));                 the other side
 *
 * A PE on another host cannot ring, so in a job that has any, a sleeper wakes by itself, at least every millisecond. */
#ifndef HK_COLL_IDLE_H
#define HK_COLL_IDLE_H

#include "base/base.h"

/* Starts as zero, in symmetric memory if other PEs ring it. Any number may sleep on one, and any number ring.
 * The low bit says that somebody may be asleep; the rest counts wakings, so that none is lost. */
typedef struct {
    uint32_t word;
} hk_alarm;

/* Wakes the sleepers, who then see all that this thread has written. With none it costs a fence. NULL is fine. */
HK_EXTERN void hk_alarm_ring(hk_alarm *alarm);
/* The same for many alarms: one atomic_thread_fence(memory_order_seq_cst), and then this for each. */
HK_EXTERN void hk_alarm_ring_fenced(hk_alarm *alarm);

/* To sleep: take a ticket, look once more, and sleep with it. A timeout of 0 is none. */
HK_EXTERN uint32_t hk_alarm_ticket(hk_alarm *alarm);
HK_EXTERN void hk_alarm_sleep(hk_alarm *alarm, uint32_t ticket, uint64_t timeout_ns);

/* Zero it at the start of a wait, and whenever something has happened. */
typedef struct {
    uint64_t since_ns, waited_ns;
    uint32_t steps, ticket;
} hk_idle;

/* One step of a wait: it makes progress and spins, unless the host is crowded; after 2 ms it sleeps. */
HK_EXTERN void hk_idle_step(hk_idle *idle, hk_alarm *alarm);

enum { HK_LONGEST_NAP_NS = 1000000 };

#endif
