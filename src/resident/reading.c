#include "resident/reading.h"

enum {
    /* Past these, a launch on mapped memory is quicker. */
    MOST_KEYS = 8192,
    MOST_ROW_BYTES = 128 << 10,

    LONGEST_KEY = (HK_PACKET_ROOM - 1) * 8,
    REPLY_WORDS_A_WARP = 256,
    STRING_ROWS_A_PACKET = 8,
    STRING_REPLY_WORDS = 1024,
    LINE_WORDS = 8,
};

bool hk_read_is_small(const hk_shape *shape, const hk_batch *batch) {
    size_t row_bytes = hk_column_is_used(&batch->rows) ? shape->row_bytes : 0;
    return batch->n * hk_max(shape->key_bytes / 8, batch->rows.offsets ? 2 : 1) <= MOST_KEYS &&
           batch->n * row_bytes <= MOST_ROW_BYTES;
}

/* How many keys a request is likely to hold; 0 if one of them is too long for any. */
static size_t keys_that_fit(const hk_shape *shape, const hk_batch *batch) {
    if (shape->key_bytes) return shape->key_bytes == 8 ? HK_PACKET_ROOM : HK_PACKET_ROOM / 2;
    for (size_t i = 0; i < batch->n; i++)
        if (batch->keys.offsets[i + 1] - batch->keys.offsets[i] > LONGEST_KEY) return 0;
    return hk_max(HK_PACKET_ROOM * batch->n / (batch->keys.size / 8 + batch->n), 1);
}

