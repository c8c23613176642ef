/* Running one collective's schedule. Only the thread that drives the engine calls these. */
#ifndef HK_COLL_RUN_H
#define HK_COLL_RUN_H

#include "coll/schedule.h"

/* Any failure here stops collectives on every PE. */
HK_EXTERN hk_status hk_run_begin(const hk_collective_call *call);

/* Takes every step that is ready. With `wait`, goes on until *finished, which a failure also sets. */
HK_EXTERN hk_status hk_run_advance(bool wait, bool *finished);

/* For a PE that cannot take part in a collective, after an error that is passed through. */
HK_EXTERN hk_status hk_run_abandon(hk_collective kind, hk_status status);

#endif
