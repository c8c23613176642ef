/* Tasks of one hk_parallel that take a short step in the order of their numbers, such as claiming a place in an output.
 * `turn` starts at 0. Passing it on releases what the step wrote to the next task. */
#ifndef HK_DEVICE_TURNS_H
#define HK_DEVICE_TURNS_H

#include "device/atomics.h"
#include "device/threads.h"

static inline void hk_turn_await(const uint64_t *turn, size_t task) {
    for (unsigned steps = 0; hk_atomic_load_acquire(turn) != task;) hk_back_off(&steps);
}

static inline void hk_turn_pass(uint64_t *turn) { hk_atomic_add_release(turn, 1); }

#endif
