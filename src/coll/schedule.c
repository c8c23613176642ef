/* The algorithm of each collective. */
#include "coll/schedule.h"
#include "coll/board.h"
#include "coll/heap.h"
#include "coll/transport.h"
#include "scan/job.h"

#include <stdlib.h>

enum {
    FAN_OUT = 8,
    LINE = 64,
    /* If all PEs' inputs together are no larger, each PE combines them by itself, and saves a round. */
    WHOLE_BYTES = 4 << 10,
    WHOLE_SHEET_BYTES = 1 << 10,
    SHEET_BLOCK_BYTES = 2 << 10, /* Larger blocks are worth lending, to save the copy to the board. */
    SMALLEST_SLICE = 256,
    /* From this size a gather's senders all copy at once, to where the root tells them. */
    PLACED_BYTES = 4 << 10,
    /* Across hosts, a larger broadcast is scattered and gathered, so that the root sends it only once. */
    TREE_BYTES = 64 << 10,
};

static hk_schedule schedule;

/* Scratch is taken from the heap while that lasts, since peers read it from there in place. */
static struct {
    char *symmetric;
    size_t used;
    void *extra[4];
    size_t extras;
    hk_status status;
} scratch;

hk_status hk_schedule_open(void) {
    scratch.symmetric = hk_symmetric_reserve(HK_SCRATCH_BYTES);
    return hk_malloc(4 * (size_t)hk_world.size + 4 * (size_t)FAN_OUT, sizeof(hk_step), &schedule.steps);
}

void hk_schedule_close(void) {
    hk_schedule_release();
    free(schedule.steps);
}

void hk_schedule_release(void) {
    while (scratch.extras) free(scratch.extra[--scratch.extras]);
    scratch.used = 0;
}

static bool fits_heap(size_t bytes) { return bytes <= HK_SCRATCH_BYTES - scratch.used; }

static char *take(size_t bytes) {
    char *memory = scratch.symmetric + scratch.used;
    if (fits_heap(bytes))
        scratch.used += hk_round_up(bytes, LINE);
    else if (hk_malloc(bytes, 1, &scratch.extra[scratch.extras]) == HK_OK)
        memory = scratch.extra[scratch.extras++];
    else
        scratch.status = HK_ENOMEM;
    return memory;
}

/* ---- Steps ---- */

static hk_step *add(hk_action action, int peer, char *to, const char *from, size_t bytes) {
    hk_step *step = &schedule.steps[schedule.count++];
    *step = (hk_step){.action = action, .peer = peer, .to = to, .from = from, .bytes = bytes};
    return step;
}

static void send(int pe, const char *from, size_t bytes) { add(HK_STEP_SEND, pe, NULL, from, bytes); }
static hk_step *receive(int pe, char *to, size_t bytes) { return add(HK_STEP_RECEIVE, pe, to, NULL, bytes); }
static hk_step *copy(char *to, const char *from, size_t bytes) { return add(HK_STEP_COPY, 0, to, from, bytes); }

static void end_round(void) {
    if (schedule.count) schedule.steps[schedule.count - 1].ends_round = true;
}

/* The PE that many places on, round the ring. Each PE starts from itself, so that they do not all turn to the same. */
static int ahead(int places) {
    int pe = hk_world.rank + places;
    return pe >= hk_world.size ? pe - hk_world.size : pe < 0 ? pe + hk_world.size : pe;
}

/* Data for several neighbours is copied once, to where they can all read it. Call it between rounds. */
static const char *shared(const char *from, size_t bytes) {
    if (hk_world.direct_pes < 3 || bytes < HK_LEND_BYTES || hk_is_symmetric(from, bytes) || !fits_heap(bytes))
        return from;
    const char *copied = copy(take(bytes), from, bytes)->to;
    end_round();
    return copied;
}

static void send_to_all(const char *from, size_t bytes) {
    for (int k = 1; k < hk_world.size; k++) send(ahead(k), from, bytes);
}

/* ---- Blocks ---- */

/* A buffer's blocks have the sizes listed, or else `each` bytes until `total` runs out. */
typedef struct {
    const size_t *sizes;
    size_t each, total;
} layout;

static size_t size_of(layout blocks, int pe) {
    if (blocks.sizes) return blocks.sizes[pe];
    return hk_min(blocks.each, blocks.total - hk_min(blocks.total, blocks.each * (size_t)pe));
}

static size_t start_of(layout blocks, int pe) {
    if (!blocks.sizes) return hk_min(blocks.total, blocks.each * (size_t)pe);
    size_t start = 0;
    for (int before = 0; before < pe; before++) start += blocks.sizes[before];
    return start;
}

