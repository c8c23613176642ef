/* Sends a request packet, and waits for its reply. */
#include "resident/service.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The kernel may have to wait for a long one of the application's to leave it room. */
enum { PATIENCE_S = 120, STEPS_A_LOOK = 256 };

enum { LINE_WORDS = 8 };

/* `words` counts the payload's. */
HK_HD uint64_t checksum(uint64_t sequence, uint64_t header, const uint64_t *payload, size_t words) {
    uint64_t salt = hk_packet_salt(sequence), check = hk_pair_check(salt, 0, 0, header);
#pragma GCC unroll 15
    for (size_t at = 0; at + 1 < words; at += 2)
        check ^= hk_pair_check(salt, HK_LEAD_WORDS + at, payload[at], payload[at + 1]);
    return words % 2 ? check ^ hk_pair_check(salt, HK_LEAD_WORDS + words - 1, payload[words - 1], 0) : check;
}

/* An ordinary store must first win its line back from the polling GPU. Streaming past the cache is twice as fast for
 * many packets, and a little slower for one. */
HK_HD void store_pair(uint64_t *to, uint64_t a, uint64_t b, bool streaming) {
#ifdef __SSE2__
    if (streaming) {
        _mm_stream_si128((__m128i *)to, _mm_set_epi64x((long long)b, (long long)a));
        return;
    }
#endif
    (void)streaming;
    to[0] = a;
    to[1] = b;
}

void hk_body_store(void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 16) {
        const uint8_t *next = (const uint8_t *)from + at;
        uint64_t second = bytes - at > 8 ? hk_load_word(next + 8, bytes - at - 8) : 0;
        store_pair((uint64_t *)to + at / 8, hk_load_word(next, bytes - at), second, true);
    }
#ifdef __SSE2__
    _mm_sfence(); /* A release does not order streaming stores. */
#endif
}

/* Writes whole lines, in one burst each. */
HK_HD void store_request(uint64_t *request, uint64_t sequence, uint64_t header, const uint64_t *payload, size_t words,
                         bool streaming) {
    store_pair(request, checksum(sequence, header, payload, words), header, streaming);
#pragma GCC unroll 15
    for (size_t at = 0; HK_LEAD_WORDS + at < hk_round_up(HK_LEAD_WORDS + words, LINE_WORDS); at += 2)
        store_pair(request + HK_LEAD_WORDS + at, at < words ? payload[at] : 0, at + 1 < words ? payload[at + 1] : 0,
                   streaming);
}

hk_ticket hk_packet_send(hk_resident *service, unsigned packet, uint64_t header, const uint64_t *payload,
                         const uint64_t *reply, bool among_many) {
    hk_ticket ticket = {packet, reply, hk_atomic_load(reply)};
    uint64_t *request = service->ring->requests[packet], sequence = ++service->packets[packet].sequence;
    size_t words = hk_header_words(header) - HK_LEAD_WORDS;
    atomic_thread_fence(memory_order_release); /* of a write's body */
    if (among_many && words == HK_PACKET_ROOM) /* Constants make it straight-line code. */
        store_request(request, sequence, header, payload, HK_PACKET_ROOM, true);
    else
        store_request(request, sequence, header, payload, words, among_many);
    if (!atomic_load_explicit(&service->recent_request, memory_order_relaxed)) service->recent_request = true;
    return ticket;
}

static bool has_arrived(hk_resident *service, const hk_ticket *ticket, size_t words) {
    uint64_t check = hk_atomic_load_acquire(ticket->reply), lead = hk_atomic_load(ticket->reply + 1);
    if (check == ticket->old_check) return false;
    if (!words) words = lead >> 32;
    if (words < HK_LEAD_WORDS || words > HK_LONG_REPLY_WORDS) words = HK_LEAD_WORDS;
    uint64_t sequence = service->packets[ticket->packet].sequence;
    const uint64_t *payload = ticket->reply + HK_LEAD_WORDS;
    bool whole = check == (words == HK_PACKET_WORDS ? checksum(sequence, lead, payload, HK_PACKET_ROOM)
                                                    : checksum(sequence, lead, payload, words - HK_LEAD_WORDS));
    atomic_thread_fence(memory_order_acquire); /* The caller reads again what the checksum has vouched for. */
    return whole;
}

static hk_status check_health(hk_resident *service, uint64_t waited_ns) {
    hk_scope scope;
    HK_TRY(hk_device_enter(service->queue.device, &scope));
    hk_status status = hk_runtime_of(service->queue.device)->stream_error(service->queue.stream);
    hk_device_leave(&scope);
    if (status != HK_OK || (waited_ns / 1000000000 < PATIENCE_S && !service->abandoned)) return status;
    return hk_fail(HK_ETIMEOUT, "the resident kernel did not answer in %d s", PATIENCE_S);
}

/* A caller that stalled after taking its packet may find that the leases have narrowed since. */
static void want_again(hk_resident *service, unsigned packet) {
    if (packet < HK_SOLO_PACKETS)
        hk_width_want(&service->solo, packet + 1);
    else if (packet < HK_READ_PACKETS)
        hk_width_want(&service->pool, packet - HK_SOLO_PACKETS + 1);
}

hk_status hk_packet_await(hk_resident *service, const hk_ticket *ticket, size_t words) {
    hk_status status = HK_OK;
    uint64_t since = 0;
    for (unsigned looks = 1, steps = 0; status == HK_OK && !has_arrived(service, ticket, words); looks++) {
        if (looks >= STEPS_A_LOOK) want_again(service, ticket->packet);
        if (!hk_lease_is_running(service)) status = hk_lease_renew(service);
        if (status == HK_OK && looks % STEPS_A_LOOK == 0 && looks > 8 * STEPS_A_LOOK) {
            if (!since) since = hk_now_ns();
            status = check_health(service, hk_now_ns() - since);
        }
        hk_back_off(&steps);
    }
    if (status != HK_OK) service->abandoned = true;
    return status;
}
