#include "coll/engine.h"
#include "coll/idle.h"
#include "coll/run.h"
#include "coll/staging.h"
#include "coll/transport.h"
#include "device/threads.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    CALLER_BYTES = 32 << 10, /* Handing over less costs the caller about as much as moving it. */
    /* Waking the thread costs microseconds, so after work it spins for a while, if it has a core of its own. */
    LINGER_NS = 5000000,
    /* For this long it then looks every millisecond for small requests that their callers have left unfinished. */
    DOZE_NS = 100000000,
    /* A waiter takes over a request that the spinning thread has not begun by then: it has lost its core. */
    GRACE_STEPS = 48,
};

struct hk_request {
    hk_request *next;
    hk_collective_call call;
    hk_engine_task *task;
    void *context;
    hk_mark mark;
    bool gpu_in, gpu_out;
    bool for_thread, for_caller_only, begun;
    hk_status status;
    int cause;
    char *message;
    atomic_bool done; /* The driver's last touch, with release. */
    alignas(16) char copies[];
};

/* Whoever sets `driven` runs the oldest requests. The progress thread sleeps on `work`, and waiters on `change`. */
static struct {           // NOLINT(clang-analyzer-optin.performance.Padding): each thread polls lines of its own.
    pthread_mutex_t lock; /* For the links of the queue. */
    _Atomic(hk_request *) oldest;
    hk_request *newest;
    atomic_bool driven;
    _Atomic(hk_cluster_transfer) transfer;
    atomic_uint left_open; /* Counts small requests that did not finish at their start. */
    hk_alarm change;

    alignas(128) atomic_uint for_thread; /* Unfinished requests that are meant for it. */
    atomic_bool closing;
    alignas(128) atomic_bool lingering, asleep;
    hk_alarm work;
    pthread_t thread;
} engine = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local bool in_task;

/* ---- Driving ---- */

static bool is_whole(const hk_request *request) { return request->task || request->mark.device != HK_CPU; }

static hk_status advance(hk_request *request, bool wait, bool *finished) {
    *finished = true;
    if (request->task) {
        bool outer = in_task;
        in_task = true;
        hk_status status = request->task(request->context);
        in_task = outer;
        return status;
    }
    if (is_whole(request)) return hk_run_staged(&request->call, &request->mark, request->gpu_in, request->gpu_out);
    if (!request->begun) HK_TRY(hk_run_begin(&request->call));
    request->begun = true;
    return hk_run_advance(wait, finished);
}

static void record(hk_request *request, hk_status status) {
    request->status = status;
    if (status != HK_OK) {
        request->cause = errno;
        request->message = strdup(hk_last_error());
    }
    atomic_store_explicit(&request->done, true, memory_order_release);
}

/* Gives whether the oldest request has finished. */
static bool drive_oldest(bool wait) {
    hk_request *request = engine.oldest;
    bool finished;
    hk_status status = advance(request, wait, &finished);
    if (!finished) return false;
    pthread_mutex_lock(&engine.lock);
    atomic_store_explicit(&engine.oldest, request->next, memory_order_release);
    pthread_mutex_unlock(&engine.lock);
    if (request->for_thread) engine.for_thread--;
    record(request, status);
    hk_alarm_ring(&engine.change);
    return true;
}

static bool take_wheel(void) { return !engine.driven && !atomic_exchange(&engine.driven, true); }

static void leave_wheel(void) {
    atomic_store_explicit(&engine.driven, false, memory_order_release);
    hk_alarm_ring(&engine.change);
    if (engine.for_thread) hk_alarm_ring_fenced(&engine.work);
}

/* What a caller can do without waiting. */
static void poke(void) {
    if (!take_wheel()) return;
    hk_progress();
    while (engine.oldest && !engine.oldest->for_thread && !is_whole(engine.oldest) && drive_oldest(false)) {
    }
    leave_wheel();
}

static void await(hk_request *request) {
    for (hk_idle idle = {0}; !atomic_load_explicit(&request->done, memory_order_acquire);) {
        if ((request->for_thread && engine.lingering && idle.steps < GRACE_STEPS) || !take_wheel()) {
            hk_idle_step(&idle, &engine.change);
            continue;
        }
        while (!request->done) drive_oldest(true);
        leave_wheel();
    }
}

/* ---- The progress thread ---- */

static bool has_work(void) { return engine.oldest && (engine.for_thread || !engine.oldest->for_caller_only); }

static void drain(void) {
    if (!take_wheel()) return;
    while (has_work()) drive_oldest(true);
    leave_wheel();
}

static void linger(void) {
    engine.lingering = hk_world.spare_core;
    uint64_t end_ns = hk_now_ns() + LINGER_NS;
    for (unsigned steps = 1; !engine.closing; steps++) {
        if (engine.for_thread && !engine.driven) {
            drain();
            end_ns = hk_now_ns() + LINGER_NS;
        } else if (!hk_world.spare_core || (steps % 64 == 0 && hk_now_ns() > end_ns)) {
            break;
        }
        if (steps % 64 == 0) {
            hk_progress();
            sched_yield(); /* In case the system has put another thread on this core. */
        }
        hk_pause();
    }
    engine.lingering = false;
}

static void *make_progress(void *unused) {
    bool networked = hk_world.direct_pes < hk_world.size;
    unsigned seen = 0;
    for (uint64_t doze_end_ns = 0;;) {
        uint32_t ticket = hk_alarm_ticket(&engine.work);
        if (engine.closing) return unused;
        if (engine.for_thread && !engine.driven) {
            linger();
            continue;
        }
        bool dozing = networked || hk_now_ns() < doze_end_ns;
        engine.asleep = !dozing;
        if (engine.left_open != seen) {
            seen = engine.left_open;
            doze_end_ns = hk_now_ns() + DOZE_NS;
            dozing = true;
            engine.asleep = false;
        }
        hk_alarm_sleep(&engine.work, ticket, dozing ? HK_LONGEST_NAP_NS : 0);
        hk_progress();
        if (engine.for_thread)
            linger();
        else if (engine.oldest)
            drain();
        if (engine.oldest && engine.transfer != HK_TRANSFER_CALLER) doze_end_ns = hk_now_ns() + DOZE_NS;
    }
}