static layout slices_of(size_t bytes) {
    size_t each = hk_round_up(hk_ceil_div(bytes, (size_t)hk_world.size), LINE);
    return (layout){NULL, hk_max(each, SMALLEST_SLICE), bytes};
}

static char *at(const char *buffer, size_t offset) { return (char *)((uintptr_t)buffer + offset); } /* NULL is fine. */

/* Sends or receives each other PE's block. Slices past the end do not exist, but an empty block is still sent, so that
 * PEs that disagree about it find out. */
static void exchange_blocks(hk_action action, const char *buffer, layout blocks, bool sliced) {
    size_t start = start_of(blocks, hk_world.rank) + size_of(blocks, hk_world.rank);
    for (int k = 1; k < hk_world.size; k++) {
        int pe = ahead(k);
        size_t bytes = size_of(blocks, pe);
        if (pe == 0) start = 0;
        if (bytes || !sliced) add(action, pe, at(buffer, start), at(buffer, start), bytes);
        start += bytes;
    }
}

/* ---- Moving bytes ---- */

/* Dissemination: after each round a PE has heard, at first or second hand, from `fan_out` times as many. */
static void plan_barrier(int fan_out) {
    for (long stride = 1; stride < hk_world.size; stride *= fan_out) {
        long end = (long)hk_min((size_t)(stride * fan_out), (size_t)hk_world.size);
        for (long places = stride; places < end; places += stride) send(ahead((int)places), NULL, 0);
        for (long places = stride; places < end; places += stride) receive(ahead((int)-places), NULL, 0);
        end_round();
    }
}

static void plan_tree_broadcast(const hk_collective_call *call, int fan_out) {
    int place = ahead(-call->root);
    if (place) receive(ahead((place - 1) / fan_out - place), call->out, call->bytes);
    end_round();
    long first = (long)place * fan_out + 1, end = (long)hk_min((size_t)(first + fan_out), (size_t)hk_world.size);
    if (first >= end) return;
    const char *data = shared(place ? call->out : call->in, call->bytes);
    for (long child = first; child < end; child++) send(ahead((int)child - place), data, call->bytes);
}

static void plan_sliced_broadcast(const hk_collective_call *call) {
    layout slices = slices_of(call->bytes);
    size_t start = start_of(slices, hk_world.rank), bytes = size_of(slices, hk_world.rank);
    if (hk_world.rank == call->root) {
        exchange_blocks(HK_STEP_SEND, call->in, slices, true);
        end_round();
        if (bytes) send_to_all(call->in + start, bytes);
        return;
    }
    if (bytes) receive(call->root, call->out + start, bytes);
    end_round();
    for (int k = 1; k < hk_world.size && bytes; k++)
        if (ahead(k) != call->root) send(ahead(k), call->out + start, bytes);
    exchange_blocks(HK_STEP_RECEIVE, call->out, slices, true);
}

static void plan_broadcast(const hk_collective_call *call) {
    if (call->bytes <= TREE_BYTES)
        plan_tree_broadcast(call, FAN_OUT);
    else if (hk_world.direct_pes == hk_world.size)
        plan_tree_broadcast(call, hk_world.size);
    else
        plan_sliced_broadcast(call);
}

static void send_places(const hk_collective_call *call) {
    uint64_t *places = (uint64_t *)take((size_t)hk_world.size * sizeof *places);
    bool reachable = hk_is_symmetric(call->out, call->out_bytes);
    for (int k = 1; k < hk_world.size; k++) {
        places[k] = reachable ? (size_t)(call->out - hk_world.heap) + (size_t)ahead(k) * call->bytes : HK_NO_PLACE;
        send(ahead(k), (char *)&places[k], sizeof *places);
    }
}

