/* Sends a request packet, and waits for its reply. */
#include "resident/service.h"

#ifdef T_STREAM
#include <emmintrin.h>
#endif

/* The kernel may have to wait for a long one of the application's to leave it room. */
enum { PATIENCE_S = 120, STEPS_A_LOOK = 256 };

static uint64_t checksum(uint64_t sequence, const uint64_t *packet, size_t words) {
    uint64_t salt = hk_packet_salt(sequence), sum = hk_pair_check(salt, 0, 0, packet[1]);
    for (size_t at = 2; at < words; at += 2) sum += hk_pair_check(salt, at, packet[at], packet[at + 1]);
    return sum;
}

hk_ticket hk_packet_send(hk_resident *service, unsigned packet, uint64_t *request, const uint64_t *reply) {
    enum { LINE_WORDS = 8 };
    hk_ticket ticket = {packet, reply, hk_atomic_load(reply)};
    size_t words = hk_header_words(request[1]);
    request[0] = checksum(++service->sequences[packet].number, request, words);
    atomic_thread_fence(memory_order_release); /* of a write's body */
    /* Whole lines in one burst each, since the GPU's polling takes a line back between two stores. */
#ifdef T_STREAM
    for (size_t at = 0; at < hk_round_up(words, 8); at += 2)
        _mm_stream_si128((__m128i *)(service->ring->requests[packet] + at), _mm_loadu_si128((__m128i *)(request + at)));
#else
    for (size_t at = 0; at < words; at += LINE_WORDS)
        memcpy(service->ring->requests[packet] + at, request + at, LINE_WORDS * sizeof *request);
#endif
    if (!atomic_load_explicit(&service->recent_request, memory_order_relaxed)) service->recent_request = true;
    return ticket;
}

static bool has_arrived(hk_resident *service, const hk_ticket *ticket, size_t words) {
    uint64_t check = hk_atomic_load_acquire(ticket->reply);
    if (check == ticket->old_check) return false;
    if (!words) words = hk_atomic_load(ticket->reply + 1) >> 32;
    if (words > HK_LONG_REPLY_WORDS) words = HK_LEAD_WORDS;
    bool whole = check == checksum(service->sequences[ticket->packet].number, ticket->reply, words);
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

hk_status hk_packet_await(hk_resident *service, const hk_ticket *ticket, size_t words) {
    hk_status status = HK_OK;
    uint64_t since = 0;
    for (unsigned looks = 1, steps = 0; status == HK_OK && !has_arrived(service, ticket, words); looks++) {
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
