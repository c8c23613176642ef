/* An owner's guests and grants, and the life of its thread. */
#include "device/futex.h"
#include "resident/owner_backend.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { LONGEST_SLEEP_NS = 1000000000 };

/* Locks are taken in this order: the list's, an owner's change_lock, its lock. */
static pthread_mutex_t owners_lock = PTHREAD_MUTEX_INITIALIZER;
static hk_owner *owners;

size_t hk_guest_ring_bytes(void) { return hk_round_up(sizeof(hk_guest_ring), (size_t)sysconf(_SC_PAGESIZE)); }

static void set_status(hk_guest_ring *ring, hk_ring_status status) {
    __atomic_store_n(&ring->status, status, __ATOMIC_RELEASE);
}

static bool is_stopping(const hk_owner *owner) { return __atomic_load_n(&owner->stopping, __ATOMIC_SEQ_CST); }

static bool somebody_has_rung(hk_owner *owner) {
    bool rung = false;
    hk_lock_take(&owner->lock);
    for (size_t i = 0; i < owner->count && !rung && !owner->failed; i++)
        rung = hk_bell_count(__atomic_load_n(&owner->visits[i]->ring->bell, __ATOMIC_RELAXED)) !=
               hk_bell_count(owner->visits[i]->heard);
    hk_lock_give(&owner->lock);
    return rung;
}

static void sleep_until_rung(hk_owner *owner) {
    owner->backend->rest(owner, SIZE_MAX);
    for (;; hk_futex_wait(owner->asleep, 1, LONGEST_SLEEP_NS)) {
        __atomic_store_n(owner->asleep, 1, __ATOMIC_RELAXED);
        atomic_thread_fence(memory_order_seq_cst);
        if (is_stopping(owner) || somebody_has_rung(owner)) break;
    }
    __atomic_store_n(owner->asleep, 0, __ATOMIC_RELAXED);
}

static void serve_until_quiet(hk_owner *owner) {
    uint64_t busy_ns = hk_now_ns(), now = busy_ns;
    for (size_t quiet_rounds = 0; now - busy_ns <= owner->backend->linger_ns && !is_stopping(owner);
         now = hk_now_ns()) {
        hk_lock_take(&owner->lock);
        bool failed = owner->failed = owner->backend->serve(owner, now) != HK_OK, busy = owner->heard_ns == now;
        for (size_t i = 0; failed && i < owner->count; i++) set_status(owner->visits[i]->ring, HK_RING_CLOSED);
        hk_lock_give(&owner->lock);
        if (failed) return;
        if (busy) busy_ns = hk_now_ns();
        owner->backend->rest(owner, quiet_rounds = busy ? 0 : quiet_rounds + 1);
    }
}

static void *run(void *argument) {
    hk_owner *owner = argument;
    hk_scope scope;
    if (hk_device_enter(owner->device, &scope) != HK_OK) return NULL;
    for (sleep_until_rung(owner); !is_stopping(owner); sleep_until_rung(owner)) serve_until_quiet(owner);
    hk_device_leave(&scope);
    return NULL;
}

static void stop_thread(hk_owner *owner) {
    if (!owner->has_thread) return;
    __atomic_store_n(&owner->stopping, true, __ATOMIC_SEQ_CST);
    atomic_thread_fence(memory_order_seq_cst); /* with that in sleep_until_rung */
    if (__atomic_exchange_n(owner->asleep, 0, __ATOMIC_SEQ_CST)) hk_futex_wake(owner->asleep);
    pthread_join(owner->thread, NULL);
    owner->has_thread = false;
}

/* Registered after the CUDA runtime's own exit handler, so it runs before the runtime is gone. */
static void stop_gpu_threads(void) {
    pthread_mutex_lock(&owners_lock);
    for (hk_owner *owner = owners; owner; owner = owner->next)
        if (owner->device != HK_CPU) stop_thread(owner);
    pthread_mutex_unlock(&owners_lock);
}

static void forget_owners(void) {
    pthread_mutex_init(&owners_lock, NULL);
    owners = NULL;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_owners); }

static void enlist(hk_owner *owner) {
    static bool stops_at_exit;
    pthread_mutex_lock(&owners_lock);
    if (owner->device != HK_CPU && !stops_at_exit) stops_at_exit = atexit(stop_gpu_threads) == 0;
    owner->next = owners;
    owners = owner;
    pthread_mutex_unlock(&owners_lock);
}

static void delist(hk_owner *owner) {
    pthread_mutex_lock(&owners_lock);
    hk_owner **link = &owners;
    while (*link && *link != owner) link = &(*link)->next;
    if (*link) *link = owner->next;
    pthread_mutex_unlock(&owners_lock);
}

hk_status hk_owner_open(int device, uint32_t *asleep, hk_owner **opened) {
    hk_owner *owner = *opened = NULL;
    HK_TRY(hk_malloc(1, sizeof *owner, &owner));
    *owner = (hk_owner){.device = device, .backend = HK_BACKEND(device, hk_owner), .asleep = asleep};
    pthread_mutex_init(&owner->change_lock, NULL);
    hk_lock_init(&owner->lock);
    hk_scope scope;
    hk_status status = hk_device_enter(device, &scope);
    if (status == HK_OK) {
        status = owner->backend->open(owner);
        hk_device_leave(&scope);
    }
    if (status == HK_OK && !(owner->has_thread = hk_thread_start(&owner->thread, run, owner)))
        status = hk_fail(HK_ENOMEM, "cannot start the thread that serves shared-memory rings");
    if (status == HK_OK)
        enlist(*opened = owner);
    else
        hk_owner_close(owner);
    return status;
}

