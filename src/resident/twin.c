/* The resident kernel's twin: the owner's thread answers guests' packets from CPU tables. It works on its own copy of
 * each request, and gathers a run of packets that ask the same thing into one batch, whose cache misses overlap. */
#include "resident/owner_backend.h"
#include "resident/sender.h"

#include <sched.h>
#include <stdlib.h>

enum {
    RUN_PACKETS = 18, /* less than a ring, so that the guest unpacks one run while the next is looked up */
    RUN_KEYS = RUN_PACKETS * HK_PACKET_ROOM,
    LINGER_NS = 200000,
    SPINNING_ROUNDS = 32,
    /* A guest that has not rung for this long is heard only in one round of so many. */
    LIVELY_NS = 10000000,
    ROUNDS_A_SWEEP = 16,
};

typedef struct {
    unsigned packet, keys;
} request;

typedef struct {
    size_t round;
    hk_visit *visit;
    hk_ring_view ring;
    /* The run. Its packets name one place, so its rows fit where all of a ring's long replies would. */
    const hk_readable *table;
    uint64_t header;
    size_t count, keys, key_bytes;
    request requests[RUN_PACKETS];
    uint64_t key_data[RUN_KEYS], nearest[RUN_KEYS], rows[HK_MOST_LANES * HK_GUEST_LONG_WORDS];
    int64_t key_offsets[RUN_KEYS + 1], row_offsets[RUN_KEYS + 1];
    uint8_t found[RUN_KEYS + 8];
} twin;

/* The payload is in place already. The release is for the guest's acquire in hk_reply_is_whole. */
static void send(twin *self, unsigned packet, uint64_t *reply, uint64_t lead) {
    size_t words = lead >> 32 >= HK_REPLY_REFUSED ? 0 : (lead >> 32) - HK_LEAD_WORDS;
    uint64_t check = hk_packet_checksum(hk_guest_sequence(packet, ++self->visit->served[packet]), lead,
                                        reply + HK_LEAD_WORDS, words);
    __atomic_store_n(&reply[1], lead, __ATOMIC_RELAXED);
    __atomic_store_n(&reply[0], check, __ATOMIC_RELEASE);
}

static uint32_t bytes_to_bits(const uint8_t *bytes, unsigned count) {
    uint64_t bits = 0;
    for (unsigned at = 0; at < count; at += 8)
        bits |= (hk_load_word(bytes + at, 8) & 0x0101010101010101u) * 0x0102040810204080u >> 56 << at;
    return (uint32_t)(bits & ((1ull << count) - 1));
}

static hk_span row_of(const twin *self, size_t i) {
    size_t each = self->table->shape.row_bytes, start = each ? i * each : (size_t)self->row_offsets[i];
    return (hk_span){(uint8_t *)self->rows + start, each ? each : (size_t)self->row_offsets[i + 1] - start};
}

/* Writes all of a reply but its first two words, and gives the second. */
static uint64_t pack_reply(const twin *self, uint64_t *reply, size_t first, unsigned keys) {
    const hk_shape *shape = &self->table->shape;
    bool with_rows = hk_header_with_rows(self->header);
    size_t lengths_at = hk_reply_lengths_at(shape, hk_header_lookup(self->header), keys);
    size_t at = hk_reply_rows_at(shape, hk_header_lookup(self->header), keys, with_rows);
    size_t words = at + (with_rows ? keys * hk_words_for(shape->row_bytes) : 0);
    for (size_t i = 0; with_rows && !shape->row_bytes && i < keys; i++)
        words += hk_words_for(row_of(self, first + i).length);
    if (words > hk_place_words(&self->ring, hk_header_place(self->header))) return hk_reply_lead(HK_REPLY_TOO_LONG, 0);

    memcpy(reply + HK_LEAD_WORDS, self->nearest + first * shape->key_bytes / 8, (lengths_at - HK_LEAD_WORDS) * 8);
    if (with_rows && shape->row_bytes && shape->row_bytes % 8 == 0)
        memcpy(reply + at, row_of(self, first).data, (words - at) * 8);
    else
        for (size_t i = 0; with_rows && i < keys; i++) {
            hk_span row = row_of(self, first + i);
            if (!shape->row_bytes) ((uint32_t *)(reply + lengths_at))[i] = (uint32_t)row.length;
            if (row.length > 8) memcpy(reply + at, row.data, row.length);
            if (row.length && row.length <= 8) reply[at] = hk_load_word(row.data, row.length);
            at += hk_words_for(row.length);
        }
    return hk_reply_lead((uint32_t)words, bytes_to_bits(self->found + first, keys));
}

