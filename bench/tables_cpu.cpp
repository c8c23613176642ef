// Compares a CPU table, on one thread, with loops over Abseil's and Boost's flat hash maps. Prints CSV.
// Each holds 2^24 random 64-bit keys with 8-byte rows, and gets the same batches of 2^20, in turn.
#include "base/mix.h"

#include <absl/container/flat_hash_map.h>
#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <sys/mman.h>
#include <vector>

namespace {

constexpr size_t KEYS = 1 << 24, BATCH = 1 << 20, REPEATS = 15;

void require(bool holds, const char *what) {
    if (holds) return;
    std::fprintf(stderr, "tables_cpu: %s\n", what);
    std::exit(1);
}

struct Batch {
    std::vector<uint64_t> keys = std::vector<uint64_t>(BATCH), rows = keys;
    std::vector<uint8_t> found = std::vector<uint8_t>(BATCH);

    template <class IdAt> void fill(IdAt id_at, bool with_rows) {
        for (size_t i = 0; i < BATCH; i++) {
            keys[i] = hk_random_at(0, id_at(i));
            rows[i] = with_rows ? ~keys[i] : 1;
            found[i] = 2;
        }
    }

    void check(bool stored) const {
        for (size_t i = 0; i < BATCH; i++)
            require(found[i] == stored && rows[i] == (stored ? ~keys[i] : 0), "a wrong answer");
    }
};

struct Contender {
    virtual void put(const Batch &batch) = 0;
    virtual void get(Batch &batch) = 0;
};

struct Hotkeel final : Contender {
    hk_table *table = nullptr;

    static void succeed(hk_status status) { require(status == HK_OK, hk_last_error()); }

    Hotkeel() {
        hk_table_options options = {sizeof options, HK_KEY_UINT64, HK_UINT64, 0, "cpu", nullptr, nullptr, false};
        succeed(hk_table_create(&options, &table));
        succeed(hk_table_reserve(table, KEYS));
    }
    ~Hotkeel() { hk_table_close(table); }

    void put(const Batch &batch) override {
        succeed(hk_table_put(table, batch.keys.data(), BATCH, batch.rows.data(), HK_HOST));
    }
    void get(Batch &batch) override {
        succeed(hk_table_get(table, batch.keys.data(), BATCH, batch.rows.data(), batch.found.data(), nullptr, HK_HOST));
    }
};

// hotkeel asks for huge pages, so the peers are also measured with them.
template <class T> struct HugePages {
    using value_type = T;
    static constexpr size_t PAGE = 2 << 20;

    HugePages() = default;
    template <class U> HugePages(const HugePages<U> &) {}
    bool operator==(const HugePages &) const { return true; }
    bool operator!=(const HugePages &) const { return false; }

    T *allocate(size_t n) {
        size_t bytes = hk_round_up(n * sizeof(T), PAGE);
        void *memory = std::aligned_alloc(PAGE, bytes);
        require(memory, "out of memory");
        madvise(memory, bytes, MADV_HUGEPAGE);
        return static_cast<T *>(memory);
    }
    void deallocate(T *memory, size_t) { std::free(memory); }
};

template <template <class...> class Map, class Plain = Map<uint64_t, uint64_t>>
using OnHugePages =
    Map<uint64_t, uint64_t, typename Plain::hasher, typename Plain::key_equal, HugePages<typename Plain::value_type>>;

template <class Map> struct Loop final : Contender {
    Map map;

    Loop() { map.reserve(KEYS); }

    void put(const Batch &batch) override {
        for (size_t i = 0; i < BATCH; i++) map.insert_or_assign(batch.keys[i], batch.rows[i]);
    }
    void get(Batch &batch) override {
        const uint64_t *keys = batch.keys.data();
        uint64_t *rows = batch.rows.data();
        uint8_t *found = batch.found.data();
        for (size_t i = 0; i < BATCH; i++) {
            auto entry = map.find(keys[i]);
            bool stored = entry != map.end();
            rows[i] = stored ? entry->second : 0;
            found[i] = stored;
        }
    }
};

struct Entrant {
    const char *name;
    Contender &contender;
};

// The thread's CPU time, which other programs disturb less than the wall clock.
template <class Call> double time_us(Call call) {
    timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    call();
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3;
}

// `trial` gives the time of one round of one contender. Taking turns spreads a machine's noise over all of them.
template <class Trial>
void compare(const char *name, const std::vector<Entrant> &entrants, size_t rounds, Trial trial) {
    std::vector<std::vector<double>> samples(entrants.size());
    for (size_t round = 0; round < rounds; round++)
        for (size_t e = 0; e < entrants.size(); e++) samples[e].push_back(trial(entrants[e].contender, round));
    for (size_t e = 0; e < entrants.size(); e++) {
        std::sort(samples[e].begin(), samples[e].end());
        std::printf("%s,%s,%.0f\n", name, entrants[e].name, samples[e][rounds / 2]);
    }
}

} // namespace

int main() {
    setenv("HOTKEEL_THREADS", "1", 1);
    Hotkeel hotkeel;
    Loop<absl::flat_hash_map<uint64_t, uint64_t>> abseil;
    Loop<boost::unordered_flat_map<uint64_t, uint64_t>> boost;
    Loop<OnHugePages<absl::flat_hash_map>> abseil_huge;
    Loop<OnHugePages<boost::unordered_flat_map>> boost_huge;
    std::vector<Entrant> entrants = {{"hotkeel", hotkeel},
                                     {"Abseil", abseil},
                                     {"Abseil on huge pages", abseil_huge},
                                     {"Boost", boost},
                                     {"Boost on huge pages", boost_huge}};
    Batch batch;

    std::puts("case,library,median_us");
    compare("cpu/fill-1M-threads-1", entrants, KEYS / BATCH, [&](Contender &contender, size_t round) {
        batch.fill([&](size_t i) { return round * BATCH + i; }, true);
        return time_us([&] { contender.put(batch); });
    });
    for (bool stored : {true, false}) {
        const char *name = stored ? "cpu/get-1M-threads-1" : "cpu/miss-1M-threads-1";
        compare(name, entrants, REPEATS, [&](Contender &contender, size_t round) {
            batch.fill([&](size_t i) { return hk_random_at(round + 1, i) % KEYS + (stored ? 0 : KEYS); }, false);
            double us = time_us([&] { contender.get(batch); });
            batch.check(stored);
            return us;
        });
    }
}
