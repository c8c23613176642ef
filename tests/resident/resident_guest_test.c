/* Another process reads every kind of table through its ring, in batches of any size, and gets only what was granted.
 */
#include "house.h"
#include "table/table.h"

#include <signal.h>
#include <time.h>

static const stock NUMBERS = {{.dtype = HK_INT64}, .universe = 30000};

static hk_status read_in_every_manner(visitor *self, const stock *goods) {
    static const size_t sizes[] = {1, 0, 2, 14, 15, 16, 29, 30, 31, 61, 1000, 1921, 20000};
    size_t lookups = goods->options.index == HK_INDEX_ORDERED ? HK_ABOVE + 1 : 1;
    size_t most = scaled(1 << 21, 1 << 17) / hk_max(goods->shape.row_bytes, goods->longest / 32 + 8);
    for (size_t i = 0; i < 3 * HK_COUNT(sizes); i++)
        for (hk_lookup lookup = HK_GET; lookup < lookups; lookup++) {
            unsigned manner = i < HK_COUNT(sizes) ? 0 : test_random(&self->random) & EVERY_MANNER;
            size_t n = hk_min(sizes[i % HK_COUNT(sizes)], most / lookups);
            HK_TRY(stock_check(goods, visitor_read, self, n, lookup, manner, &self->random));
        }
    return HK_OK;
}

static void visit_each(const stock *kinds, size_t count) {
    house home;
    house_open(&home);
    for (size_t i = 0; i < count; i++) {
        stock goods = kinds[i];
        lodging place;
        stock_open(&goods);
        lodging_open(&place, &home, &goods);
        assert_int_equal(visitor_join(visitor_fork(&place, read_in_every_manner, &goods)), HK_OK);
        lodging_close(&place);
        hk_table_close(goods.table);
    }
    house_close(&home);
}

static void hash_tables_of_every_shape_are_read(void **state) {
    static const stock kinds[] = {
        {{.dtype = HK_INT64}, .universe = 30000},
        {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT16, .dim = 3}, .universe = 3000},
        {{.key = HK_KEY_UINT64, .dtype = HK_UINT8, .dim = 69}, .universe = 3000},
        {{.key = HK_KEY_PAIR, .dtype = HK_FLOAT32, .dim = 64}, .universe = 3000},
        {{.key = HK_KEY_PAIR, .dtype = HK_UINT8}, .universe = 3000},
        {{.dtype = HK_FLOAT32, .dim = 1000}, .universe = 300},
        {{.dtype = HK_FLOAT32, .dim = 36000}, .universe = 30},
        {{.key = HK_KEY_BYTES, .dtype = HK_INT32}, .universe = 3000, .longest_key = 232},
        {{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .universe = 3000, .longest = 500, .longest_key = 40},
        {{.dtype = HK_BYTES}, .universe = 1000, .longest = 140000},
        {{.dtype = HK_INT32, .capacity = 5000, .evict = HK_EVICT_LRU}, .universe = 3000},
        {{.dtype = HK_FLOAT32, .dim = 64, .capacity = 5000, .gpu_bytes = 1}, .universe = 3000},
    };
    visit_each(kinds, HK_COUNT(kinds));
}

#define ORDERED .index = HK_INDEX_ORDERED
static const stock ORDERED_KINDS[] = {
    {{.dtype = HK_INT64, ORDERED}, .universe = 30000},
    {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT16, .dim = 3, ORDERED}, .universe = 3000},
    {{.key = HK_KEY_UINT64, .dtype = HK_UINT8, .dim = 69, ORDERED}, .universe = 3000},
    {{.key = HK_KEY_PAIR, .dtype = HK_FLOAT32, ORDERED}, .universe = 30000},
    {{.key = HK_KEY_PAIR, .dtype = HK_FLOAT32, .dim = 64, ORDERED}, .universe = 3000},
    {{.key = HK_KEY_PAIR, .dtype = HK_BYTES, ORDERED}, .universe = 3000, .longest = 500},
    {{.dtype = HK_INT32, ORDERED}, .universe = 3},
};

static void ordered_tables_of_every_shape_are_read(void **state) { visit_each(ORDERED_KINDS, HK_COUNT(ORDERED_KINDS)); }

