#include "device/threads.h"

#include "device/settings.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum { SPIN_STEPS = 1024, YIELD_STEPS = 2048, SLEEP_NS = 50000, LINGER_NS = 100000 };

/* The caller that holds `taken` writes the job, then offers seats with release; a worker takes a seat with acquire.
 * Workers count themselves into `finished` with release, which the caller acquires before it returns. */
static struct pool {
    atomic_bool taken;
    size_t workers;
    hk_task *task;
    void *context;
    size_t count;
    alignas(64) atomic_size_t next;
    alignas(64) atomic_size_t seats;
    atomic_size_t finished, sleepers;
    pthread_mutex_t lock;
    pthread_cond_t offered;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .offered = PTHREAD_COND_INITIALIZER};

static atomic_size_t thread_count;

void hk_set_thread_count(size_t count) { thread_count = hk_min(count, HK_MAX_THREADS); }

size_t hk_thread_count(void) {
    size_t count = atomic_load_explicit(&thread_count, memory_order_relaxed);
    if (count) return count;
    (void)hk_threads_setting(&count);
    cpu_set_t allowed;
    if (!count) count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
    hk_set_thread_count(count);
    return hk_min(count, HK_MAX_THREADS);
}

void hk_back_off(unsigned *steps) {
    if (*steps >= YIELD_STEPS) {
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
    } else if (++*steps > SPIN_STEPS) {
        sched_yield();
    } else {
        hk_pause();
    }
}

bool hk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, outer;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &outer);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &outer, NULL);
    return started;
}

static void run_tasks(void) {
    for (size_t i; (i = atomic_fetch_add_explicit(&pool.next, 1, memory_order_relaxed)) < pool.count;)
        pool.task(pool.context, i);
}

static bool take_seat(void) {
    size_t seats = pool.seats;
    return seats && atomic_compare_exchange_strong(&pool.seats, &seats, seats - 1);
}

/* Calls come in bursts, and waking a thread costs more than a small job, so a worker lingers before it sleeps. */
static void await_seat(void) {
    for (;;) {
        unsigned steps = 0;
        for (uint64_t end = hk_now_ns() + LINGER_NS; hk_now_ns() < end; hk_back_off(&steps))
            if (take_seat()) return;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        if (!pool.seats) pthread_cond_wait(&pool.offered, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
}

static void *work(void *unused) {
    for (;;) {
        await_seat();
        run_tasks();
        pool.finished++;
    }
    return unused;
}

static void forget_workers(void) {
    pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER, .offered = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

void hk_parallel(size_t count, hk_task *task, void *context) {
    size_t threads = count > 1 ? hk_min(count, hk_thread_count()) : 1;
    if (threads == 1 || atomic_exchange(&pool.taken, true)) {
        for (size_t i = 0; i < count; i++) task(context, i);
        return;
    }
    for (pthread_t thread; pool.workers < threads - 1 && hk_thread_start(&thread, work, NULL); pool.workers++)
        pthread_detach(thread);
    pool.task = task;
    pool.context = context;
    pool.count = count;
    pool.next = 0;
    pool.finished = 0;
    pool.seats = threads - 1;
    if (pool.workers - pool.sleepers < threads - 1) { /* Any more that woke would only linger. */
        pthread_mutex_lock(&pool.lock);
        if (threads > pool.workers) pthread_cond_broadcast(&pool.offered);
        for (size_t awake = pool.workers - pool.sleepers; threads <= pool.workers && awake < threads - 1; awake++)
            pthread_cond_signal(&pool.offered);
        pthread_mutex_unlock(&pool.lock);
    }
    run_tasks();
    size_t seated = threads - 1 - atomic_exchange(&pool.seats, 0);
    for (unsigned steps = 0; pool.finished < seated;) hk_back_off(&steps);
    pool.taken = false;
}

/* Threads that fault on one huge page together each clear one, and all but one are thrown away. */
enum { COPY_PIECE = 128 << 10, PAGE = 4 << 10, HUGE_PAGE = 2 << 20, HUGE_PIECE = 4 << 20, HUGE_JOB = 8 * HUGE_PIECE };

typedef struct {
    char *to;
    const char *from;
    size_t bytes, piece;
} copy_job;

static void copy_piece(void *context, size_t i) {
    const copy_job *job = context;
    size_t first = i * job->piece;
    memcpy(job->to + first, job->from + first, hk_min(job->piece, job->bytes - first));
}

void hk_parallel_copy(void *to, const void *from, size_t bytes) {
    size_t piece = bytes >= HUGE_JOB && bytes / HUGE_PIECE >= hk_thread_count() ? HUGE_PIECE : COPY_PIECE;
    if (bytes >= 8 * (size_t)COPY_PIECE)
        hk_parallel(hk_ceil_div(bytes, piece), copy_piece, &(copy_job){to, from, bytes, piece});
    else if (bytes)
        memcpy(to, from, bytes);
}

static void touch_huge_page(void *context, size_t i) {
    const copy_job *job = context;
    size_t lead = (uintptr_t)job->to % HUGE_PAGE, end = hk_min((i + 1) * HUGE_PAGE - lead, job->bytes);
    for (size_t at = i ? i * HUGE_PAGE - lead : 0; at < end; at += PAGE) job->to[at] = 0;
}

void hk_parallel_touch(void *memory, size_t bytes) {
    if (bytes >= HUGE_PIECE && hk_thread_count() > 1)
        hk_parallel(hk_ceil_div((uintptr_t)memory % HUGE_PAGE + bytes, HUGE_PAGE), touch_huge_page,
                    &(copy_job){.to = memory, .bytes = bytes});
}
