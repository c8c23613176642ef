/* Starts the resident kernel's leases. A caller that finds none running starts one itself; between callers, a keeper
 * thread renews them until the ring has been quiet for a while, and then sleeps. */
#include "resident/launch.h"
#include "resident/service.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

enum { KEEPER_POLL_NS = 10000, LEASES_A_MEMORY = 16, FEWEST_PACKETS = 4 };
/* The kernel may have to wait for a long one of the application's to leave it room. */
enum { PATIENCE_S = 120, STEPS_A_LOOK = 256 };

static hk_resident services[HK_MAX_GPUS];
static pthread_mutex_t services_lock = PTHREAD_MUTEX_INITIALIZER;

static void set_width(hk_width *width, uint64_t lease) {
    width->served = hk_max(hk_max(width->wanted, width->wanted_before), FEWEST_PACKETS);
    if (lease % LEASES_A_MEMORY == 0) width->wanted_before = atomic_exchange(&width->wanted, 0);
}

static hk_status begin_lease(hk_resident *service) {
    uint64_t lease = service->leases_begun + 1;
    set_width(&service->solo, lease);
    set_width(&service->pool, lease);
    hk_scope scope;
    HK_TRY(hk_device_enter(service->queue.device, &scope));
    service->leases_begun = lease;
    hk_status status = HK_ON_GPU(hk_resident_launch(service->queue, service->ring, service->state, lease,
                                                    service->solo.served, service->pool.served));
    if (status != HK_OK) service->leases_begun = lease - 1;
    hk_device_leave(&scope);
    service->lease_begun_ns = hk_now_ns();
    return status;
}

static hk_status renew(hk_resident *service) {
    /* Whoever has the lock is about to look too, and the caller comes back until it is answered. */
    if (pthread_mutex_trylock(&service->lease_lock) != 0) return HK_OK;
    hk_status status = hk_lease_is_running(service) || service->abandoned ? HK_OK : begin_lease(service);
    pthread_mutex_unlock(&service->lease_lock);
    pthread_cond_signal(&service->lease_begun);
    return status;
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

hk_status hk_lease_await(hk_resident *service, hk_wait *wait, unsigned packet) {
    if (++wait->looks >= STEPS_A_LOOK) want_again(service, packet);
    hk_status status = hk_lease_is_running(service) ? HK_OK : renew(service);
    if (status == HK_OK && wait->looks % STEPS_A_LOOK == 0 && wait->looks > 8 * STEPS_A_LOOK) {
        if (!wait->since_ns) wait->since_ns = hk_now_ns();
        status = check_health(service, hk_now_ns() - wait->since_ns);
    }
    if (status != HK_OK) service->abandoned = true;
    hk_back_off(&wait->steps);
    return status;
}

hk_status hk_resident_drain(hk_resident *service) {
    if (!service->abandoned) return HK_OK;
    pthread_mutex_lock(&service->lease_lock); /* After this, no lease begins. */
    pthread_mutex_unlock(&service->lease_lock);
    return hk_runtime_of(service->queue.device)->stream_wait(service->queue.stream);
}

static void sleep_unlocked(hk_resident *service, uint64_t ns) {
    pthread_mutex_unlock(&service->lease_lock);
    nanosleep(&(struct timespec){.tv_nsec = (long)ns}, NULL);
    pthread_mutex_lock(&service->lease_lock);
}

static void *keep(void *argument) {
    hk_resident *service = argument;
    prctl(PR_SET_TIMERSLACK, 1000); /* The default would leave 50 us between leases. */
    pthread_mutex_lock(&service->lease_lock);
    for (uint64_t quiet_at = 0; !service->stopping;) {
        uint64_t now = hk_now_ns(), age = now - service->lease_begun_ns;
        if (service->recent_request) {
            service->recent_request = false;
            quiet_at = now + HK_QUIET_NS;
        }
        bool quiet = now >= quiet_at || !service->tables || service->abandoned;
        if (quiet) hk_note_occupied(service->queue.device, HK_OWN_KERNEL, 0);
        if (quiet)
            pthread_cond_wait(&service->lease_begun, &service->lease_lock);
        else if (!hk_lease_is_running(service))
            quiet_at = begin_lease(service) == HK_OK ? quiet_at : 0; /* The next caller will meet an error itself. */
        else if (age < HK_LEASE_NS)
            sleep_unlocked(service, HK_LEASE_NS - age);
        else /* It had to wait for room on the GPU. */
            sleep_unlocked(service, KEEPER_POLL_NS + (age - HK_LEASE_NS) / 8);
    }
    pthread_mutex_unlock(&service->lease_lock);
    return NULL;
}

/* Registered after the CUDA runtime's own exit handler, so it runs before the runtime is gone. */
static void stop_keepers(void) {
    for (hk_resident *service = services; service < services + HK_MAX_GPUS; service++) {
        if (!service->has_keeper) continue;
        pthread_mutex_lock(&service->lease_lock);
        service->stopping = true;
        pthread_mutex_unlock(&service->lease_lock);
        pthread_cond_signal(&service->lease_begun);
        pthread_join(service->keeper, NULL);
    }
}

static void forget_keepers(void) {
    for (size_t gpu = 0; gpu < HK_MAX_GPUS; gpu++)
        if (services[gpu].has_keeper) services[gpu].has_keeper = false;
}

/* Resumes where an earlier attempt failed. */
static hk_status start(hk_resident *service, int gpu) {
    static bool handlers_set;
    const hk_runtime *runtime = hk_runtime_of(gpu);
    service->queue.device = gpu;

    HK_TRY(HK_ON_GPU(hk_resident_load()));
    if (!service->queue.stream) HK_TRY(runtime->stream_create(&service->queue.stream));
    if (!service->ring) HK_TRY(runtime->alloc_mapped(sizeof *service->ring, &service->ring));
    if (!service->state) HK_TRY(runtime->alloc(sizeof *service->state, &service->state));
    if (!handlers_set) handlers_set = pthread_atfork(NULL, NULL, forget_keepers) == 0 && atexit(stop_keepers) == 0;
    hk_lock_init(&service->write_packet);
    pthread_mutex_init(&service->lease_lock, NULL);
    pthread_cond_init(&service->lease_begun, NULL);
    service->has_keeper = handlers_set && hk_thread_start(&service->keeper, keep, service);
    return service->has_keeper ? HK_OK : hk_fail(HK_ENOMEM, "cannot start the thread that keeps the resident kernel");
}

hk_status hk_resident_acquire(int gpu, hk_resident **service) {
    pthread_mutex_lock(&services_lock);
    hk_status status = services[gpu].has_keeper ? HK_OK : start(&services[gpu], gpu);
    pthread_mutex_unlock(&services_lock);
    if (status == HK_OK) (*service = &services[gpu])->tables++;
    return status;
}

void hk_resident_release(hk_resident *service) {
    pthread_mutex_lock(&service->lease_lock);
    service->tables--;
    pthread_mutex_unlock(&service->lease_lock);
}