hk_status hk_engine_open(void) {
    return hk_thread_start(&engine.thread, make_progress, NULL) ? HK_OK : hk_fail(HK_ENOMEM, "cannot start a thread");
}

void hk_engine_close(void) {
    engine.closing = true;
    hk_alarm_ring(&engine.work);
    pthread_join(engine.thread, NULL);
}

/* ---- Requests ---- */

static void enqueue(hk_request *request) {
    pthread_mutex_lock(&engine.lock);
    if (engine.oldest)
        engine.newest->next = request;
    else
        atomic_store_explicit(&engine.oldest, request, memory_order_release);
    engine.newest = request;
    if (request->for_thread) engine.for_thread++;
    pthread_mutex_unlock(&engine.lock);
}

static hk_status outcome_of(hk_request *request) {
    if (request->status == HK_OK) return HK_OK;
    hk_set_error("%s", request->message ? request->message : "a collective failed");
    free(request->message);
    errno = request->cause;
    return request->status;
}

static hk_status run_blocking(hk_request *request) {
    if (in_task) return advance(request, true, &(bool){0});
    if (take_wheel()) {
        bool first = !engine.oldest;
        hk_status status = first ? advance(request, true, &(bool){0}) : HK_OK;
        leave_wheel();
        if (first) return status;
    }
    request->for_caller_only = true;
    enqueue(request);
    await(request);
    return outcome_of(request);
}

static void launch(hk_request *request) {
    if (in_task) {
        record(request, advance(request, true, &(bool){0}));
        return;
    }
    hk_cluster_transfer transfer = engine.transfer;
    bool large = hk_max(request->call.in_bytes, request->call.out_bytes) > CALLER_BYTES;
    bool for_thread = is_whole(request) || transfer == HK_TRANSFER_THREAD || (transfer == HK_TRANSFER_AUTO && large);
    request->for_thread = for_thread;
    request->for_caller_only = !for_thread && transfer == HK_TRANSFER_CALLER;
    enqueue(request);
    if (for_thread) {
        hk_alarm_ring(&engine.work);
        return;
    }
    poke();
    if (request->done || transfer == HK_TRANSFER_CALLER) return;
    engine.left_open++;
    if (engine.asleep) hk_alarm_ring(&engine.work);
}

static hk_status copy_request(const hk_request *draft, size_t extra_bytes, hk_request **request) {
    HK_TRY(hk_malloc(1, hk_size_add(sizeof *draft, extra_bytes), request));
    memcpy(*request, draft, sizeof *draft);
    return HK_OK;
}

hk_status hk_engine_start(const hk_collective_call *call, hk_stream stream, hk_request **request) {
    hk_request draft = {.call = *call, .mark.device = HK_CPU};
    if (stream != HK_HOST) {
        int in = call->in_bytes ? hk_locate(call->in, stream) : HK_CPU;
        int out = call->out_bytes ? hk_locate(call->out, stream) : HK_CPU;
        draft.gpu_in = in != HK_CPU;
        draft.gpu_out = out != HK_CPU;
        if (draft.gpu_in && draft.gpu_out && in != out)
            return hk_fail(HK_EINVAL, "in is on cuda:%d and out on cuda:%d; expected one GPU", in, out);
        HK_TRY(hk_mark_set(&draft.mark, draft.gpu_in ? in : out, stream));
    }
    if (!request) return run_blocking(&draft);
    size_t list_bytes = call->out_sizes ? (size_t)hk_world.size * sizeof(size_t) : 0;
    hk_status status = copy_request(&draft, 2 * list_bytes, request);
    if (status != HK_OK) {
        hk_mark_drop(&draft.mark);
        return status;
    }
    hk_request *kept = *request;
    if (call->out_sizes) kept->call.out_sizes = memcpy(kept->copies, call->out_sizes, list_bytes);
    if (call->in_sizes) kept->call.in_sizes = memcpy(kept->copies + list_bytes, call->in_sizes, list_bytes);
    launch(kept);
    return HK_OK;
}

hk_status hk_engine_start_task(hk_engine_task *task, void *context, size_t context_bytes, hk_request **request) {
    if (request) *request = NULL;
    HK_TRY(hk_check_in_job());
    hk_request draft = {.task = task, .context = context, .mark.device = HK_CPU};
    if (!request) return run_blocking(&draft);
    HK_TRY(copy_request(&draft, context_bytes, request));
    (*request)->context = memcpy((*request)->copies, context, context_bytes);
    launch(*request);
    return HK_OK;
}

bool hk_request_test(hk_request *request) {
    if (!request || request->done) return true;
    if (hk_check_in_job() != HK_OK) return true; /* A forked child must not take its parent's messages. */
    if (!request->for_thread) poke();
    return request->done;
}

hk_status hk_request_wait(hk_request *request) {
    if (!request) return HK_OK;
    if (!request->done) HK_TRY(hk_check_in_job());
    await(request);
    hk_status status = outcome_of(request);
    free(request);
    return status;
}

hk_status hk_cluster_set_transfer(hk_cluster_transfer transfer) {
    if ((unsigned)transfer > HK_TRANSFER_THREAD) return hk_fail(HK_EINVAL, "transfer is %d, which is none", transfer);
    engine.transfer = transfer;
    return HK_OK;
}
