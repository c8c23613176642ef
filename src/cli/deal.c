#include "cli/deal.h"

hk_status hk_deal_rows(hk_deal *deal, hk_task *count, hk_task *place, void *context, hk_arena *arena) {
    enum { HANDS_A_THREAD = 4 };
    deal->hands = hk_min(hk_piece_count(deal->sheet), HANDS_A_THREAD * hk_thread_count());
    HK_TRY(hk_arena_take(arena, deal->hands * deal->groups, sizeof *deal->next, &deal->next));
    hk_parallel(deal->hands, count, context);
    for (size_t group = 0, start = 0; group < deal->groups; group++)
        for (size_t hand = 0; hand < deal->hands; hand++) {
            size_t *next = hk_hand_places(deal, hand) + group, rows = *next;
            *next = start;
            start += rows;
        }
    hk_parallel(deal->hands, place, context);
    return HK_OK;
}
