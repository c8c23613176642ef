/* How a warp of either resident kernel receives a read and answers it. */
#ifndef HK_RESIDENT_SERVE_CUH
#define HK_RESIDENT_SERVE_CUH

#include "device/block.cuh"
#include "hash/hash.h"
#include "hash/reader.cuh"
#include "resident/launch.h"
#include "resident/packet.h"

enum { REST_CYCLES = 1000 };
static_assert((int)HK_PACKET_WORDS == HK_WARP, "a lane a word");

HK_DEVICE uint64_t now_ns(void) {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* One warp's end of a packet. */
struct port {
    const volatile uint64_t *request;
    uint64_t sequence; /* of the request that is awaited or being served */
    uint64_t deadline;
    uint64_t keys[2]; /* this lane's, for checksums */
    bool over;
};

HK_DEVICE port port_for(const uint64_t *request, uint64_t sequence, uint64_t deadline) {
    return {request, sequence, deadline, {hk_check_key(0, hk_lane()), hk_check_key(1, hk_lane())}, false};
}

/* This lane's part of the checksum of words `first` to `first` + 31 of a packet that has `words`. */
HK_DEVICE uint64_t check_part(const port *self, unsigned first, unsigned words, uint64_t word) {
    unsigned at = first + hk_lane();
    if (!at) return hk_packet_salt(self->sequence);
    return at < words ? hk_word_check(word + hk_stretch_offset(first), self->keys[0], self->keys[1]) : 0;
}

HK_DEVICE uint64_t whole_check(uint64_t part) {
    return (uint64_t)__reduce_xor_sync(HK_ALL_LANES, (uint32_t)(part >> 32)) << 32 |
           __reduce_xor_sync(HK_ALL_LANES, (uint32_t)part);
}

HK_DEVICE bool is_request(const port *self, uint64_t word) {
    uint32_t sizes = __shfl_sync(HK_ALL_LANES, (uint32_t)word, 1);
    return hk_header_has_length(sizes) &&
           !whole_check(check_part(self, 0, hk_header_words(sizes), word) ^ (hk_lane() ? 0 : word));
}

/* Gives each lane its word of the next request; false when the lease is over. A lease polls at least once. */
HK_DEVICE bool receive(port *self, uint64_t *word) {
    while (!self->over) {
        *word = self->request[hk_lane()];
        self->over = __any_sync(HK_ALL_LANES, now_ns() >= self->deadline); /* while the word travels */
        if (is_request(self, *word)) return true;
    }
    return false;
}

/* Sends a reply's first 32 words, given the lanes' parts of the checksum of the rest. */
HK_DEVICE void send(port *self, uint64_t *reply, unsigned words, uint64_t word, uint64_t check) {
    check = whole_check(check ^ check_part(self, 0, words, word));
    if (hk_lane() < words) ((volatile uint64_t *)reply)[hk_lane()] = hk_lane() ? word : check;
    self->sequence++;
}

/* A poll sent with a reply reaches the host before any caller can answer, and costs a whole round trip. */
HK_DEVICE void rest(void) {
    for (long long start = clock64(); clock64() - start < REST_CYCLES;) continue;
}

HK_DEVICE void send_setback(port *self, uint64_t *reply, uint32_t setback) {
    send(self, reply, HK_LEAD_WORDS, hk_reply_lead(setback, 0), 0);
}

/* Every thread calls. The last block tells the host. */
HK_DEVICE void end_lease(unsigned *blocks_done, uint64_t *leases_ended, uint64_t lease) {
    __syncthreads();
    if (threadIdx.x == 0 && atomicInc(blocks_done, gridDim.x - 1) == gridDim.x - 1)
        *(volatile uint64_t *)leases_ended = lease;
}

/* A reading warp's shared memory. */
struct reader {
    uint64_t packet[HK_PACKET_WORDS];
    /* The last table served. Growing or closing one frees its old memory before anything else can change it, and that
     * waits for the lease to end: so within a lease this copy is as good as the original. */
    uint64_t target;
    hk_hash table;
    /* For a long reply: each key's row, and the word at which it ends. */
    const uint64_t *rows[HK_WARP];
    uint32_t lengths[HK_WARP], ends[HK_WARP];
};

HK_DEVICE uint64_t warp_enter(hk_gate *gate) {
    uint64_t pass = hk_lane() == 0 ? hk_gate_enter(gate, HK_READER) : 0;
    __syncwarp();
    return pass;
}

HK_DEVICE void warp_leave(hk_gate *gate, uint64_t pass) {
    __syncwarp();
    if (hk_lane() == 0) hk_gate_leave(gate, HK_READER, pass);
}

/* Gives the header. */
HK_DEVICE uint64_t keep_request(reader *own, uint64_t word) {
    own->packet[hk_lane()] = word;
    __syncwarp();
    return own->packet[1];
}

HK_DEVICE const hk_shape *shape_of(const reader *own) { return &own->table.shape; }
HK_DEVICE hk_gate *gate_of(const reader *own) { return &((hk_hash_state *)hk_target_state(own->target))->gate; }

HK_DEVICE void copy_table(reader *own, uint64_t target) {
    hk_hash_state *state = (hk_hash_state *)hk_target_state(target);
    uint64_t pass = warp_enter(&state->gate);
    if (hk_lane() < sizeof(hk_hash) / 8)
        ((uint64_t *)&own->table)[hk_lane()] = ((const uint64_t *)&state->table)[hk_lane()];
    if (hk_lane() == 0) own->target = target;
    warp_leave(&state->gate, pass);
}

HK_DEVICE hk_span key_in_packet(reader *own, unsigned keys) {
    uint8_t *start = (uint8_t *)(own->packet + HK_LEAD_WORDS);
    size_t each = own->table.shape.key_bytes;
    if (each) return {start + hk_lane() * each, each};
    unsigned length = hk_lane() < keys ? start[hk_lane()] : 0, words = (unsigned)hk_words_for(length);
    return {start + (hk_words_for(keys) + hk_warp_running_sum(words) - words) * 8, length};
}

/* Word `at` of a reply whose rows begin at word `rows_at`. */
HK_DEVICE uint64_t reply_word(const reader *own, unsigned rows_at, unsigned at) {
    if (at < rows_at) return at < HK_LEAD_WORDS ? 0 : ((const uint64_t *)own->lengths)[at - HK_LEAD_WORDS];
    unsigned key = 0;
    for (unsigned step = HK_WARP / 2; step; step /= 2)
        if (own->ends[key + step - 1] <= at) key += step;
    return own->rows[key] ? own->rows[key][at - (key ? own->ends[key - 1] : rows_at)] : 0;
}

HK_DEVICE void send_stored_rows(port *self, reader *own, uint64_t *reply, unsigned room, unsigned keys, unsigned found,
                                hk_span row) {
    enum { IN_FLIGHT = 4 };
    unsigned row_bytes = own->table.shape.row_bytes, rows_at = HK_LEAD_WORDS + (row_bytes ? 0 : (keys + 1) / 2);
    size_t length = hk_lane() >= keys ? 0 : row_bytes ? row_bytes : row.length;
    unsigned end = rows_at + hk_warp_running_sum((unsigned)hk_min(hk_words_for(length), room));
    unsigned words = __shfl_sync(HK_ALL_LANES, end, HK_WARP - 1);
    if (words > room) return send_setback(self, reply, HK_REPLY_TOO_LONG);
    for (size_t at = 0; at < row.length; at += 64) hk_prefetch(row.data + at);
    own->rows[hk_lane()] = (const uint64_t *)row.data;
    own->lengths[hk_lane()] = (uint32_t)length;
    own->ends[hk_lane()] = end;
    __syncwarp();

    uint64_t check = 0, lead = reply_word(own, rows_at, hk_lane());
    for (unsigned first = HK_WARP; first < words; first += IN_FLIGHT * HK_WARP) {
        uint64_t values[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) values[k] = reply_word(own, rows_at, first + k * HK_WARP + hk_lane());
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) {
            unsigned at = first + k * HK_WARP + hk_lane();
            check ^= check_part(self, first + k * HK_WARP, words, values[k]);
            if (at < words) ((volatile uint64_t *)reply)[at] = values[k];
        }
    }
    send(self, reply, words, hk_lane() == 1 ? hk_reply_lead(words, found) : lead, check);
}

