/* A gate admits any number of readers or any number of writers, never both, and the two sides take turns.
 * It lives in the memory of the table's device, so it also holds back graph replays and the resident kernel, which no
 * host lock reaches. A block or thread holds it for one tile of work, and waits inside only for others who are inside:
 * so nobody ever waits for a block that has not started.
 *
 *      48            24            0
 *  | turn |   writers   |   readers   |
 *
 * Entering acquires what the other side released by leaving. */
#ifndef HK_DEVICE_GATE_H
#define HK_DEVICE_GATE_H

#include "device/atomics.h"
#include "device/threads.h"

typedef struct {
    uint64_t word;
} hk_gate;

typedef enum { HK_READER, HK_WRITER } hk_side;

#define HK_GATE_COUNT 0xffffffull
#define HK_GATE_WRITERS_TURN (1ull << 48)

HK_HD uint64_t hk_gate_one(hk_side side) { return side == HK_WRITER ? HK_GATE_COUNT + 1 : 1; }
HK_HD bool hk_gate_favours(uint64_t word, hk_side side) {
    return !(word & HK_GATE_WRITERS_TURN) == (side == HK_READER);
}

/* One step of waiting for a thread that is known to be running. On a GPU, minutes of it mean a bug of ours. */
HK_HD void hk_await_peer(unsigned *steps) {
#ifdef __CUDA_ARCH__
    if (++*steps >> 28) __trap();
#else
    hk_back_off(steps);
#endif
}

/* Dekker's algorithm with a count for each flag. Returns the pass that hk_gate_leave takes. */
HK_HD uint64_t hk_gate_enter(hk_gate *gate, hk_side side) {
    uint64_t one = hk_gate_one(side), others = HK_GATE_COUNT * hk_gate_one(side == HK_READER ? HK_WRITER : HK_READER);
    uint64_t seen = hk_atomic_fetch_add_acquire(&gate->word, one);
    for (unsigned steps = 0; seen & others;) {
        if (hk_gate_favours(seen, side)) {
            hk_await_peer(&steps);
            seen = hk_atomic_load(&gate->word);
            if (!(seen & others)) seen = hk_atomic_load_acquire(&gate->word);
            continue;
        }
        hk_atomic_add(&gate->word, 0 - one);
        while (seen & others && !hk_gate_favours(seen, side)) {
            hk_await_peer(&steps);
            seen = hk_atomic_load(&gate->word);
        }
        seen = hk_atomic_fetch_add_acquire(&gate->word, one);
    }
    return seen;
}

HK_HD void hk_gate_leave(hk_gate *gate, hk_side side, uint64_t pass) {
    if (hk_gate_favours(pass, side)) {
        if (side == HK_READER)
            hk_atomic_or(&gate->word, HK_GATE_WRITERS_TURN);
        else
            hk_atomic_and(&gate->word, ~HK_GATE_WRITERS_TURN);
    }
#ifdef __CUDA_ARCH__
    /* A reader has used everything that it loaded, and a release would only wait for its results to land. */
    if (side == HK_READER) return hk_atomic_add(&gate->word, 0 - hk_gate_one(side));
#endif
    hk_atomic_add_release(&gate->word, 0 - hk_gate_one(side));
}

#endif
