/* Packets in a guest's ring, in both directions, with true checksums. */
#include "fuzz.h"
#include "resident/house.h"

static stock kinds[] = {
    {{.dtype = HK_INT64}, .universe = 300},
    {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT32, .dim = 700}, .universe = 30},
    {{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .universe = 100, .longest = 30000, .longest_key = 50},
    {{.key = HK_KEY_FLOAT64, .dtype = HK_UINT8, .dim = 3, .index = HK_INDEX_ORDERED}, .universe = 300},
    {{.key = HK_KEY_PAIR, .dtype = HK_BYTES, .index = HK_INDEX_ORDERED}, .universe = 300, .longest = 3000},
};
static house home;
static lodging place;
static visitor guest;

static void open_kinds(void) {
    for (size_t i = 0; i < HK_COUNT(kinds); i++)
        if (!kinds[i].table) stock_open(&kinds[i]);
}

static void take_words(hk_span *input, uint64_t *words, size_t count) {
    hk_span bytes = take_bytes(input, count * sizeof *words);
    memcpy(words, bytes.data, bytes.length);
}

/* A packet's number, its header and its payload. It gets an answer, and the ring goes on working. */
void fuzz_ring_request(hk_span input) {
    unsigned packet = take_byte(&input);
    uint64_t words[1 + HK_PACKET_ROOM] = {0};
    take_words(&input, words, HK_COUNT(words));
    if (!hk_header_has_length(*words)) return;
    assert_ok(visitor_forge(&guest, packet, *words, words + 1, &(bool){0}));
    assert_ok(visitor_check(&guest, kinds, 1));
}

void sow_ring_request(hk_strings *seeds) {
    open_kinds();
    house_open(&home);
    lodging_open(&place, &home, NULL);
    visitor_open(&guest, &place);
    for (unsigned i = 0; i < HK_COUNT(kinds); i++) lodging_grant(&place, i, &kinds[i]);
    for (unsigned i = 0; i < 4 * HK_COUNT(kinds); i++) {
        const stock *goods = &kinds[guest.number = i % HK_COUNT(kinds)];
        hk_lookup lookup = goods->options.index == HK_INDEX_ORDERED ? (hk_lookup)(i / HK_COUNT(kinds)) : HK_GET;
        hk_buffer seed = {0};
        assert_ok(stock_check(goods, visitor_read, &guest, 1 + i % 7, lookup, 0, &guest.random));
        put_bytes(&seed, "", 1);
        put_bytes(&seed, place.ring->requests + 1, (1 + HK_PACKET_ROOM) * sizeof(uint64_t));
        sow(seeds, seed);
    }
    guest.number = 0;
}

/* Plays the owner: each request in turn gets the next part of the input as its reply, and at last a refusal. */
static hk_status read_forged_replies(void *input, const stock *goods, hk_batch *batch) {
    static hk_guest_ring ring;
    hk_guest reader;
    hk_guest_open(&reader, &ring, &(hk_guest_link){0});
    hk_status status = hk_guest_start(&reader, 0, &goods->shape, batch);
    for (bool done = status != HK_OK; !done; status = hk_guest_test(&reader, &done))
        for (uint64_t lanes = reader.reading.flying; lanes; lanes &= lanes - 1) {
            unsigned lane = (unsigned)__builtin_ctzll(lanes);
            hk_ticket *ticket = &reader.reading.flights[lane].ticket;
            uint64_t *reply = (uint64_t *)ticket->reply;
            size_t room = hk_place_words(&reader.reading.ring, reader.reading.place);
            hk_span part = take_part(input);
            reply[1] = hk_reply_lead(HK_REPLY_REFUSED, 0);
            take_words(&part, reply + 1, room - 1);
            reply[0] = hk_packet_checksum(reader.packets[lane].sequence, reply[1], reply + HK_LEAD_WORDS,
                                          hk_reply_words(reply[1], room) - HK_LEAD_WORDS);
            ticket->old_check = ~reply[0];
        }
    /* No row is longer than the ring that it came through. */
    if (batch->rows.offsets && (status == HK_OK || status == HK_ESPACE))
        assert_in_range(batch->rows.size, 0, batch->n * sizeof ring);
    return status == HK_OK ? HK_EFORMAT : status; /* The answers are wrong, and are not worth comparing. */
}

/* Three bytes choose the read. */
void fuzz_ring_reply(hk_span input) {
    const stock *goods = &kinds[take_byte(&input) % HK_COUNT(kinds)];
    size_t n = 1 + take_byte(&input) % 64;
    unsigned manner = take_byte(&input);
    hk_lookup lookup = goods->options.index == HK_INDEX_ORDERED ? (hk_lookup)(manner >> 6) : HK_GET;
    (void)stock_check(goods, read_forged_replies, &input, n, lookup, manner & EVERY_MANNER, &(uint64_t){1});
}

void sow_ring_reply(hk_strings *seeds) {
    open_kinds();
    for (size_t i = 0; i < 4 * HK_COUNT(kinds); i++) {
        uint64_t reply[] = {hk_reply_lead(HK_LEAD_WORDS + 2, 1), 5, 0x6f6c6c6568};
        hk_buffer seed = {0};
        put_bytes(&seed, (uint8_t[]){i, i < 10 ? 0 : 3 * i, i % 2 ? 0 : 64}, 3);
        for (int k = 0; k < 2; k++) put_parts(&seed, &(hk_span){(uint8_t *)reply, sizeof reply}, 1);
        sow(seeds, seed);
    }
}
