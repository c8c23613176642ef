/* A read through the ring. The batch is cut into packets; as each reply comes, its packet takes the next keys. */
#include "resident/service.h"

enum {
    /* Past these, a launch on mapped memory is quicker. */
    MOST_KEYS = 8192,
    MOST_ROW_BYTES = 128 << 10,

    LONGEST_KEY = (HK_PACKET_ROOM - 1) * 8,
    REPLY_BYTES_A_WARP = 2048,
    STRING_ROWS_A_PACKET = 8,
};

typedef struct {
    hk_resident *service;
    const hk_shape *shape;
    const hk_hash_state *state;
    hk_batch *batch;
    bool with_rows, is_solo, too_long;
    size_t keys_a_packet, sent, string_bytes;
} read_call;

typedef struct {
    hk_ticket ticket;
    size_t first;
    unsigned keys;
} flight;

/* How many packets of a kind may be taken. If no lease is running, the next will serve whatever is wanted. */
static unsigned usable(hk_resident *service, hk_width *width, unsigned all) {
    return hk_lease_is_running(service) ? atomic_load_explicit(&width->served, memory_order_relaxed) : all;
}

/* A thread keeps to the packet that it had last, so that no cache line moves between cores. */
static unsigned take_solo(hk_resident *service) {
    static _Thread_local unsigned last;
    for (unsigned steps = 0, tried = 1, packet = last;; packet++, tried++) {
        unsigned count = usable(service, &service->solo, HK_SOLO_PACKETS);
        if (packet >= count) packet = 0;
        if (!service->packets[packet].held && !atomic_exchange(&service->packets[packet].held, true)) {
            hk_width_want(&service->solo, packet + 1);
            return last = packet;
        }
        /* Threads that collide need more packets than there are, or will soon settle. */
        if (tried == 1) hk_width_want(&service->solo, (unsigned)hk_min(service->solo.served + 4, HK_SOLO_PACKETS));
        if (tried >= count) hk_back_off(&steps);
    }
}

/* Takes at least one, and returns a bit for each. */
static uint64_t take_from_pool(hk_resident *service, size_t count) {
    for (unsigned steps = 0;; hk_back_off(&steps)) {
        uint64_t held = atomic_load_explicit(&service->pool_held, memory_order_relaxed), rest = ~held;
        for (size_t i = 0; i < count; i++) rest &= rest - 1;
        uint64_t wanted = ~held ^ rest,
                 taken = wanted & UINT64_MAX >> (64 - usable(service, &service->pool, HK_POOL_PACKETS));
        hk_width_want(&service->pool, wanted ? 64 - (unsigned)__builtin_clzll(wanted) : HK_POOL_PACKETS);
        if (taken && atomic_compare_exchange_strong(&service->pool_held, &held, held | taken)) return taken;
    }
}

/* Returns the words used; *keys falls to as many as fit. */
static size_t pack_strings(const hk_bytes *strings, size_t first, unsigned *keys, uint64_t *room) {
    const int64_t *offsets = strings->offsets + first;
    size_t words = 0, fitting = 0;
    for (; fitting < *keys; fitting++) {
        size_t more = hk_words_for((size_t)(offsets[fitting + 1] - offsets[fitting]));
        if (hk_words_for(fitting + 1) + words + more > HK_PACKET_ROOM) break;
        words += more;
    }
    *keys = (unsigned)fitting;
    words = hk_words_for(fitting);
    room[words - 1] = 0;
    for (size_t i = 0; i < fitting; i++) {
        size_t length = (size_t)(offsets[i + 1] - offsets[i]);
        ((uint8_t *)room)[i] = (uint8_t)length;
        for (size_t at = 0; at < length; at += 8)
            room[words++] = hk_load_word((const uint8_t *)strings->data + offsets[i] + at, length - at);
    }
    return words;
}

static flight send_next(read_call *call, unsigned packet) {
    flight next = {.first = call->sent, .keys = (unsigned)hk_min(call->keys_a_packet, call->batch->n - call->sent)};
    size_t each = call->shape->key_bytes / 8, words = next.keys * each;
    uint64_t strings[HK_PACKET_ROOM];
    const uint64_t *payload = each ? (const uint64_t *)call->batch->keys.data + next.first * each : strings;
    if (!each) words = pack_strings(&call->batch->keys, next.first, &next.keys, strings);
    uint64_t header = hk_header(call->state, HK_LEAD_WORDS + (unsigned)words, next.keys, call->with_rows);
    hk_ring *ring = call->service->ring;
    bool is_long = hk_reply_is_long(call->shape, next.keys, call->with_rows);
    next.ticket = hk_packet_send(call->service, packet, header, payload,
                                 is_long ? ring->long_replies[packet] : ring->replies[packet], !call->is_solo);
    call->sent += next.keys;
    return next;
}

