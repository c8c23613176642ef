/* Packing and unpacking, which take most of a large read's time. Full packets get straight-line code of their own. */
#include "resident/reading.h"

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

HK_HD void send_keys(hk_reading *self, unsigned lane, unsigned keys, const uint64_t *payload, size_t words,
                     bool streaming) {
    uint64_t header = hk_header_theme(self->target, self->place, self->batch->lookup, self->with_rows) +
                      hk_header_sizes(keys, HK_LEAD_WORDS + words);
    hk_ticket ticket =
        hk_packet_send(self->ring.requests + (size_t)lane * HK_PACKET_WORDS, ++self->packets[lane].sequence, header,
                       payload, words, hk_place_of(&self->ring, lane, self->place), streaming);
    self->flights[lane] = (hk_flight){ticket, self->sent, keys};
    self->sent += keys;
    self->flying |= 1ull << lane;
    self->has_news = true;
}

static __attribute__((noinline)) void send_any(hk_reading *self, unsigned lane, unsigned keys) {
    size_t each = self->shape->key_bytes / 8;
    uint64_t strings[HK_PACKET_ROOM];
    size_t words = each ? keys * each : pack_strings(&self->batch->keys, self->sent, &keys, strings);
    const uint64_t *payload = each ? (const uint64_t *)self->batch->keys.data + self->sent * each : strings;
    send_keys(self, lane, keys, payload, words, self->streaming);
}

HK_HD void send_next(hk_reading *self, unsigned lane) {
    unsigned keys = (unsigned)hk_min(self->keys_a_packet, self->batch->n - self->sent);
    if (keys == HK_PACKET_ROOM && self->shape->key_bytes && self->streaming)
        send_keys(self, lane, HK_PACKET_ROOM, (const uint64_t *)self->batch->keys.data + self->sent, HK_PACKET_ROOM,
                  true);
    else
        send_any(self, lane, keys);
}

static void fill_lanes(hk_reading *self) {
    uint64_t lanes = self->lanes & hk_first_lanes(hk_place_lanes(self->place));
    for (; lanes && self->sent < self->batch->n; lanes &= lanes - 1) send_next(self, (unsigned)__builtin_ctzll(lanes));
}

HK_HD void unpack_rows(const hk_batch *batch, size_t first, unsigned keys, size_t bytes, const uint64_t *from,
                       uint32_t found) {
    uint8_t *to = (uint8_t *)batch->rows.data + first * bytes;
    if (bytes % 8 == 0)
        memcpy(to, from, keys * bytes);
    else if (bytes < 8)
        for (size_t i = 0; i < keys; i++) hk_store_word(to + i * bytes, bytes, from[i]);
    else
        for (size_t i = 0; i < keys; i++) memcpy(to + i * bytes, from + i * hk_words_for(bytes), bytes);
    if (!batch->fill) return; /* A miss came as zeros. */
    for (uint32_t missed = ~found & ((1u << keys) - 1); missed; missed &= missed - 1)
        hk_row_fill(to + (size_t)__builtin_ctz(missed) * bytes, bytes, batch->fill);
}

/* Past the capacity, strings are only measured. A length that leads out of the reply counts as a refusal. */
static void unpack_strings(hk_reading *self, const hk_flight *landed, const uint64_t *from) {
    const hk_bytes *rows = &self->batch->rows;
    const uint32_t *lengths = (const uint32_t *)from;
    from += (landed->keys + 1) / 2;
    const uint64_t *end = landed->ticket.reply + hk_place_words(&self->ring, self->place);
    for (size_t i = 0; i < landed->keys; i++) {
        size_t length = __atomic_load_n(&lengths[i], __ATOMIC_RELAXED);
        if (hk_words_for(length) > (size_t)(end - from)) {
            self->setback = HK_REPLY_REFUSED;
            return;
        }
        if (length && self->string_bytes + length <= rows->size)
            memcpy((uint8_t *)rows->data + self->string_bytes, from, length);
        rows->offsets[landed->first + i + 1] = (int64_t)(self->string_bytes += length);
        from += hk_words_for(length);
    }
}

