/* How a warp of either resident kernel receives a read and answers it. */
#ifndef HK_RESIDENT_SERVE_CUH
#define HK_RESIDENT_SERVE_CUH

#include "device/block.cuh"
#include "hash/hash.h"
#include "hash/reader.cuh"
#include "resident/launch.h"
#include "resident/packet.h"
#include "tree/seek.h"
#include "tree/state.h"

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
HK_DEVICE void rest(int cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) continue;
}

HK_DEVICE void send_setback(port *self, uint64_t *reply, uint32_t setback) {
    send(self, reply, HK_LEAD_WORDS, hk_reply_lead(setback, 0), 0);
}

/* Every thread that has not returned calls. The last block tells the host; if it `releases`, the host may then reuse
 * whatever the lease touched. */
HK_DEVICE void end_lease(unsigned *blocks_done, uint64_t *leases_ended, uint64_t lease, bool releases) {
    __syncthreads();
    if (threadIdx.x != 0) return;
    if (releases) __threadfence();
    if (atomicInc(blocks_done, gridDim.x - 1) != gridDim.x - 1) return;
    if (releases) __threadfence_system();
    *(volatile uint64_t *)leases_ended = lease;
}

/* A reading warp's shared memory. */
struct reader {
    uint64_t packet[HK_PACKET_WORDS];
    /* The last table served. Growing or closing one frees its old memory before anything else can change it, and that
     * waits for the lease to end: so within a lease this copy is as good as the original. */
    uint64_t target;
    union { /* Both begin with the table's shape. A tree's root moves, so the rest of it is read inside the gate. */
        hk_hash table;
        hk_tree_shapes tree;
    };
    /* For a reply of stored rows: what comes before them; each key's row, and the word at which it ends. */
    uint64_t front[HK_PACKET_WORDS + HK_WARP / 2];
    uint64_t payloads[HK_WARP]; /* a tree's, which may be the rows themselves */
    const uint64_t *rows[HK_WARP];
    uint32_t ends[HK_WARP];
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
HK_DEVICE hk_gate *gate_of(const reader *own) { return (hk_gate *)hk_target_state(own->target); }

HK_DEVICE void copy_table(reader *own, uint64_t target) {
    static_assert(sizeof(hk_hash) <= HK_WARP * 4 && sizeof(hk_tree_shapes) <= HK_WARP * 4, "a lane copies four bytes");
    void *state = hk_target_state(target);
    bool ordered = hk_target_is_ordered(target);
    const void *from = ordered ? (void *)&((hk_tree_state *)state)->shapes : &((hk_hash_state *)state)->table;
    uint64_t pass = warp_enter((hk_gate *)state);
    if (hk_lane() < (ordered ? sizeof(hk_tree_shapes) : sizeof(hk_hash)) / 4)
        ((uint32_t *)&own->table)[hk_lane()] = ((const uint32_t *)from)[hk_lane()];
    if (hk_lane() == 0) own->target = target;
    warp_leave((hk_gate *)state, pass);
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
    if (at < rows_at) return own->front[at];
    unsigned key = 0;
    for (unsigned step = HK_WARP / 2; step; step /= 2)
        if (own->ends[key + step - 1] <= at) key += step;
    return own->rows[key] ? own->rows[key][at - (key ? own->ends[key - 1] : rows_at)] : 0;
}

/* Any nearest keys are in own->front. A miss has an empty `row`. */
HK_DEVICE void send_rows(port *self, reader *own, uint64_t *reply, unsigned room, uint64_t header, unsigned found,
                         hk_span row) {
    enum { IN_FLIGHT = 4 };
    unsigned keys = hk_header_keys(header), row_bytes = shape_of(own)->row_bytes;
    bool with_rows = hk_header_with_rows(header);
    unsigned lengths_at = hk_reply_lengths_at(shape_of(own), hk_header_lookup(header), keys);
    unsigned rows_at = hk_reply_rows_at(shape_of(own), hk_header_lookup(header), keys, with_rows);
    size_t length = hk_lane() >= keys || !with_rows ? 0 : row_bytes ? row_bytes : row.length;
    unsigned end = rows_at + hk_warp_running_sum((unsigned)hk_min(hk_words_for(length), room));
    unsigned words = __shfl_sync(HK_ALL_LANES, end, HK_WARP - 1);
    if (words > room) return send_setback(self, reply, HK_REPLY_TOO_LONG);
    for (size_t at = 0; row.length > 8 && at < row.length; at += 64) hk_prefetch(row.data + at);
    own->rows[hk_lane()] = (const uint64_t *)row.data;
    ((uint32_t *)(own->front + lengths_at))[hk_lane()] = (uint32_t)length;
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

/* These two enter the gate, and find this lane's key. */
HK_DEVICE bool find_hashed(reader *own, uint64_t header, uint64_t *pass, hk_span *row) {
    hk_hash table = own->table;
    unsigned keys = hk_header_keys(header);
    bool mine = hk_lane() < keys;
    hk_span given = key_in_packet(own, keys);
    hk_key key = mine ? hk_key_of(&table.shape, table.seed, given) : hk_key{};
    if (mine) hk_prefetch(hk_bucket(&table.layout, key.hash, 0)); /* travels while the gate answers */
    *pass = warp_enter(gate_of(own));
    hk_spot spot = hk_hash_seek(&table, mine, key, HK_TO_READ);
    if (hk_header_with_rows(header) && table.shape.evict)
        hk_warp_note_uses((hk_hash_state *)gate_of(own), &table.shape, &spot, keys);
    if (hk_header_with_rows(header) && spot.outcome == HK_STORED) *row = hk_spot_row(&table, &spot);
    return spot.outcome == HK_STORED;
}

template <unsigned WORDS> HK_DEVICE bool find_ordered(reader *own, uint64_t header, uint64_t *pass, hk_span *row) {
    hk_key_type type = own->tree.table.key;
    *pass = warp_enter(gate_of(own));
    if (hk_lane() >= hk_header_keys(header)) return false;
    const hk_tree tree = hk_tree_of((const hk_tree_state *)gate_of(own), WORDS);
    hk_tree_key key = hk_tree_key_at(WORDS, type, own->packet + HK_LEAD_WORDS, hk_lane());
    hk_tree_answer nearest = hk_tree_look_up(&tree, hk_header_lookup(header), key);
    hk_tree_key_store(WORDS, type, own->front + HK_LEAD_WORDS, hk_lane(), nearest.key);
    own->payloads[hk_lane()] = nearest.payload;
    if (hk_header_with_rows(header) && nearest.found)
        *row = own->tree.rows.storage == HK_INLINE ? hk_span{(uint8_t *)&own->payloads[hk_lane()], 8}
                                                   : hk_tree_row(&tree, &own->tree.rows, nearest.payload);
    return nearest.found;
}

/* Answers the sound request that `own` keeps, from the table that it has copied. */
HK_DEVICE void answer(port *self, reader *own, const hk_ring_view *ring, unsigned packet, uint64_t header) {
    unsigned place = hk_header_place(header);
    uint64_t *reply = hk_place_of(ring, packet, place), pass;
    bool ordered = hk_target_is_ordered(own->target);
    if (!ordered && own->table.shape.storage == HK_INLINE)
        return read_inline(self, own, reply, hk_header_keys(header), hk_header_with_rows(header));
    hk_span row = {};
    bool found = !ordered                            ? find_hashed(own, header, &pass, &row)
                 : shape_of(own)->key == HK_KEY_PAIR ? find_ordered<2>(own, header, &pass, &row)
                                                     : find_ordered<1>(own, header, &pass, &row);
    __syncwarp();
    send_rows(self, own, reply, (unsigned)hk_place_words(ring, place), header, __ballot_sync(HK_ALL_LANES, found), row);
    warp_leave(gate_of(own), pass);
}

#endif