/* A slot shows its key and an inline row at one instant, so these reads need no gate. */
HK_DEVICE void read_inline(port *self, const reader *own, uint64_t *reply, unsigned keys, bool with_rows) {
    hk_hash table = own->table;
    table.shape.storage = HK_INLINE;
    /* Each lane already holds the key whose row it will send. */
    bool mine = hk_lane() - HK_LEAD_WORDS < keys;
    hk_key key = hk_word_key(&table.shape, table.seed, own->packet[hk_lane()]);
    /* Among a packet's keys some will need a second or third bucket, and the reply waits for the last. */
    for (uint32_t probe = 1; probe <= 2; probe++)
        if (mine && keys > 1) hk_prefetch(hk_bucket(&table.layout, key.hash, probe));
    hk_spot spot;
    unsigned steps = 0;
    do {
        spot = hk_hash_seek(&table, mine, key, HK_TO_PEEK);
        hk_await_peer(&steps);
    } while (hk_any(spot.outcome == HK_LOCKED));
    unsigned words = HK_LEAD_WORDS + (with_rows ? keys : 0);
    unsigned found = __ballot_sync(HK_ALL_LANES, spot.outcome == HK_STORED) >> HK_LEAD_WORDS;
    send(self, reply, words, hk_lane() == 1 ? hk_reply_lead(words, found) : spot.payload, 0);
}