static void answer_run(twin *self) {
    if (!self->count) return;
    const hk_shape *shape = &self->table->shape;
    hk_batch batch = {.keys.data = self->key_data, .n = self->keys, .mask = self->found};
    batch.lookup = hk_header_lookup(self->header);
    if (batch.lookup != HK_GET) batch.nearest = self->nearest;
    if (!shape->key_bytes) batch.keys = (hk_bytes){self->key_data, self->key_offsets, self->key_bytes};
    if (hk_header_with_rows(self->header))
        batch.rows = shape->row_bytes ? (hk_bytes){.data = self->rows}
                                      : (hk_bytes){self->rows, self->row_offsets, sizeof self->rows};
    bool fits = !batch.rows.data || self->keys * shape->row_bytes <= sizeof self->rows;
    hk_status status = fits ? self->table->read(self->table->table, &batch) : HK_ESPACE;
    uint64_t setback = hk_reply_lead(status == HK_ESPACE ? HK_REPLY_TOO_LONG : HK_REPLY_REFUSED, 0);
    for (size_t i = 0, first = 0; i < self->count; first += self->requests[i++].keys) {
        request next = self->requests[i];
        uint64_t *reply = hk_place_of(&self->ring, next.packet, hk_header_place(self->header));
        send(self, next.packet, reply, status == HK_OK ? pack_reply(self, reply, first, next.keys) : setback);
    }
    self->count = self->keys = self->key_bytes = 0;
}

static void add_keys(twin *self, const uint64_t *payload, unsigned keys) {
    size_t each = self->table->shape.key_bytes;
    uint8_t *data = (uint8_t *)self->key_data;
    memcpy(data + self->keys * each, payload, keys * each);
    const uint64_t *string = payload + hk_words_for(keys);
    for (size_t i = 0; !each && i < keys; i++) {
        size_t length = ((const uint8_t *)payload)[i];
        memcpy(data + self->key_bytes, string, length);
        string += hk_words_for(length);
        self->key_offsets[self->keys + i + 1] = (int64_t)(self->key_bytes += length);
    }
    self->keys += keys;
}

/* Copies a packet, and tells whether it is the next request, whole. */
static bool receive(const twin *self, unsigned packet, uint64_t *copy) {
    const uint64_t *shared = self->ring.requests + (size_t)packet * HK_PACKET_WORDS;
    copy[0] = __atomic_load_n(&shared[0], __ATOMIC_ACQUIRE);
    copy[1] = __atomic_load_n(&shared[1], __ATOMIC_RELAXED);
    if (!hk_header_has_length(copy[1])) return false;
    size_t words = hk_header_words(copy[1]) - HK_LEAD_WORDS;
    memcpy(copy + HK_LEAD_WORDS, shared + HK_LEAD_WORDS, words * sizeof *copy);
    atomic_signal_fence(memory_order_seq_cst); /* What is checked must not be read from the ring again. */
    uint64_t sequence = hk_guest_sequence(packet, self->visit->served[packet] + 1);
    return copy[0] == hk_short_checksum(sequence, copy[1], copy + HK_LEAD_WORDS, words);
}

static void take_request(twin *self, unsigned packet) {
    uint64_t copy[HK_PACKET_WORDS];
    if (!receive(self, packet, copy)) return;
    uint64_t header = copy[1], number = hk_header_target(header);
    const hk_readable *table = number < HK_MAX_GRANTS ? self->visit->grants[number] : NULL;
    bool has_place = hk_guest_has_place(packet, header);
    if (!table || !has_place || !hk_request_is_sound(&table->shape, hk_target_is_ordered(table->target), copy)) {
        send(self, packet, hk_place_of(&self->ring, packet, has_place ? hk_header_place(header) : 0),
             hk_reply_lead(HK_REPLY_REFUSED, 0));
        return;
    }
    if (self->count == RUN_PACKETS || !hk_same_theme(header, self->header)) answer_run(self);
    self->table = table;
    self->header = header;
    self->requests[self->count++] = (request){packet, hk_header_keys(header)};
    add_keys(self, copy + HK_LEAD_WORDS, hk_header_keys(header));
}

static void serve_guest(twin *self, hk_visit *visit) {
    enum { AHEAD = 4 };
    unsigned asked = hk_bell_asks(visit->heard);
    self->visit = visit;
    self->ring = hk_guest_ring_view(visit->ring);
    for (unsigned packet = 0; packet < asked; packet++) {
        for (size_t at = 0; packet + AHEAD < asked && at < HK_PACKET_WORDS; at += HK_LINE_WORDS)
            __builtin_prefetch(self->ring.requests + (size_t)(packet + AHEAD) * HK_PACKET_WORDS + at);
        take_request(self, packet);
    }
    answer_run(self);
}

static hk_status serve(hk_owner *owner, uint64_t now_ns) {
    twin *self = owner->state;
    bool sweeps = self->round++ % ROUNDS_A_SWEEP == 0;
    for (size_t i = 0; i < owner->count; i++) {
        hk_visit *visit = owner->visits[i];
        if ((sweeps || now_ns - visit->heard_ns < LIVELY_NS) && hk_visit_hear(owner, visit, now_ns))
            serve_guest(self, visit);
    }
    return HK_OK;
}

/* A guest may need this very core. */
static void rest(hk_owner *owner, size_t quiet_rounds) {
    if (quiet_rounds == SIZE_MAX)
        ((twin *)owner->state)->round = 0;
    else if (quiet_rounds > SPINNING_ROUNDS)
        sched_yield();
}

static hk_status open_twin(hk_owner *owner) { return hk_runtime_cpu.alloc(sizeof(twin), &owner->state); }
static void close_twin(hk_owner *owner) { hk_runtime_cpu.free(owner->state, sizeof(twin)); }

const hk_owner_backend hk_owner_cpu = {.status = HK_RING_ON_CPU,
                                       .linger_ns = LINGER_NS,
                                       .open = open_twin,
                                       .close = close_twin,
                                       .serve = serve,
                                       .rest = rest};
