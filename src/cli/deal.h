/* Dealing a sheet's rows into groups on every thread: each hand, a run of pieces, counts its rows of each group and
 * then places them. Within a group they keep their order. */
#ifndef HK_CLI_DEAL_H
#define HK_CLI_DEAL_H

#include "cli/sheet.h"

typedef struct {
    const hk_sheet *sheet;
    size_t groups, hands;
    size_t *next; /* For each hand and group: its count, then its next place. */
} hk_deal;

/* Runs `count` for each hand, which adds to its hk_hand_places, and then `place`, which takes from them. */
hk_status hk_deal_rows(hk_deal *deal, hk_task *count, hk_task *place, void *context, hk_arena *arena);

static inline size_t *hk_hand_places(const hk_deal *deal, size_t hand) { return deal->next + hand * deal->groups; }

/* Its first piece. */
static inline size_t hk_hand_start(const hk_deal *deal, size_t hand) {
    return hk_piece_count(deal->sheet) * hand / deal->hands;
}

/* Its first place, once all are dealt. */
static inline size_t hk_group_start(const hk_deal *deal, size_t group) {
    return group ? hk_hand_places(deal, deal->hands - 1)[group - 1] : 0;
}

#endif