static void the_owners_small_ordered_reads_take_no_launch(void **state) {
    static const size_t sizes[] = {1, 15, 16, 31, 200};
    uint64_t random = 1;
    for (size_t k = 0; k < HK_COUNT(ORDERED_KINDS); k++) {
        stock goods = ORDERED_KINDS[k];
        hk_table_stats stats = {.size = sizeof stats};
        size_t calls = 0;
        stock_open(&goods);
        for (hk_lookup lookup = HK_GET; lookup <= HK_ABOVE; lookup++)
            for (size_t i = 0; i < HK_COUNT(sizes); i++, calls++)
                assert_ok(stock_check(&goods, stock_read_table, goods.table, sizes[i], lookup,
                                      test_random(&random) & (WITHOUT_ROWS | WITHOUT_MASK | WITHOUT_NEAREST | FILLED),
                                      &random));
        assert_ok(hk_table_measure(goods.table, &stats));
        assert_int_equal(stats.resident_calls, test_queue.device == HK_CPU ? 0 : calls);
        hk_table_close(goods.table);
    }
}

static void what_is_too_long_is_refused_and_the_ring_goes_on(void **state) {
    stock kinds[] = {{{.dtype = HK_FLOAT32, .dim = 37000}, .universe = 10},
                     {{.key = HK_KEY_BYTES, .dtype = HK_INT32}, .universe = 3000, .longest_key = 290},
                     {{.dtype = HK_BYTES}, .universe = 100, .longest = 400000}};
    stock numbers = NUMBERS;
    house home;
    lodging place;
    visitor self;
    house_open(&home);
    stock_open(&numbers);
    lodging_open(&place, &home, &numbers);
    visitor_open(&self, &place);
    for (size_t i = 0; i < HK_COUNT(kinds); i++) {
        stock_open(&kinds[i]);
        lodging_grant(&place, self.number = 1, &kinds[i]);
        assert_status(visitor_check(&self, &kinds[i], i ? 500 : 1), HK_ELIMIT);
        self.number = 0;
        assert_ok(visitor_check(&self, &numbers, 2000));
        hk_table_close(kinds[i].table);
    }
    lodging_close(&place);
    house_close(&home);
    hk_table_close(numbers.table);
}

static void only_what_is_granted_is_read(void **state) {
    stock first = NUMBERS, second = {{.dtype = HK_FLOAT32, .dim = 20}, .universe = 100};
    house home;
    lodging place, other;
    visitor self;
    house_open(&home);
    stock_open(&first);
    stock_open(&second);
    lodging_open(&other, &home, &first);
    lodging_open(&place, &home, NULL);
    visitor_open(&self, &place);
    assert_status(visitor_check(&self, &first, 100), HK_EINVAL);
    assert_status(hk_owner_grant(home.owner, place.guest, HK_MAX_GRANTS, &first.table->readable), HK_ELIMIT);
    lodging_grant(&place, self.number = HK_MAX_GRANTS - 1, &first);
    for (int round = 0; round < 200; round++) assert_ok(visitor_check(&self, &first, 100));
    assert_status(stock_check(&first, visitor_read, &self, 5, HK_FLOOR, 0, &self.random), HK_EINVAL);
    lodging_grant(&place, self.number, &second);
    assert_ok(visitor_check(&self, &second, 100));
    lodging_grant(&place, self.number, NULL);
    assert_status(visitor_check(&self, &second, 100), HK_EINVAL);
    lodging_grant(&place, self.number, &second);
    assert_ok(visitor_check(&self, &second, 1));
    hk_table_close(second.table);
    assert_status(visitor_check(&self, &second, 1), HK_EINVAL);

    /* A ring that takes an earlier one's place inherits nothing. */
    lodging_close(&other);
    lodging_open(&other, &home, NULL);
    visitor_open(&self, &other);
    assert_status(visitor_check(&self, &first, 1), HK_EINVAL);
    lodging_close(&other);
    lodging_close(&place);
    house_close(&home);
    hk_table_close(first.table);
}

static hk_status read_for_ever(visitor *self, const stock *goods) {
    for (;;) HK_TRY(visitor_check(self, goods, 1 + test_random(&self->random) % 1200));
}

