#include "coll/board.h"
#include "coll/heap.h"
#include "coll/transport.h"

enum { MOST_PES = 32, LINE = 64, WARMED_BYTES = 8 << 10, FETCHED_BYTES = 1 << 10 };

/*  0                    8          64    128
 *  | signature, number  | tiny data | ... | other data ...     The owner stores the label last, with release.
 *
 * Two sheets take turns. Whoever has seen every label of one meeting knows that all have finished with the one before,
 * so nothing is acknowledged. */
typedef struct {
    alignas(2 * LINE) uint64_t label;
    char tiny[LINE - sizeof(uint64_t)];
    alignas(2 * LINE) char data[HK_SHEET_BYTES];
} sheet;
static_assert(2 * sizeof(sheet) <= HK_BOARD_BYTES, "the board fits its share of the heap");

static struct {
    sheet *of[MOST_PES];
    uint32_t meetings; /* that this PE has begun */
    uint32_t missing;  /* A bit for each PE. */
} board;

bool hk_board_is_usable(void) {
    return hk_world.direct_pes == hk_world.size && hk_world.size > 1 && hk_world.size <= MOST_PES;
}

void hk_board_open(void) {
    sheet *own = memset(hk_symmetric_reserve(HK_BOARD_BYTES), 0, HK_BOARD_BYTES);
    for (int pe = 0; hk_board_is_usable() && pe < hk_world.size; pe++) board.of[pe] = hk_peer_pointer(own, pe);
}

static char *data_of(sheet *pinned, size_t bytes) { return bytes <= sizeof pinned->tiny ? pinned->tiny : pinned->data; }

const char *hk_board_sheet(int pe, unsigned meetings, size_t bytes) {
    return data_of(&board.of[pe][(board.meetings + meetings) % 2], bytes);
}

static bool has_reached(int pe, uint32_t meeting, uint32_t *theirs) {
    uint64_t label = __atomic_load_n(&board.of[pe][meeting % 2].label, __ATOMIC_ACQUIRE);
    *theirs = (uint32_t)(label >> 32);
    return (uint32_t)label == meeting;
}

bool hk_board_peek(int pe, uint32_t *theirs) { return board.of[0] && has_reached(pe, board.meetings + 1, theirs); }

static void pin(hk_step *step, uint32_t signature) {
    sheet *own = &board.of[hk_world.rank][++board.meetings % 2];
    if (step->moved) memcpy(data_of(own, step->bytes), step->from, step->moved);
    __atomic_store_n(&own->label, (uint64_t)signature << 32 | board.meetings, __ATOMIC_RELEASE);
    board.missing = (uint32_t)(((uint64_t)1 << hk_world.size) - 1) & ~(1u << hk_world.rank);
    for (int pe = 0; pe < hk_world.size; pe++)
        if (pe != hk_world.rank) hk_channel_owe_ring(pe);
}

hk_passage hk_board_meet(hk_step *step, uint32_t signature, uint32_t *theirs) {
    bool fresh = !step->state;
    if (fresh) pin(step, signature);
    step->state = true;
    uint32_t before = board.missing;
    for (uint32_t rest = before; rest; rest &= rest - 1)
        __builtin_prefetch(&board.of[__builtin_ctz(rest)][board.meetings % 2]);
    for (uint32_t rest = before; rest; rest &= rest - 1) {
        int pe = step->peer = __builtin_ctz(rest);
        uint32_t in_channel;
        bool has_written = hk_channel_peek(pe, &in_channel); /* First: after the meeting it may have. */
        if (!has_reached(pe, board.meetings, theirs)) {
            *theirs = in_channel;
            if (has_written) return HK_MISMATCHED;
            continue;
        }
        if (*theirs != signature) return HK_MISMATCHED;
        board.missing &= ~(1u << pe);
        const char *wanted = hk_board_sheet(pe, 0, step->bytes) + step->wanted_at;
        for (size_t at = 0; at < hk_min(step->wanted_bytes, FETCHED_BYTES); at += LINE) __builtin_prefetch(wanted + at);
    }
    step->done = !board.missing;
    if (step->done && step->bytes > sizeof board.of[0]->tiny)
        hk_warm(board.of[hk_world.rank][(board.meetings + 1) % 2].data, hk_min(step->moved, WARMED_BYTES));
    return fresh || board.missing != before ? HK_MOVED : HK_STUCK;
}