static hk_status begin_change(hk_owner *owner, hk_scope *scope) {
    HK_TRY(hk_device_enter(owner->device, scope));
    pthread_mutex_lock(&owner->change_lock);
    hk_lock_take(&owner->lock);
    return HK_OK;
}

static void dismiss(hk_owner *owner, hk_visit *visit) {
    if (owner->backend->dismiss) owner->backend->dismiss(visit);
    free(visit);
}

/* The thread goes on serving the others while this waits. `gone` may be NULL. */
static void end_change(hk_owner *owner, const hk_scope *scope, bool took_away, hk_visit *gone) {
    hk_lock_give(&owner->lock);
    if (took_away && owner->backend->settle) owner->backend->settle(owner);
    if (gone) dismiss(owner, gone);
    pthread_mutex_unlock(&owner->change_lock);
    hk_device_leave(scope);
}

void hk_owner_close(hk_owner *owner) {
    if (!owner) return;
    pthread_mutex_lock(&owners_lock);
    stop_thread(owner);
    pthread_mutex_unlock(&owners_lock);
    hk_scope scope;
    bool entered = hk_device_enter(owner->device, &scope) == HK_OK;
    if (entered && owner->count && owner->backend->settle) owner->backend->settle(owner);
    delist(owner);
    for (size_t i = 0; i < owner->count; i++) {
        set_status(owner->visits[i]->ring, HK_RING_CLOSED);
        dismiss(owner, owner->visits[i]);
    }
    if (entered) owner->backend->close(owner);
    if (entered) hk_device_leave(&scope);
    free(owner);
}

static hk_status admit(hk_owner *owner, hk_visit *visit) {
    if (owner->failed) return hk_fail(HK_EDEVICE, "the resident kernel has failed");
    if (owner->count == HK_MAX_GUESTS) return hk_fail(HK_ELIMIT, "there are already %d rings", HK_MAX_GUESTS);
    while (owner->by_guest[visit->guest]) visit->guest++;
    if (owner->backend->admit) HK_TRY(owner->backend->admit(owner, visit));
    owner->visits[owner->count++] = owner->by_guest[visit->guest] = visit;
    set_status(visit->ring, owner->backend->status);
    return HK_OK;
}

hk_status hk_owner_attach(hk_owner *owner, hk_guest_ring *ring, unsigned *guest) {
    if ((uintptr_t)ring % (size_t)sysconf(_SC_PAGESIZE)) return hk_fail(HK_EINVAL, "a ring must be aligned to a page");
    hk_visit *visit;
    hk_scope scope;
    HK_TRY(hk_malloc(1, sizeof *visit, &visit));
    *visit = (hk_visit){.ring = ring};
    memset(ring, 0, sizeof *ring);
    hk_status status = begin_change(owner, &scope);
    if (status == HK_OK) {
        status = admit(owner, visit);
        *guest = visit->guest;
        end_change(owner, &scope, false, NULL);
    }
    if (status != HK_OK) free(visit);
    return status;
}

void hk_owner_detach(hk_owner *owner, unsigned guest) {
    hk_scope scope;
    if (begin_change(owner, &scope) != HK_OK) return;
    hk_visit *visit = owner->by_guest[guest];
    size_t i = 0;
    while (owner->visits[i] != visit) i++;
    owner->visits[i] = owner->visits[--owner->count];
    owner->by_guest[guest] = NULL;
    set_status(visit->ring, HK_RING_CLOSED);
    end_change(owner, &scope, true, visit);
}

static hk_status set_grant(hk_owner *owner, hk_visit *visit, unsigned number, const hk_readable *table) {
    visit->grants[number] = table;
    return owner->backend->publish ? owner->backend->publish(owner, visit, number) : HK_OK;
}

hk_status hk_owner_grant(hk_owner *owner, unsigned guest, unsigned number, const hk_readable *table) {
    if (number >= HK_MAX_GRANTS) return hk_fail(HK_ELIMIT, "a ring can be granted %d tables", HK_MAX_GRANTS);
    if (table && (!table->read || table->device != owner->device))
        return hk_fail(HK_EINVAL, "the table is not on the device that serves the ring");
    hk_scope scope;
    HK_TRY(begin_change(owner, &scope));
    hk_visit *visit = owner->by_guest[guest];
    bool replaces = visit->grants[number] && visit->grants[number] != table;
    hk_status status = set_grant(owner, visit, number, table);
    end_change(owner, &scope, replaces, NULL);
    return status;
}

static void forget(hk_owner *owner, const hk_readable *table) {
    hk_scope scope;
    if (owner->device != table->device || begin_change(owner, &scope) != HK_OK) return;
    bool was_granted = false;
    for (size_t i = 0; i < owner->count; i++)
        for (unsigned number = 0; number < HK_MAX_GRANTS; number++) {
            if (owner->visits[i]->grants[number] != table) continue;
            was_granted = true;
            (void)set_grant(owner, owner->visits[i], number, NULL); /* It fails only if the GPU has, for good. */
        }
    end_change(owner, &scope, was_granted, NULL);
}

void hk_owners_forget(const hk_readable *table) {
    pthread_mutex_lock(&owners_lock);
    for (hk_owner *owner = owners; owner; owner = owner->next) forget(owner, table);
    pthread_mutex_unlock(&owners_lock);
}
