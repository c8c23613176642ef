#include "resident/reading.h"

enum {
    /* Past these, a launch on mapped memory is quicker. */
    MOST_KEYS = 8192,
    MOST_ROW_BYTES = 128 << 10,

    LONGEST_KEY = (HK_PACKET_ROOM - 1) * 8,
    REPLY_WORDS_A_WARP = 256,
    STRING_ROWS_A_PACKET = 8,
    STRING_REPLY_WORDS = 1024,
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

void hk_reading_start(hk_reading *self, hk_packet_state *packets, uint64_t lanes, bool to_gpu) {
    self->steps = HK_ISA_PICK(hk_reading_steps_for);
    self->packets = packets;
    self->lanes = lanes;
    self->streaming = to_gpu && lanes != 1;
    self->flying = self->sent = self->landed = self->string_bytes = self->setback = 0;
    self->steps->fill_lanes(self);
}

/* Asks again for the strings that did not fit, fewer to a packet, in fewer packets with longer replies. */
static void widen(hk_reading *self) {
    self->place = (unsigned)hk_min(self->place + 2, self->ring.last_place);
    self->keys_a_packet = hk_max(self->keys_a_packet / 4, 1);
    self->sent = self->landed;
    self->setback = 0;
    self->steps->fill_lanes(self);
}

bool hk_reading_advance(hk_reading *self) {
    bool moved = self->flying && self->steps->take_replies(self);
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
