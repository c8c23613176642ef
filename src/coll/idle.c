#include "coll/idle.h"
#include "coll/transport.h"
#include "device/futex.h"
#include "device/threads.h"

#include <sched.h>
#include <stdatomic.h>

enum { ASLEEP = 1, STEPS_A_YIELD = 64, SPIN_NS = 2000000, SHORTEST_NAP_NS = 20000 };

void hk_alarm_ring_fenced(hk_alarm *alarm) {
    uint32_t word = alarm ? __atomic_load_n(&alarm->word, __ATOMIC_RELAXED) : 0;
    if (word & ASLEEP &&
        __atomic_compare_exchange_n(&alarm->word, &word, word + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        hk_futex_wake(&alarm->word);
}

/* This fence and the ticket's: either the ringer sees the sleeper's bit, or the sleeper's last look sees the news. */
void hk_alarm_ring(hk_alarm *alarm) {
    atomic_thread_fence(memory_order_seq_cst);
    hk_alarm_ring_fenced(alarm);
}

uint32_t hk_alarm_ticket(hk_alarm *alarm) {
    uint32_t ticket = __atomic_or_fetch(&alarm->word, ASLEEP, __ATOMIC_SEQ_CST);
    atomic_thread_fence(memory_order_seq_cst);
    return ticket;
}

void hk_alarm_sleep(hk_alarm *alarm, uint32_t ticket, uint64_t timeout_ns) {
    hk_futex_wait(&alarm->word, ticket, timeout_ns);
}

void hk_idle_step(hk_idle *idle, hk_alarm *alarm) {
    bool networked = hk_world.direct_pes < hk_world.size;
    if (idle->ticket) {
        uint64_t nap_ns = hk_min(hk_max(idle->waited_ns / 8, SHORTEST_NAP_NS), HK_LONGEST_NAP_NS);
        hk_alarm_sleep(alarm, idle->ticket, networked ? nap_ns : 0);
        idle->ticket = 0;
        hk_progress();
        return;
    }
    if (networked) hk_progress();
    if (!hk_world.crowded && idle->waited_ns < SPIN_NS && ++idle->steps % STEPS_A_YIELD) {
        hk_pause();
        return;
    }
    uint64_t now_ns = hk_now_ns();
    if (!idle->since_ns) idle->since_ns = now_ns;
    idle->waited_ns = now_ns - idle->since_ns;
    if (!hk_world.crowded && idle->waited_ns < SPIN_NS)
        sched_yield(); /* In case the system has put the awaited thread on this core. */
    else
        idle->ticket = hk_alarm_ticket(alarm);
}
