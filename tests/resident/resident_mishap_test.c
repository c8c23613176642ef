/* A guest that writes rubbish, stops or dies harms nobody else, and one whose owner or table goes gets an error. */
#include "device/futex.h"
#include "house.h"
#include "resident/sealed.h"
#include "table/table.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KINDS = 7, FUZZ_ROUNDS = 1500 };

static stock kinds[KINDS] = {
    {{.dtype = HK_INT64}, .universe = 3000},
    {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT32, .dim = 700}, .universe = 100},
    {{.key = HK_KEY_PAIR, .dtype = HK_UINT8, .dim = 13}, .universe = 300},
    {{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .universe = 300, .longest = 30000, .longest_key = 50},
    {{.dtype = HK_BYTES}, .universe = 300, .longest = 200000},
    {{.key = HK_KEY_FLOAT64, .dtype = HK_INT32, .index = HK_INDEX_ORDERED}, .universe = 3000},
    {{.key = HK_KEY_PAIR, .dtype = HK_BYTES, .index = HK_INDEX_ORDERED}, .universe = 3000, .longest = 3000},
};
static house home;

static int open_house(void **state) {
    house_open(&home);
    for (size_t i = 0; i < KINDS; i++) stock_open(&kinds[i]);
    return 0;
}

static int close_house(void **state) {
    house_close(&home);
    for (size_t i = 0; i < KINDS; i++) hk_table_close(kinds[i].table);
    return 0;
}

/* Mostly nearly right, so that it gets past the first checks. */
static uint64_t forge(uint64_t *random, uint64_t *payload) {
    uint64_t dice = test_random(random), number = test_random(random) % (KINDS + 1);
    unsigned keys = test_random(random) % 32,
             words = keys * (number < KINDS && kinds[number].options.key == HK_KEY_PAIR ? 2 : 1);
    for (size_t i = 0; i < HK_PACKET_ROOM; i++) {
        uint64_t word = test_random(random);
        payload[i] = dice & 1 ? word : number == 3 ? word & 0x0f0f0f0f0f0f0f0f : word % 100 - 50;
    }
    if (number == 3) {
        if (dice & 0x3000)
            keys %= 16;
        else
            memset(payload, 0, 32);
        words = (keys + 7) / 8;
        for (size_t i = 0; i < keys; i++) words += (((uint8_t *)payload)[i] + 7u) / 8;
    }
    hk_lookup lookup = dice & (number < 5 ? 6 : 0) ? HK_GET : (hk_lookup)(test_random(random) % 8);
    uint64_t header = hk_header_theme(number, test_random(random) % (dice & 8 ? 8 : 2), lookup, dice & 48) +
                      hk_header_sizes(keys, HK_LEAD_WORDS + hk_min(words, HK_PACKET_ROOM));
    if (!(dice & 192)) header ^= 1ull << (6 + test_random(random) % 58);
    if (!(dice & 0xf00)) header = header >> 6 << 6 | (HK_LEAD_WORDS + test_random(random) % (HK_PACKET_ROOM + 1));
    return header;
}

/* Each forged request has a true checksum, so it must get some answer. One at a time, since their places overlap. */
static hk_status forge_requests(visitor *self, const stock *goods) {
    size_t answered = 0, rounds = scaled(FUZZ_ROUNDS, FUZZ_ROUNDS / 10);
    for (size_t round = 0; round < rounds; round++) {
        uint64_t payload[HK_PACKET_ROOM], header = forge(&self->random, payload);
        unsigned packet = test_random(&self->random) % (round % 4 ? 2 : HK_MOST_LANES);
        bool refused;
        HK_TRY(visitor_forge(self, packet, header, payload, &refused));
        answered += !refused;
    }
    if (answered < rounds / 10 || answered > rounds * 9 / 10)
        return hk_fail(HK_EFORMAT, "%zu of %zu forgeries were answered", answered, rounds);
    return visitor_check(self, goods, 2000);
}

