/* A read through the ring. The batch is cut into packets; as each reply comes, its packet takes the next keys. */
#include "resident/service.h"

#ifndef T_MOST
#define T_MOST 16384
#endif
enum {
    /* Past these, a launch on mapped memory is quicker. */
    MOST_KEYS = T_MOST,
    MOST_ROW_BYTES = 256 << 10,
    MOST_PACKETS = 48, /* leaves some for other threads */
    LONGEST_KEY = (HK_PACKET_ROOM - 1) * 8,
    REPLY_BYTES_A_WARP = 2048,
    STRING_ROWS_A_PACKET = 8,
};

typedef struct {
    hk_resident *service;
    const hk_shape *shape;
    const hk_hash_state *state;
    hk_batch *batch;
    bool with_rows, too_long;
    size_t keys_a_packet, sent, string_bytes;
} read_call;

typedef struct {
    hk_ticket ticket;
    size_t first;
    unsigned keys;
} flight;

static uint64_t take_packets(hk_resident *service, size_t wanted) {
    uint64_t held = atomic_load_explicit(&service->held, memory_order_relaxed), taken;
    unsigned steps = 0;
    do {
        for (; held == UINT64_MAX; held = service->held) hk_back_off(&steps);
        uint64_t rest = ~held;
        for (size_t i = 0; i < wanted; i++) rest &= rest - 1;
        taken = ~held ^ rest;
    } while (!atomic_compare_exchange_weak(&service->held, &held, held | taken));
    if (taken & ~atomic_load_explicit(&service->recent_packets, memory_order_relaxed)) service->recent_packets |= taken;
    return taken;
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
    for (size_t i = 0; i < fitting; i++) {
        size_t length = (size_t)(offsets[i + 1] - offsets[i]);
        ((uint8_t *)room)[i] = (uint8_t)length;
        for (size_t at = 0; at < length; at += 8)
            room[words++] = hk_load_word((const uint8_t *)strings->data + offsets[i] + at, length - at);
    }
    return words;
}

static flight send_next(read_call *call, unsigned packet) {
    uint64_t request[HK_PACKET_WORDS];
    flight next = {.first = call->sent, .keys = (unsigned)hk_min(call->keys_a_packet, call->batch->n - call->sent)};
    size_t each = call->shape->key_bytes, words = next.keys * each / 8;
    const uint8_t *keys = call->batch->keys.data;
    if (words == HK_PACKET_ROOM) {
        memcpy(request + HK_LEAD_WORDS, keys + next.first * each, HK_PACKET_ROOM * sizeof *request);
    } else {
        memset(request, 0, sizeof request);
        if (each) memcpy(request + HK_LEAD_WORDS, keys + next.first * each, words * 8);
        if (!each) words = pack_strings(&call->batch->keys, next.first, &next.keys, request + HK_LEAD_WORDS);
    }
    request[1] = hk_header(call->state, HK_LEAD_WORDS + (unsigned)words, next.keys, call->with_rows);
    hk_ring *ring = call->service->ring;
    bool is_long = hk_reply_is_long(call->shape, next.keys, call->with_rows);
    next.ticket =
        hk_packet_send(call->service, packet, request, is_long ? ring->long_replies[packet] : ring->replies[packet]);
    call->sent += next.keys;
    return next;
}

static void unpack_rows(const read_call *call, const flight *landed, uint32_t found) {
    size_t bytes = call->shape->row_bytes, words = hk_words_for(bytes);
    const uint64_t *from = landed->ticket.reply + HK_LEAD_WORDS;
    uint8_t *to = (uint8_t *)call->batch->rows.data + landed->first * bytes;
    if (bytes % 8 == 0)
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
        keys = hk_max(HK_PACKET_ROOM * 8 / (hk_pad_to_word(batch->keys.size / batch->n + 1)), 1);
    }
    if (batch->rows.offsets) return batch->n > MOST_KEYS / 4 ? 0 : hk_min(keys, STRING_ROWS_A_PACKET);
    if (hk_words_for(row_bytes) > HK_LONG_REPLY_WORDS - HK_LEAD_WORDS) return 0;
    return row_bytes * keys <= REPLY_BYTES_A_WARP ? keys : hk_max(REPLY_BYTES_A_WARP / row_bytes, 1);
}

hk_status hk_resident_read(hk_resident *service, const hk_hash_index *index, hk_batch *batch, bool *served) {
    read_call call = {.service = service, .shape = &index->table.shape, .state = index->state, .batch = batch};
    call.with_rows = hk_column_is_used(&batch->rows);
    *served = !service->abandoned && (call.keys_a_packet = plan_packets(&call));
    if (!*served) return HK_OK;

    flight flights[MOST_PACKETS];
    size_t lanes = 0;
    uint64_t taken = take_packets(service, hk_min(hk_ceil_div(batch->n, call.keys_a_packet), MOST_PACKETS));
    for (uint64_t rest = taken; rest && call.sent < batch->n; rest &= rest - 1)
        flights[lanes++] = send_next(&call, (unsigned)__builtin_ctzll(rest));
    hk_status status = HK_OK;
    for (size_t lane = 0, flying = lanes; flying; lane = lane + 1 == lanes ? 0 : lane + 1) {
        if ((status = hk_packet_await(service, &flights[lane].ticket, 0)) != HK_OK) break;
#ifndef T_NO_HOST_PREFETCH
        for (size_t at = 0; at < HK_PACKET_WORDS; at += 8)
            __builtin_prefetch(flights[lane + 4 < lanes ? lane + 4 : (lane + 4) % lanes].ticket.reply + at);
#endif
        unpack(&call, &flights[lane]);
        if (call.sent < batch->n && !call.too_long)
            flights[lane] = send_next(&call, flights[lane].ticket.packet);
        else
            flying--;
    }
    service->held &= ~taken;
    *served = status != HK_OK || !call.too_long;
    if (status != HK_OK || call.too_long || !batch->rows.offsets) return status;
    size_t capacity = batch->rows.size;
    batch->rows.offsets[0] = 0;
    batch->rows.size = call.string_bytes;
    return call.string_bytes > capacity ? HK_ESPACE : HK_OK;
}
