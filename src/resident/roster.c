/* An owner on a GPU. Its thread touches no read: it hears the bells once a lease, shares the kernel's warps out by what
 * it heard, and queues each lease behind the running one, since a guest cannot start one itself. */
#include "resident/roster.h"

#include "resident/launch.h"
#include "resident/owner_backend.h"

#include <stdlib.h>
#include <time.h>

#ifdef HK_WITH_CUDA

enum {
    QUEUED_LEASES = 2,
    NAP_NS = HK_LEASE_NS / 3,
    /* A guest's pace settles at four times its rings in a lease. No guest gains by claiming more than the most. */
    MOST_RINGS = 32,
    SEATED_PACE = 16,
    LEASES_A_MEMORY = 16,
    BUSY_TEAMS = 4,
    /* These bound the PCIe traffic for bells, however many there are. */
    NS_A_LOOK = 16,
    QUIET_NS_A_LOOK = 64,
    SEATED_PERIOD_NS = 16000,
};

typedef struct {
    hk_roster rosters[QUEUED_LEASES];
    uint64_t leases_ended;
} mapped_part;

typedef struct {
    hk_queue leases, changes;
    mapped_part *mapped;
    hk_guest_records *records;
    uint64_t leases_begun;
} keeper;

static hk_status open_keeper(hk_owner *owner) {
    HK_TRY(hk_malloc(1, sizeof(keeper), &owner->state));
    keeper *self = owner->state;
    *self = (keeper){.leases.device = owner->device, .changes.device = owner->device};
    HK_TRY(hk_guest_kernel_load());
    HK_TRY(hk_runtime_cuda.stream_create(&self->leases.stream));
    HK_TRY(hk_runtime_cuda.stream_create(&self->changes.stream));
    HK_TRY(hk_runtime_cuda.alloc_mapped(sizeof *self->mapped, &self->mapped));
    return hk_runtime_cuda.alloc(sizeof *self->records, &self->records);
}

static void close_keeper(hk_owner *owner) {
    keeper *self = owner->state;
    if (!self) return;
    hk_runtime_cuda.free(self->records, sizeof *self->records);
    hk_runtime_cuda.free_mapped(self->mapped, sizeof *self->mapped);
    hk_runtime_cuda.stream_destroy(self->leases.stream);
    hk_runtime_cuda.stream_destroy(self->changes.stream);
    free(self);
}

static hk_status admit(hk_owner *owner, hk_visit *visit) {
    keeper *self = owner->state;
    HK_TRY(hk_runtime_cuda.fill(self->changes, &self->records->guests[visit->guest], 0, sizeof(hk_guest_record)));
    HK_TRY(hk_runtime_cuda.stream_wait(self->changes.stream));
    return hk_pin(visit->ring, hk_guest_ring_bytes(), &visit->on_gpu, &visit->pinned_here);
}

static hk_status publish(hk_owner *owner, const hk_visit *visit, unsigned number) {
    keeper *self = owner->state;
    uint64_t target = visit->grants[number] ? visit->grants[number]->target : 0;
    HK_TRY(hk_runtime_cuda.copy(self->changes, &self->records->guests[visit->guest].grants[number], &target,
                                sizeof target));
    return hk_runtime_cuda.stream_wait(self->changes.stream);
}

static uint64_t leases_ended(const keeper *self) {
    return __atomic_load_n(&self->mapped->leases_ended, __ATOMIC_ACQUIRE);
}

static void nap(long ns) { nanosleep(&(struct timespec){.tv_nsec = ns}, NULL); }

static void settle(hk_owner *owner) {
    keeper *self = owner->state;
    uint64_t begun = __atomic_load_n(&self->leases_begun, __ATOMIC_RELAXED);
    while (leases_ended(self) < begun && hk_runtime_cuda.stream_error(self->leases.stream) == HK_OK) nap(NAP_NS / 4);
}

static void dismiss(hk_visit *visit) {
    if (visit->pinned_here) hk_unpin(visit->ring);
}

static unsigned seats_wanted(const hk_visit *visit) {
    return visit->pace >= SEATED_PACE ? (unsigned)hk_max(visit->width, visit->width_before) : 0;
}