HK_DEVICE void read_stored(port *self, reader *own, uint64_t *reply, unsigned room, unsigned keys, bool with_rows) {
    hk_hash table = own->table;
    bool mine = hk_lane() < keys;
    hk_span given = key_in_packet(own, keys);
    hk_key key = mine ? hk_key_of(&table.shape, table.seed, given) : hk_key{};
    if (mine) hk_prefetch(hk_bucket(&table.layout, key.hash, 0)); /* travels while the gate answers */
    uint64_t pass = warp_enter(gate_of(own));
    hk_spot spot = hk_hash_seek(&table, mine, key, HK_TO_READ);
    unsigned found = __ballot_sync(HK_ALL_LANES, spot.outcome == HK_STORED);
    if (with_rows && table.shape.evict) hk_warp_note_uses((hk_hash_state *)gate_of(own), &table.shape, &spot, keys);
    if (with_rows)
        send_stored_rows(self, own, reply, room, keys, found,
                         spot.outcome == HK_STORED ? hk_spot_row(&table, &spot) : hk_span{});
    else
        send(self, reply, HK_LEAD_WORDS, hk_reply_lead(HK_LEAD_WORDS, found), 0);
    warp_leave(gate_of(own), pass);
}

/* Answers the sound request that `own` keeps, from the table that it has copied. */
HK_DEVICE void answer(port *self, reader *own, const hk_ring_view *ring, unsigned packet, uint64_t header) {
    unsigned keys = hk_header_keys(header), place = hk_header_place(header);
    uint64_t *reply = hk_place_of(ring, packet, place);
    if (own->table.shape.storage == HK_INLINE)
        read_inline(self, own, reply, keys, hk_header_with_rows(header));
    else
        read_stored(self, own, reply, (unsigned)hk_place_words(ring, place), keys, hk_header_with_rows(header));
}

#endif