static void guests_read_while_the_table_grows(void **state) {
    stock kinds[] = {{{.dtype = HK_INT64}, .universe = 3000},
                     {{.dtype = HK_BYTES}, .universe = 3000, .longest = 99},
                     {{.dtype = HK_INT64, ORDERED}, .universe = 3000},
                     {{.dtype = HK_BYTES, ORDERED}, .universe = 3000, .longest = 99}};
    for (stock *goods = kinds; goods < kinds + HK_COUNT(kinds); goods++) {
        house home;
        lodging place;
        house_open(&home);
        stock_open(goods);
        lodging_open(&place, &home, goods);
        pid_t guest = visitor_fork(&place, read_for_ever, goods);
        for (size_t end = goods->universe; end < scaled(400000, 10000); end *= 2) {
            lodging_await_rings(&place, 20);
            assert_ok(stock_put(goods, 0, 2 * end));
            if (test_queue.device != HK_CPU) test_gpu.device_sync(); /* It would hang if leases never let go. */
        }
        lodging_await_rings(&place, 20);
        kill(guest, SIGKILL);
        assert_int_equal(visitor_join(guest), 128 + SIGKILL);
        lodging_close(&place);
        house_close(&home);
        hk_table_close(goods->table);
    }
}

static double cpu_ms_used(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

static hk_status read_once(visitor *self, const stock *goods) { return visitor_check(self, goods, 100); }

static void an_idle_owner_sleeps_and_is_woken(void **state) {
    stock goods = NUMBERS;
    house home;
    house_open(&home);
    stock_open(&goods);
    for (int round = 0; round < 2; round++) {
        lodging place;
        lodging_open(&place, &home, &goods);
        for (int ms = 0; !__atomic_load_n(home.asleep, __ATOMIC_RELAXED); ms++, nap_ms(1)) assert_true(ms < 20000);
        double before = cpu_ms_used();
        nap_ms(150);
        assert_true(cpu_ms_used() - before < 50);
        assert_int_equal(visitor_join(visitor_fork(&place, read_once, &goods)), HK_OK);
        lodging_close(&place);
    }
    house_close(&home);
    hk_table_close(goods.table);
}

static hk_status read_for_a_while(visitor *self, const stock *goods) {
    for (size_t round = 0; round < scaled(300, 10); round++)
        HK_TRY(visitor_check(self, goods, round % 3 ? 1 + test_random(&self->random) % 2000 : 1));
    return HK_OK;
}

static void many_guests_are_served_at_once(void **state) {
    enum { ATTACHED = 600, BUSY = 10 };
    static lodging places[ATTACHED];
    stock goods = NUMBERS;
    house home;
    pid_t busy[BUSY];
    house_open(&home);
    stock_open(&goods);
    size_t attached = scaled(ATTACHED, (size_t)4 * BUSY);
    for (size_t i = 0; i < attached; i++) lodging_open(&places[i], &home, &goods);
    for (size_t i = 0; i < BUSY; i++) busy[i] = visitor_fork(&places[i * attached / BUSY], read_for_a_while, &goods);
    for (size_t i = 1; i < attached; i += 2) {
        visitor self;
        visitor_open(&self, &places[i]);
        assert_ok(visitor_check(&self, &goods, i));
    }
    for (size_t i = 0; i < BUSY; i++) assert_int_equal(visitor_join(busy[i]), HK_OK);
    for (size_t i = 0; i < attached; i++) lodging_close(&places[i]);
    house_close(&home);
    hk_table_close(goods.table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hash_tables_of_every_shape_are_read),
        cmocka_unit_test(ordered_tables_of_every_shape_are_read),
        cmocka_unit_test(the_owners_small_ordered_reads_take_no_launch),
        cmocka_unit_test(what_is_too_long_is_refused_and_the_ring_goes_on),
        cmocka_unit_test(only_what_is_granted_is_read),
        cmocka_unit_test(guests_read_while_the_table_grows),
        cmocka_unit_test(an_idle_owner_sleeps_and_is_woken),
        cmocka_unit_test(many_guests_are_served_at_once),
    };
    test_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
