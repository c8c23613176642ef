/* The way of small collectives in which everybody hears from everybody, when the job is on one host. Each PE pins one
 * sheet on its board, which all the others read in place: one store, where channels take one for each peer.
 * Only the thread that drives the engine calls these. */
#ifndef HK_COLL_BOARD_H
#define HK_COLL_BOARD_H

#include "coll/channel.h"

enum { HK_SHEET_BYTES = 16 << 10, HK_BOARD_BYTES = 64 << 10 /* of the heap */ };

/* Before hk_channels_open, whose meeting it relies on. */
HK_EXTERN void hk_board_open(void);
HK_EXTERN bool hk_board_is_usable(void);

/* Where the data of `pe` will be after that many more meetings, until this PE begins the next. */
HK_EXTERN const char *hk_board_sheet(int pe, unsigned meetings, size_t bytes);

/* Takes a step HK_STEP_MEET. On a mismatch, step->peer is the PE that is elsewhere. */
HK_EXTERN hk_passage hk_board_meet(hk_step *step, uint32_t signature, uint32_t *theirs);

/* Whether `pe` has gone to a meeting that this PE has not reached, and its signature. */
HK_EXTERN bool hk_board_peek(int pe, uint32_t *theirs);

#endif