static void plan_blocks(const hk_collective_call *call) {
    layout in = {call->in_sizes, call->bytes, call->in_bytes}, out = {call->out_sizes, call->bytes, call->out_bytes};
    hk_collective kind = call->kind;
    bool placed = kind == HK_COLL_GATHER && call->bytes >= PLACED_BYTES && hk_world.direct_pes == hk_world.size;
    if (placed && hk_world.rank == call->root) send_places(call);
    if (kind == HK_COLL_GATHER && hk_world.rank != call->root) {
        const char *place = placed ? receive(call->root, take(sizeof(uint64_t)), sizeof(uint64_t))->to : NULL;
        end_round();
        add(HK_STEP_SEND, call->root, NULL, call->in, call->bytes)->left = place;
        return;
    }
    if (kind == HK_COLL_SCATTER && hk_world.rank != call->root) {
        receive(call->root, call->out, call->bytes);
        return;
    }
    bool many_in = kind == HK_COLL_SCATTER || kind == HK_COLL_ALLTOALL || kind == HK_COLL_ALLTOALLV,
         many_out = kind != HK_COLL_SCATTER;
    if (many_in)
        exchange_blocks(HK_STEP_SEND, call->in, in, false);
    else if (kind != HK_COLL_GATHER)
        send_to_all(shared(call->in, call->in_bytes), call->in_bytes);
    for (size_t i = 0; many_in && many_out && i < schedule.count; i++) schedule.steps[i].spread = true;
    copy(at(call->out, many_out ? start_of(out, hk_world.rank) : 0),
         at(call->in, many_in ? start_of(in, hk_world.rank) : 0),
         many_in ? size_of(in, hk_world.rank) : call->in_bytes);
    if (many_out) exchange_blocks(HK_STEP_RECEIVE, call->out, out, false);
}

/* ---- Combining numbers ---- */

/* Combines the data of the PEs below `end`, in order. The result up to PE p goes to `to` + p * `stride`. */
static void fold_in_order(char *to, size_t stride, const char *mine, size_t bytes, int end) {
    const char *left = NULL;
    for (int pe = 0; pe < end; pe++, to = at(to, stride)) {
        if (pe == 0 && hk_world.rank == 0 && end > 1 && !stride) {
            left = mine;
            continue;
        }
        hk_step *step = pe == hk_world.rank ? copy(to, mine, bytes) : receive(pe, to, bytes);
        step->chained = left && left != mine;
        step->left = left;
        left = to;
    }
}

/* How many PEs' data goes into the result that `pe` gets. */
static int sources_of(const hk_collective_call *call, int pe) {
    if (call->kind == HK_COLL_SCAN || call->kind == HK_COLL_EXSCAN) return pe + (call->kind == HK_COLL_SCAN);
    return call->kind == HK_COLL_ALLREDUCE || pe == call->root ? hk_world.size : 0;
}

static void plan_whole(const hk_collective_call *call) {
    for (int k = 1; k < hk_world.size; k++)
        if (hk_world.rank < sources_of(call, ahead(k))) send(ahead(k), call->in, call->bytes);
    int sources = sources_of(call, hk_world.rank);
    if (!sources) return;
    char *result = call->out == call->in && hk_world.size > 1 ? take(call->bytes) : call->out;
    fold_in_order(result, 0, call->in, call->bytes, sources);
    end_round();
    if (result != call->out) copy(call->out, result, call->bytes);
}

/* Each PE combines one slice of everybody's input, and hands out the results. */
static void plan_sliced(const hk_collective_call *call) {
    layout slices = slices_of(call->bytes);
    size_t start = start_of(slices, hk_world.rank), bytes = size_of(slices, hk_world.rank);
    size_t stride = call->kind == HK_COLL_SCAN || call->kind == HK_COLL_EXSCAN ? slices.each : 0;
    int sources = sources_of(call, hk_world.rank);
    bool in_out = !stride && sources && call->out != call->in &&
                  (call->kind == HK_COLL_REDUCE || hk_is_symmetric(call->out, call->bytes) || !fits_heap(bytes));
    char *results = in_out ? call->out + start : take(stride ? stride * (size_t)hk_world.size : bytes);

    exchange_blocks(HK_STEP_SEND, call->in, slices, true);
    if (bytes) fold_in_order(results, stride, call->in + start, bytes, hk_world.size);
    end_round();
    for (int k = 1; k < hk_world.size && bytes; k++) {
        int theirs = sources_of(call, ahead(k));
        if (theirs) send(ahead(k), at(results, (size_t)(theirs - 1) * stride), bytes);
    }
    if (!sources) return;
    copy(call->out + start, at(results, (size_t)(sources - 1) * stride), bytes);
    exchange_blocks(HK_STEP_RECEIVE, call->out, slices, true);
}

/* ---- On the board ---- */

/* Pins `own` bytes, of which at most `most` are on any sheet, and waits for the others. */
static void meet(const char *from, size_t own, size_t most, size_t wanted_at, size_t wanted_bytes) {
    hk_step *step = add(HK_STEP_MEET, 0, NULL, from, most);
    step->moved = own;
    step->wanted_at = (uint32_t)wanted_at;
    step->wanted_bytes = (uint32_t)wanted_bytes;
    end_round();
}

static void fold_sheets(char *to, size_t sheet_bytes, size_t start, size_t bytes) {
    for (int pe = 1; pe < hk_world.size; pe++)
        copy(to, hk_board_sheet(pe, 1, sheet_bytes) + start, bytes)->left =
            pe == 1 ? hk_board_sheet(0, 1, sheet_bytes) + start : to;
    end_round();
}