bool hk_reading_plan(hk_reading *self, const hk_shape *shape, uint64_t target, hk_batch *batch) {
    self->shape = shape;
    self->target = target;
    self->batch = batch;
    self->with_rows = hk_column_is_used(&batch->rows);
    size_t words_a_key = hk_reply_lengths_at(shape, batch->lookup, 1) - HK_LEAD_WORDS +
                         (self->with_rows ? hk_words_for(shape->row_bytes) : 0);
    size_t keys = hk_min(keys_that_fit(shape, batch), batch->rows.offsets ? STRING_ROWS_A_PACKET : HK_PACKET_ROOM);
    if (keys * words_a_key > REPLY_WORDS_A_WARP) keys = hk_max(REPLY_WORDS_A_WARP / words_a_key, 1);
    self->keys_a_packet = keys;
    size_t words = batch->rows.offsets ? STRING_REPLY_WORDS : HK_LEAD_WORDS + hk_min(keys, batch->n) * words_a_key;
    for (self->place = 0; hk_place_words(&self->ring, self->place) < words; self->place++)
        if (self->place == self->ring.last_place) return false;
    return keys;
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

static void send_next(hk_reading *self, unsigned lane) {
    const hk_batch *batch = self->batch;
    hk_flight *next = &self->flights[lane];
    next->first = self->sent;
    next->keys = (unsigned)hk_min(self->keys_a_packet, batch->n - self->sent);
    size_t each = self->shape->key_bytes / 8, words = next->keys * each;
    uint64_t strings[HK_PACKET_ROOM];
    const uint64_t *payload = each ? (const uint64_t *)batch->keys.data + next->first * each : strings;
    if (!each) words = pack_strings(&batch->keys, next->first, &next->keys, strings);
    uint64_t header = hk_header_theme(self->target, self->place, self->batch->lookup, self->with_rows) +
                      hk_header_sizes(next->keys, HK_LEAD_WORDS + words);
    next->ticket = hk_packet_send(self->ring.requests + (size_t)lane * HK_PACKET_WORDS, ++self->packets[lane].sequence,
                                  header, payload, hk_place_of(&self->ring, lane, self->place), self->streaming);
    self->sent += next->keys;
    self->flying |= 1ull << lane;
    self->has_news = true;
}

static void fill_lanes(hk_reading *self) {
    uint64_t lanes = self->lanes & hk_first_lanes(hk_place_lanes(self->place));
    for (; lanes && self->sent < self->batch->n; lanes &= lanes - 1) send_next(self, (unsigned)__builtin_ctzll(lanes));
}

void hk_reading_start(hk_reading *self, hk_packet_state *packets, uint64_t lanes, bool to_gpu) {
    self->packets = packets;
    self->lanes = lanes;
    self->streaming = to_gpu && lanes != 1;
    self->flying = self->sent = self->landed = self->string_bytes = self->setback = 0;
    fill_lanes(self);
}

static void unpack_rows(const hk_reading *self, const hk_flight *landed, const uint64_t *from, uint32_t found) {
    const hk_batch *batch = self->batch;
    size_t bytes = self->shape->row_bytes, words = hk_words_for(bytes);
    uint8_t *to = (uint8_t *)batch->rows.data + landed->first * bytes;
    if (landed->keys * bytes == HK_PACKET_ROOM * sizeof *from && bytes % 8 == 0) /* a fixed size needs no call */
        memcpy(to, from, HK_PACKET_ROOM * sizeof *from);
    else if (bytes % 8 == 0)
        memcpy(to, from, landed->keys * bytes);
    else if (bytes < 8)
        for (size_t i = 0; i < landed->keys; i++) hk_store_word(to + i * bytes, bytes, from[i]);
    else
        for (size_t i = 0; i < landed->keys; i++) memcpy(to + i * bytes, from + i * words, bytes);
    if (!batch->fill) return; /* A miss came as zeros. */
    for (uint32_t missed = ~found & ((1u << landed->keys) - 1); missed; missed &= missed - 1)
        hk_row_fill(to + (size_t)__builtin_ctz(missed) * bytes, bytes, batch->fill);
}

/* Past the capacity, strings are only measured. */
static void unpack_strings(hk_reading *self, const hk_flight *landed, const uint64_t *from) {
    const hk_bytes *rows = &self->batch->rows;
    const uint32_t *lengths = (const uint32_t *)from;
    from += (landed->keys + 1) / 2;
    for (size_t i = 0; i < landed->keys; from += hk_words_for(lengths[i++])) {
        if (lengths[i] && self->string_bytes + lengths[i] <= rows->size)
            memcpy((uint8_t *)rows->data + self->string_bytes, from, lengths[i]);
        rows->offsets[landed->first + i + 1] = (int64_t)(self->string_bytes += lengths[i]);
    }
}

static void unpack(hk_reading *self, const hk_flight *landed) {
    const hk_batch *batch = self->batch;
    const uint64_t *reply = landed->ticket.reply;
    const uint64_t *rest = reply + hk_reply_lengths_at(self->shape, batch->lookup, landed->keys);
    size_t key_bytes = self->shape->key_bytes;
    if (batch->mask) hk_bits_to_bytes(batch->mask + landed->first, reply[1], landed->keys);
    if (batch->nearest)
        memcpy((uint8_t *)batch->nearest + landed->first * key_bytes, reply + HK_LEAD_WORDS, landed->keys * key_bytes);
    if (batch->rows.offsets)
        unpack_strings(self, landed, rest);
    else if (self->with_rows)
        unpack_rows(self, landed, rest, (uint32_t)reply[1]);
    self->landed += landed->keys;
}

/* Replies are taken in any order, so that a key with a long search holds up no other packet. Only strings, which go end
 * to end, must wait their turn. */
static bool take_reply(hk_reading *self, unsigned lane) {
    const hk_flight *flight = &self->flights[lane];
    if (self->batch->rows.offsets && flight->first != self->landed && !self->setback) return false;
    if (!hk_reply_is_whole(&flight->ticket, self->packets[lane].sequence, 0, hk_place_words(&self->ring, self->place)))
        return false;
    uint32_t words = (uint32_t)(flight->ticket.reply[1] >> 32);
    if (!self->setback && words >= HK_REPLY_REFUSED) self->setback = words;
    if (!self->setback) unpack(self, flight);
    self->flying &= ~(1ull << lane);
    if (!self->setback && self->sent < self->batch->n) send_next(self, lane);
    return true;
}

/* Asks again for the strings that did not fit, fewer to a packet, in fewer packets with longer replies. */
static void widen(hk_reading *self) {
    self->place = (unsigned)hk_min(self->place + 2, self->ring.last_place);
    self->keys_a_packet = hk_max(self->keys_a_packet / 4, 1);
    self->sent = self->landed;
    self->setback = 0;
    fill_lanes(self);
}

bool hk_reading_advance(hk_reading *self) {
    uint64_t begun = 0;
    for (uint64_t rest = self->flying; rest; rest &= rest - 1) { /* a pass of its own, so that the misses overlap */
        const hk_ticket *ticket = &self->flights[__builtin_ctzll(rest)].ticket;
        if (!hk_reply_has_begun(ticket)) continue;
        begun |= rest & -rest;
        for (size_t at = LINE_WORDS; self->streaming && at < HK_PACKET_WORDS; at += LINE_WORDS)
            __builtin_prefetch(ticket->reply + at);
    }
    bool moved = false;
    for (; begun; begun &= begun - 1) moved |= take_reply(self, (unsigned)__builtin_ctzll(begun));
    if (!self->flying && self->setback == HK_REPLY_TOO_LONG && self->batch->rows.offsets &&
        self->place < self->ring.last_place)
        widen(self);
    return moved;
}

hk_status hk_reading_finish(const hk_reading *self) {
    hk_bytes *rows = &self->batch->rows;
    if (!rows->offsets) return HK_OK;
    size_t capacity = rows->size;
    rows->offsets[0] = 0;
    rows->size = self->string_bytes;
    return rows->size > capacity ? HK_ESPACE : HK_OK;
}