/* Whole rings of forgeries, changed while they are read, among noise. */
static hk_status scribble(visitor *self, const stock *goods) {
    hk_guest_ring *ring = self->guest.ring;
    uint64_t *words = (uint64_t *)ring, payload[HK_PACKET_ROOM];
    for (uint64_t round = 1; round; round++) {
        for (unsigned packet = 0; packet < HK_MOST_LANES; packet++) {
            uint64_t header = forge(&self->random, payload);
            hk_packet_send(ring->requests + packet * HK_PACKET_WORDS, hk_guest_sequence(packet, 1 + round % 8), header,
                           payload, hk_header_words(header) - HK_LEAD_WORDS, ring->replies, false);
        }
        __atomic_store_n(&ring->bell, test_random(&self->random) | HK_BELL_WAITING, __ATOMIC_RELEASE);
        for (size_t i = 0; i < 20; i++)
            words[test_random(&self->random) % (offsetof(hk_guest_ring, long_replies) / 8)] =
                test_random(&self->random);
        if (round % 4 == 0) usleep(50);
    }
    return HK_OK;
}

static hk_status read_for_ever(visitor *self, const stock *goods) {
    for (;;) HK_TRY(visitor_check(self, goods, 1 + test_random(&self->random) % 3000));
}

static void end(pid_t guest) {
    kill(guest, SIGKILL);
    assert_int_equal(visitor_join(guest), 128 + SIGKILL);
}

static void open_with_every_grant(lodging *place) {
    lodging_open(place, &home, NULL);
    for (unsigned i = 0; i < KINDS; i++) lodging_grant(place, i, &kinds[i]);
}

static void rubbish_harms_nobody_else(void **state) {
    lodging honest, forger, scribbler;
    lodging_open(&honest, &home, kinds);
    pid_t reader = visitor_fork(&honest, read_for_ever, kinds);
    open_with_every_grant(&forger);
    assert_int_equal(visitor_join(visitor_fork(&forger, forge_requests, kinds)), HK_OK);
    for (int round = 0; round < 4; round++) {
        open_with_every_grant(&scribbler);
        pid_t vandal = visitor_fork(&scribbler, scribble, kinds);
        lodging_await_rings(&scribbler, 1);
        nap_ms(20);
        lodging_await_rings(&honest, 50);
        lodging_close(&scribbler);
        end(vandal);
    }
    end(reader);
    lodging_close(&honest);
    lodging_close(&forger);
    for (size_t i = 0; i < KINDS; i++) assert_ok(hk_table_sync(kinds[i].table));
}

static void stopped_and_killed_guests_harm_nobody_else(void **state) {
    lodging ours, theirs;
    visitor self;
    lodging_open(&ours, &home, kinds);
    visitor_open(&self, &ours);
    for (int round = 0; round < 6; round++) {
        const stock *goods = &kinds[round % 3];
        int status;
        lodging_open(&theirs, &home, goods);
        pid_t guest = visitor_fork(&theirs, read_for_ever, goods);
        lodging_await_rings(&theirs, 5);
        kill(guest, SIGSTOP);
        assert_int_equal(waitpid(guest, &status, WUNTRACED), guest);
        assert_ok(stock_put(goods, 0, goods->universe)); /* It holds no gate. */
        assert_ok(visitor_check(&self, kinds, 1000));
        kill(guest, SIGCONT);
        lodging_await_rings(&theirs, 5);
        end(guest);
        assert_ok(visitor_check(&self, kinds, 1000));
        lodging_close(&theirs);
    }
    lodging_close(&ours);
}

static void a_guest_cannot_shrink_its_ring_or_write_the_owners_word(void **state) {
    lodging place;
    void *memory;
    lodging_open(&place, &home, kinds);
    assert_true(ftruncate(place.descriptor, 0) != 0 && errno == EPERM);
    assert_status(hk_sealed_map(home.asleep_descriptor, sizeof *home.asleep, true, &memory), HK_EIO);
    assert_status(hk_sealed_map(place.descriptor, hk_guest_ring_bytes() + 1, true, &memory), HK_EINVAL);
    lodging_close(&place);
}

static hk_status read_until_refused(visitor *self, const stock *goods) {
    return read_for_ever(self, goods) == HK_EINVAL ? HK_OK : HK_EFORMAT;
}

static hk_status read_until_closed(visitor *self, const stock *goods) {
    return read_for_ever(self, goods) == HK_EIO && visitor_check(self, goods, 1) == HK_EIO ? HK_OK : HK_EFORMAT;
}