static void unpack(hk_reading *self, const hk_flight *landed, uint32_t found) {
    const hk_batch *batch = self->batch;
    const uint64_t *reply = landed->ticket.reply;
    const uint64_t *rest = reply + hk_reply_lengths_at(self->shape, batch->lookup, landed->keys);
    size_t key_bytes = self->shape->key_bytes;
    if (batch->mask) hk_bits_to_bytes(batch->mask + landed->first, found, landed->keys);
    if (batch->nearest)
        memcpy((uint8_t *)batch->nearest + landed->first * key_bytes, reply + HK_LEAD_WORDS, landed->keys * key_bytes);
    if (batch->rows.offsets)
        unpack_strings(self, landed, rest);
    else if (self->with_rows)
        unpack_rows(batch, landed->first, landed->keys, self->shape->row_bytes, rest, found);
    self->landed += landed->keys;
}

/* Only strings, which go end to end, must wait their turn. */
static __attribute__((noinline)) bool take_any(hk_reading *self, const hk_flight *flight, uint64_t sequence,
                                               uint64_t lead) {
    if (self->batch->rows.offsets && flight->first != self->landed && !self->setback) return false;
    size_t words = hk_reply_words(lead, hk_place_words(&self->ring, self->place));
    if (!hk_reply_is_whole(&flight->ticket, sequence, lead, words)) return false;
    if (!self->setback && lead >> 32 >= HK_REPLY_REFUSED) self->setback = (uint32_t)(lead >> 32);
    if (!self->setback) unpack(self, flight, (uint32_t)lead);
    return true;
}

/* A word for each of HK_PACKET_ROOM keys. */
HK_HD bool take_full(hk_reading *self, const hk_flight *flight, uint64_t sequence, uint64_t lead) {
    const hk_batch *batch = self->batch;
    if (!hk_reply_is_whole(&flight->ticket, sequence, lead, HK_PACKET_WORDS)) return false;
    if (batch->mask) hk_bits_to_bytes(batch->mask + flight->first, lead, HK_PACKET_ROOM);
    unpack_rows(batch, flight->first, HK_PACKET_ROOM, 8, flight->ticket.reply + HK_LEAD_WORDS, (uint32_t)lead);
    self->landed += HK_PACKET_ROOM;
    return true;
}

enum { LANES_AHEAD = 4 };

HK_HD void prefetch_reply(const hk_reading *self, unsigned lane) {
    for (size_t at = 0; self->flying >> lane & 1 && at < HK_PACKET_WORDS; at += HK_LINE_WORDS)
        __builtin_prefetch(self->flights[lane].ticket.reply + at);
}

/* Replies are taken in any order, so that a key with a long search holds up no other packet. */
static bool take_replies(hk_reading *self) {
    bool moved = false, of_words = self->with_rows && self->shape->row_bytes == 8 && self->batch->lookup == HK_GET;
    for (uint64_t rest = self->flying; rest; rest &= rest - 1) {
        unsigned lane = (unsigned)__builtin_ctzll(rest);
        const hk_flight *flight = &self->flights[lane];
        if (!hk_reply_has_begun(&flight->ticket)) continue;
        prefetch_reply(self, (lane + LANES_AHEAD) % HK_MOST_LANES);
        uint64_t lead = hk_reply_lead_of(&flight->ticket), sequence = self->packets[lane].sequence;
        bool is_full = of_words && flight->keys == HK_PACKET_ROOM && lead >> 32 == HK_PACKET_WORDS;
        if (!(is_full ? take_full(self, flight, sequence, lead) : take_any(self, flight, sequence, lead))) continue;
        moved = true;
        self->flying &= ~(1ull << lane);
        if (!self->setback && self->sent < self->batch->n) send_next(self, lane);
    }
    return moved;
}

const hk_reading_steps HK_ISA_NAME(hk_reading_steps_for) = {fill_lanes, take_replies};