static void unpack_rows(const read_call *call, const flight *landed, uint32_t found) {
    size_t bytes = call->shape->row_bytes, words = hk_words_for(bytes);
    const uint64_t *from = landed->ticket.reply + HK_LEAD_WORDS;
    uint8_t *to = (uint8_t *)call->batch->rows.data + landed->first * bytes;
    if (landed->keys * bytes == HK_PACKET_ROOM * sizeof *from && bytes % 8 == 0) /* a fixed size needs no call */
        memcpy(to, from, HK_PACKET_ROOM * sizeof *from);
    else if (bytes % 8 == 0)
        memcpy(to, from, landed->keys * bytes);
    else if (bytes < 8)
        for (size_t i = 0; i < landed->keys; i++) hk_store_word(to + i * bytes, bytes, from[i]);
    else
        for (size_t i = 0; i < landed->keys; i++) memcpy(to + i * bytes, from + i * words, bytes);
    if (!call->batch->fill) return; /* A miss came as zeros. */
    for (uint32_t missed = ~found & ((1u << landed->keys) - 1); missed; missed &= missed - 1)
        hk_row_fill(to + hk_lowest_bit(missed) * bytes, bytes, call->batch->fill);
}

/* Past the capacity, strings are only measured. */
static void unpack_strings(read_call *call, const flight *landed) {
    const hk_bytes *rows = &call->batch->rows;
    const uint32_t *lengths = (const uint32_t *)(landed->ticket.reply + HK_LEAD_WORDS);
    const uint64_t *from = landed->ticket.reply + HK_LEAD_WORDS + (landed->keys + 1) / 2;
    for (size_t i = 0; i < landed->keys; from += hk_words_for(lengths[i++])) {
        if (lengths[i] && call->string_bytes + lengths[i] <= rows->size)
            memcpy((uint8_t *)rows->data + call->string_bytes, from, lengths[i]);
        rows->offsets[landed->first + i + 1] = (int64_t)(call->string_bytes += lengths[i]);
    }
}

static void unpack(read_call *call, const flight *landed) {
    uint64_t lead = landed->ticket.reply[1];
    call->too_long |= lead >> 32 == HK_REPLY_TOO_LONG;
    if (call->too_long) return;
    if (call->batch->mask) hk_bits_to_bytes(call->batch->mask + landed->first, lead, landed->keys);
    if (call->batch->rows.offsets)
        unpack_strings(call, landed);
    else if (call->with_rows)
        unpack_rows(call, landed, (uint32_t)lead);
}

/* How many keys to put in a packet; 0 if the batch is not for the ring. */
static size_t plan_packets(const read_call *call) {
    const hk_batch *batch = call->batch;
    size_t row_bytes = call->with_rows ? call->shape->row_bytes : 0, keys = HK_PACKET_ROOM;
    if (call->shape->key_bytes) keys = HK_PACKET_ROOM * 8 / call->shape->key_bytes;
    if (batch->n * HK_PACKET_ROOM > MOST_KEYS * keys || batch->n * row_bytes > MOST_ROW_BYTES) return 0;
    if (!call->shape->key_bytes) {
        for (size_t i = 0; i < batch->n; i++)
            if (batch->keys.offsets[i + 1] - batch->keys.offsets[i] > LONGEST_KEY) return 0;
        keys = hk_max(HK_PACKET_ROOM * batch->n / (batch->keys.size / 8 + batch->n), 1);
    }
    if (batch->rows.offsets) return batch->n > MOST_KEYS / 2 ? 0 : hk_min(keys, STRING_ROWS_A_PACKET);
    if (hk_words_for(row_bytes) > HK_LONG_REPLY_WORDS - HK_LEAD_WORDS) return 0;
    return row_bytes ? hk_min(keys, hk_max(REPLY_BYTES_A_WARP / row_bytes, 1)) : keys;
}

hk_status hk_resident_read(hk_resident *service, const hk_hash_index *index, hk_batch *batch, bool *served) {
    read_call call = {.service = service, .shape = &index->table.shape, .state = index->state, .batch = batch};
    call.with_rows = hk_column_is_used(&batch->rows);
    *served = !service->abandoned && (call.keys_a_packet = plan_packets(&call));
    if (!*served) return HK_OK;

    flight flights[HK_POOL_PACKETS];
    size_t lanes = 0;
    size_t packets = hk_ceil_div(batch->n, call.keys_a_packet);
    call.is_solo = packets == 1;
    uint64_t taken = call.is_solo ? 0 : take_from_pool(service, hk_min(packets, HK_POOL_PACKETS));
    if (call.is_solo) flights[lanes++] = send_next(&call, take_solo(service));
    for (uint64_t rest = taken; rest && call.sent < batch->n; rest &= rest - 1)
        flights[lanes++] = send_next(&call, HK_SOLO_PACKETS + (unsigned)__builtin_ctzll(rest));
    hk_status status = HK_OK;
    for (size_t lane = 0, flying = lanes; flying; lane = lane + 1 == lanes ? 0 : lane + 1) {
        if ((status = hk_packet_await(service, &flights[lane].ticket, 0)) != HK_OK) break;
        unpack(&call, &flights[lane]);
        if (call.sent < batch->n && !call.too_long)
            flights[lane] = send_next(&call, flights[lane].ticket.packet);
        else
            flying--;
    }
    if (call.is_solo)
        atomic_store_explicit(&service->packets[flights[0].ticket.packet].held, false, memory_order_release);
    if (taken) service->pool_held &= ~taken;
    *served = status != HK_OK || !call.too_long;
    if (status != HK_OK || call.too_long || !batch->rows.offsets) return status;
    size_t capacity = batch->rows.size;
    batch->rows.offsets[0] = 0;
    batch->rows.size = call.string_bytes;
    return call.string_bytes > capacity ? HK_ESPACE : HK_OK;
}