/* Most calls for a seat first. */
static int compare_claims(const void *a, const void *b) {
    const hk_visit *first = *(hk_visit *const *)a, *second = *(hk_visit *const *)b;
    int lead = (int)(second->pace * seats_wanted(first)) - (int)(first->pace * seats_wanted(second));
    return lead ? lead : (int)first->guest - (int)second->guest;
}

/* Moves the guests that want seats to the front, best claim first, and gives their number. */
static size_t survey(hk_owner *owner, uint64_t lease, uint64_t now_ns) {
    size_t claims = 0;
    for (size_t i = 0; i < owner->count; i++) {
        hk_visit *visit = owner->visits[i];
        uint64_t before = hk_bell_count(visit->heard);
        if (lease % LEASES_A_MEMORY == 0) visit->width_before = visit->width, visit->width = 0;
        if (hk_visit_hear(owner, visit, now_ns))
            visit->width = (unsigned)hk_max(visit->width, hk_bell_width(visit->heard));
        visit->pace = visit->pace * 3 / 4 + (unsigned)hk_min(hk_bell_count(visit->heard) - before, MOST_RINGS);
        if (!seats_wanted(visit)) continue;
        owner->visits[i] = owner->visits[claims];
        owner->visits[claims++] = visit;
    }
    qsort(owner->visits, claims, sizeof(hk_visit *), compare_claims);
    return claims;
}

static void draw_up(hk_owner *owner, hk_roster *roster, hk_guest_lease *lease, uint64_t now_ns) {
    size_t claims = survey(owner, lease->number, now_ns), standing = 0;
    for (size_t i = 0; i < owner->count; i++) {
        const hk_visit *visit = owner->visits[i];
        hk_post post = {visit->on_gpu, (uint16_t)visit->guest, 0, 0};
        unsigned seats = i < claims && lease->seats + seats_wanted(visit) <= HK_MOST_SEATS ? seats_wanted(visit) : 0;
        for (; post.packet < seats; post.packet++) roster->seats[lease->seats++] = post;
        roster->bells[i] = post;
        standing += !seats && now_ns - visit->heard_ns < HK_QUIET_NS;
    }
    lease->bells = (unsigned)owner->count;
    lease->teams = standing ? BUSY_TEAMS : 1;
    for (size_t i = 0; i < owner->count; i++) {
        bool lively = now_ns - owner->visits[i]->heard_ns < HK_QUIET_NS;
        size_t period = lease->teams * (lively ? standing * NS_A_LOOK : owner->count * QUIET_NS_A_LOOK);
        roster->bells[i].period_ns = roster->bells[i].packet ? SEATED_PERIOD_NS : (uint32_t)period;
    }
}

static hk_status serve(hk_owner *owner, uint64_t now_ns) {
    keeper *self = owner->state;
    if (self->leases_begun - leases_ended(self) >= QUEUED_LEASES)
        return hk_runtime_cuda.stream_error(self->leases.stream);
    hk_guest_lease lease = {
        .records = self->records, .leases_ended = &self->mapped->leases_ended, .number = self->leases_begun + 1};
    hk_roster *roster = &self->mapped->rosters[lease.number % QUEUED_LEASES];
    lease.roster = roster;
    draw_up(owner, roster, &lease, now_ns);
    HK_TRY(hk_guest_kernel_launch(self->leases, &lease));
    __atomic_store_n(&self->leases_begun, lease.number, __ATOMIC_RELAXED);
    return HK_OK;
}

static void rest(hk_owner *owner, size_t quiet_rounds) {
    if (quiet_rounds == SIZE_MAX)
        hk_note_occupied(owner->device, HK_GUEST_KERNEL, 0);
    else
        nap(NAP_NS);
}

const hk_owner_backend hk_owner_cuda = {.status = HK_RING_ON_GPU,
                                        .linger_ns = HK_QUIET_NS,
                                        .open = open_keeper,
                                        .close = close_keeper,
                                        .admit = admit,
                                        .publish = publish,
                                        .settle = settle,
                                        .dismiss = dismiss,
                                        .serve = serve,
                                        .rest = rest};

#endif