static void plan_allreduce_on_board(const hk_collective_call *call) {
    bool whole = call->bytes <= WHOLE_SHEET_BYTES;
    layout slices = slices_of(call->bytes);
    size_t start = whole ? 0 : start_of(slices, hk_world.rank);
    size_t bytes = whole ? call->bytes : size_of(slices, hk_world.rank);
    meet(call->in, call->bytes, call->bytes, start, bytes);
    fold_sheets(at(call->out, start), call->bytes, start, bytes);
    if (whole) return;
    meet(call->out + start, bytes, slices.each, 0, slices.each);
    for (int k = 1; k < hk_world.size; k++)
        copy(call->out + start_of(slices, ahead(k)), hk_board_sheet(ahead(k), 2, slices.each),
             size_of(slices, ahead(k)));
}

/* An allgather or an alltoall; or a barrier, which has no bytes. */
static void plan_blocks_on_board(const hk_collective_call *call) {
    size_t start = call->kind == HK_COLL_ALLTOALL ? (size_t)hk_world.rank * call->bytes : 0;
    meet(call->in, call->in_bytes, call->in_bytes, start, call->bytes);
    for (int pe = 0; pe < hk_world.size && call->bytes; pe++)
        copy(call->out + (size_t)pe * call->bytes, hk_board_sheet(pe, 1, call->in_bytes) + start, call->bytes);
}

static bool fits_board(const hk_collective_call *call) {
    bool from_all = call->kind == HK_COLL_BARRIER || call->kind == HK_COLL_ALLGATHER ||
                    call->kind == HK_COLL_ALLTOALL || call->kind == HK_COLL_ALLREDUCE;
    bool long_blocks = call->kind == HK_COLL_ALLGATHER && call->bytes > SHEET_BLOCK_BYTES;
    return from_all && !long_blocks && call->in_bytes <= HK_SHEET_BYTES && hk_board_is_usable();
}

/* ---- The choice ---- */

static void plan_identity(const hk_collective_call *call) {
    hk_scan_job job;
    hk_scan_options options = {.size = sizeof options, .op = call->op};
    if (!call->bytes || hk_scan_plan(NULL, call->dtype, 0, NULL, &options, false, &job) != HK_OK) return;
    char *identity = take(sizeof(uint64_t));
    if (scratch.status == HK_OK) hk_store_decoded(job.encoding, call->dtype, identity, 0, hk_empty_result(&job));
    end_round();
    add(HK_STEP_FILL, (int)hk_dtype_bytes(call->dtype), call->out, identity, call->bytes);
}

static void plan_combining(const hk_collective_call *call) {
    schedule.fold = HK_ISA_PICK(hk_folds)->of[call->dtype][call->op];
    if (fits_board(call))
        plan_allreduce_on_board(call);
    else if (call->bytes * (size_t)hk_world.size <= WHOLE_BYTES || hk_world.size == 1)
        plan_whole(call);
    else
        plan_sliced(call);
    if (call->kind == HK_COLL_EXSCAN && hk_world.rank == 0) plan_identity(call);
}

static void plan_widened(const hk_collective_call *call) {
    hk_collective_call wide = *call;
    wide.dtype = HK_FLOAT32;
    wide.in_bytes = wide.bytes *= 2;
    wide.in = wide.out = take(wide.bytes);
    schedule.dtype = call->dtype;
    add(HK_STEP_WIDEN, 0, wide.out, call->in, call->bytes);
    end_round();
    plan_combining(&wide);
    end_round();
    add(HK_STEP_NARROW, 0, call->out, wide.out, call->out_bytes);
}

hk_status hk_schedule_plan(const hk_collective_call *call, hk_schedule **planned) {
    schedule.count = 0;
    scratch.status = HK_OK;
    if (call->kind < HK_COLL_REDUCE && fits_board(call))
        plan_blocks_on_board(call);
    else if (call->kind == HK_COLL_BARRIER || call->kind == HK_COLL_LEAVE)
        plan_barrier(call->kind == HK_COLL_BARRIER ? FAN_OUT : hk_world.size);
    else if (call->kind == HK_COLL_BROADCAST)
        plan_broadcast(call);
    else if (call->kind < HK_COLL_REDUCE)
        plan_blocks(call);
    else if (hk_dtype_bytes(call->dtype) == 2)
        plan_widened(call);
    else
        plan_combining(call);
    end_round();
    *planned = &schedule;
    return scratch.status;
}