static void tables_rings_and_owners_close_under_traffic(void **state) {
    for (size_t round = 0; round < 6; round++) {
        stock goods = kinds[round % 2 * 2];
        house other;
        lodging places[3];
        house_open(&other);
        stock_open(&goods);
        lodging_open(&places[0], &other, &goods);
        lodging_open(&places[1], &other, kinds);
        lodging_open(&places[2], &other, kinds);
        pid_t guests[] = {visitor_fork(&places[0], read_until_refused, &goods),
                          visitor_fork(&places[1], read_until_closed, kinds),
                          visitor_fork(&places[2], read_until_closed, kinds)};
        for (size_t i = 0; i < HK_COUNT(places); i++) lodging_await_rings(&places[i], 1 + round * 10);
        hk_table_close(goods.table);
        assert_int_equal(visitor_join(guests[0]), HK_OK);
        lodging_close(&places[0]);
        lodging_close(&places[1]);
        house_close(&other);
        assert_int_equal(visitor_join(guests[1]), HK_OK);
        assert_int_equal(visitor_join(guests[2]), HK_OK);
        hk_sealed_unmap(places[2].ring, hk_guest_ring_bytes());
        close(places[2].descriptor);
    }
}

/* The owner that is to be killed: this program again, since CUDA does not survive fork. */
typedef struct {
    uint32_t asleep;
    char rest_of_page[(64 << 10) - sizeof(uint32_t)];
    union {
        hk_guest_ring ring;
        char pages[192 << 10];
    };
} estate;

static int own_until_killed(void) {
    estate *shared;
    hk_owner *owner;
    unsigned guest;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    stock_open(kinds);
    assert_ok(hk_sealed_map(STDIN_FILENO, sizeof *shared, true, &shared));
    assert_ok(hk_owner_open(test_queue.device, &shared->asleep, &owner));
    assert_ok(hk_owner_attach(owner, &shared->ring, &guest));
    assert_ok(hk_owner_grant(owner, guest, 0, &kinds->table->readable));
    (void)raise(SIGSTOP);
    return pause();
}

static hk_status owner_lives(void *pid) {
    siginfo_t ended = {0};
    waitid(P_PID, (id_t) * (pid_t *)pid, &ended, WEXITED | WNOHANG | WNOWAIT);
    return ended.si_pid ? hk_fail(HK_EDEVICE, "the owner has died") : HK_OK;
}

static void a_dead_owner_is_an_error(void **state) {
    for (int watched = 0; watched < 2; watched++) {
        estate *shared;
        int descriptor, status;
        visitor self = {0};
        assert_ok(hk_sealed_create(sizeof *shared, true, &shared, &descriptor));
        pid_t owner = fork();
        if (!owner && dup2(descriptor, STDIN_FILENO) >= 0) execl("/proc/self/exe", "owner", "own", NULL);
        if (!owner) _exit(1);
        assert_true(waitpid(owner, &status, WUNTRACED) == owner && WIFSTOPPED(status));
        kill(owner, SIGCONT);
        hk_guest_link link = {.asleep = &shared->asleep, .context = &owner, .check = watched ? owner_lives : NULL};
        hk_guest_open(&self.guest, &shared->ring, &link);
        for (int round = 0; round < 100; round++) assert_ok(visitor_check(&self, kinds, 1000));
        kill(owner, SIGKILL);
        self.guest.link.timeout_ns = watched ? 0 : 50000000;
        assert_status(read_for_ever(&self, kinds), watched ? HK_EDEVICE : HK_ETIMEOUT);
        assert_status(visitor_check(&self, kinds, 1), HK_EIO);
        assert_int_equal(visitor_join(owner), 128 + SIGKILL);
        hk_sealed_unmap(shared, sizeof *shared);
        close(descriptor);
    }
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rubbish_harms_nobody_else),
        cmocka_unit_test(stopped_and_killed_guests_harm_nobody_else),
        cmocka_unit_test(a_guest_cannot_shrink_its_ring_or_write_the_owners_word),
        cmocka_unit_test(tables_rings_and_owners_close_under_traffic),
        cmocka_unit_test(a_dead_owner_is_an_error),
    };
    test_start();
    return count > 1 ? own_until_killed() : cmocka_run_group_tests(tests, open_house, close_house);
}
