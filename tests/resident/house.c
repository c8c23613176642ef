#include "house.h"

#include "device/futex.h"
#include "resident/sealed.h"
#include "table/table.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const uint64_t PATIENCE_NS = 60000000000;

void house_open(house *home) {
    assert_ok(hk_sealed_create(sizeof *home->asleep, false, &home->asleep, &home->asleep_descriptor));
    assert_ok(hk_owner_open(test_queue.device, home->asleep, &home->owner));
}

void house_close(house *home) {
    hk_owner_close(home->owner);
    hk_sealed_unmap(home->asleep, sizeof *home->asleep);
    close(home->asleep_descriptor);
}

void lodging_open(lodging *place, house *home, const stock *goods) {
    place->home = home;
    assert_ok(hk_sealed_create(hk_guest_ring_bytes(), true, &place->ring, &place->descriptor));
    assert_ok(hk_owner_attach(home->owner, place->ring, &place->guest));
    if (goods) lodging_grant(place, 0, goods);
}

void lodging_grant(lodging *place, unsigned number, const stock *goods) {
    assert_ok(hk_owner_grant(place->home->owner, place->guest, number, goods ? &goods->table->readable : NULL));
}

void lodging_close(lodging *place) {
    hk_owner_detach(place->home->owner, place->guest);
    hk_sealed_unmap(place->ring, hk_guest_ring_bytes());
    close(place->descriptor);
}

static void begin_visit(visitor *self, hk_guest_ring *ring, const uint32_t *asleep, unsigned seed) {
    hk_guest_open(&self->guest, ring, &(hk_guest_link){.asleep = asleep, .timeout_ns = PATIENCE_NS});
    self->number = 0;
    self->random = seed;
}

void visitor_open(visitor *self, const lodging *place) {
    begin_visit(self, place->ring, place->home->asleep, place->guest);
}

hk_status visitor_read(void *context, const stock *goods, hk_batch *batch) {
    visitor *self = context;
    return hk_guest_read(&self->guest, self->number, &goods->shape, batch);
}

hk_status visitor_check(visitor *self, const stock *goods, size_t n) {
    return stock_check(goods, visitor_read, self, n, HK_GET, 0, &self->random);
}

static bool is_answered(const hk_ticket *ticket, uint64_t sequence, size_t room) {
    uint64_t lead = hk_reply_lead_of(ticket);
    return hk_reply_is_whole(ticket, sequence, lead, hk_reply_words(lead, room));
}

hk_status visitor_forge(visitor *self, unsigned packet, uint64_t header, const uint64_t *payload, bool *refused) {
    hk_guest *guest = &self->guest;
    hk_ring_view view = hk_guest_ring_view(guest->ring);
    packet %= HK_MOST_LANES;
    unsigned place = hk_guest_has_place(packet, header) ? hk_header_place(header) : 0;
    uint64_t sequence = ++guest->packets[packet].sequence;
    hk_ticket ticket =
        hk_packet_send(view.requests + packet * HK_PACKET_WORDS, sequence, header, payload,
                       hk_header_words(header) - HK_LEAD_WORDS, hk_place_of(&view, packet, place), false);
    __atomic_store_n(&guest->ring->bell, hk_bell(++guest->rung, true, packet + 1), __ATOMIC_RELEASE);
    uint64_t start = hk_now_ns();
    for (unsigned steps = 0; !is_answered(&ticket, sequence, hk_place_words(&view, place));) {
        if (hk_now_ns() - start > guest->link.timeout_ns) return hk_fail(HK_ETIMEOUT, "no answer to %zx", header);
        if (steps > 1000) __atomic_store_n(&guest->ring->bell, hk_bell(++guest->rung, true, 64), __ATOMIC_RELEASE);
        if (__atomic_load_n(guest->link.asleep, __ATOMIC_RELAXED)) hk_futex_wake(guest->link.asleep);
        hk_back_off(&steps);
    }
    *refused = ticket.reply[1] >> 32 >= HK_REPLY_REFUSED;
    return HK_OK;
}

static hk_status visit(const lodging *place, visitor_act *act, const stock *goods) {
    hk_guest_ring *ring;
    uint32_t *asleep;
    visitor self;
    HK_TRY(hk_sealed_map(place->descriptor, hk_guest_ring_bytes(), true, &ring));
    HK_TRY(hk_sealed_map(place->home->asleep_descriptor, sizeof *asleep, false, &asleep));
    begin_visit(&self, ring, asleep, place->guest);
    return act(&self, goods);
}

pid_t visitor_fork(const lodging *place, visitor_act *act, const stock *goods) {
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    hk_status status = visit(place, act, goods);
    if (status != HK_OK) (void)fprintf(stderr, "guest %u: %s\n", place->guest, hk_last_error());
    _exit((int)status);
}

int visitor_join(pid_t pid) {
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void nap_ms(unsigned ms) { usleep(ms * 1000); }

static uint64_t rings_of(const lodging *place) {
    return hk_bell_count(__atomic_load_n(&place->ring->bell, __ATOMIC_RELAXED));
}

void lodging_await_rings(const lodging *place, uint64_t count) {
    for (uint64_t start = hk_now_ns(), first = rings_of(place); rings_of(place) - first < count; nap_ms(1))
        assert_true(hk_now_ns() - start < PATIENCE_NS);
}
