/* Joining a job, and leaving it. */
#include "coll/board.h"
#include "coll/engine.h"
#include "coll/heap.h"
#include "coll/staging.h"
#include "coll/transport.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static _Atomic enum { BEFORE, RUNNING, LEAVING, AFTER, FORKED } phase;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*hooks[8])(void);
static size_t hook_count;

hk_status hk_check_in_job(void) {
    if (phase == RUNNING || phase == LEAVING) return HK_OK;
    return hk_fail(HK_EINVAL, phase == BEFORE  ? "the job has not started; call hk_cluster_start"
                              : phase == AFTER ? "this process has left its job, or failed to join it"
                                               : "a forked process is not a PE");
}

hk_status hk_at_job_end(void (*hook)(void)) {
    pthread_mutex_lock(&lock);
    bool fits = hook_count < HK_COUNT(hooks);
    if (fits) hooks[hook_count++] = hook;
    pthread_mutex_unlock(&lock);
    return fits ? HK_OK : hk_fail(HK_ELIMIT, "too many hooks for the end of the job");
}

hk_status hk_cluster_stop(void) {
    __typeof__(+phase) running = RUNNING;
    if (!atomic_compare_exchange_strong(&phase, &running, LEAVING)) return HK_OK;
    hk_status status = hk_engine_start(&(hk_collective_call){.kind = HK_COLL_LEAVE}, HK_HOST, NULL);
    while (hook_count) hooks[--hook_count]();
    phase = AFTER;
    hk_engine_close();
    hk_staging_close();
    hk_schedule_close();
    hk_channels_close();
    hk_symmetric_close();
    hk_transport_close();
    return status;
}

static void stop_quietly(void) { (void)hk_cluster_stop(); }

/* A PE that fails must not wait for the others: the launcher ends them when it has gone. */
static void leave_unless_failed(int status, void *unused) {
    (void)unused;
    if (status == 0) stop_quietly();
}

bool hk_leave_first_at_exit(void) { return on_exit(leave_unless_failed, NULL) == 0; }

static void leave_at_exit(int status, void *unused) {
    leave_unless_failed(status, unused);
    hk_transport_exit(status);
}

static void note_fork(void) { phase = FORKED; }

static hk_status join(void) {
    hk_status status = hk_transport_open(HK_BOARD_BYTES + HK_CHANNEL_BYTES + HK_SCRATCH_BYTES, stop_quietly);
    on_exit(leave_at_exit, NULL); /* After OpenSHMEM's own, so that it runs first. */
    HK_TRY(status);
    phase = AFTER;
    hk_board_open();
    HK_TRY(hk_channels_open());
    HK_TRY(hk_schedule_open());
    HK_TRY(hk_engine_open());
    pthread_atfork(NULL, NULL, note_fork);
    phase = RUNNING;
    return HK_OK;
}

hk_status hk_cluster_start(void) {
    if (phase != BEFORE && phase != AFTER) return hk_check_in_job();
    pthread_mutex_lock(&lock);
    hk_status status = phase == BEFORE ? join() : hk_check_in_job();
    pthread_mutex_unlock(&lock);
    return status;
}

int hk_cluster_rank(void) { return hk_world.rank; }
int hk_cluster_size(void) { return hk_world.size; }

hk_status hk_cluster_describe(hk_cluster_info *info) {
    if (!info || info->size < sizeof info->size) return hk_fail(HK_EINVAL, "info is NULL, or its size is not set");
    HK_TRY(hk_check_in_job());
    hk_cluster_info ours = {info->size,         hk_world.transport,  hk_world.host_rank,
                            hk_world.host_size, hk_world.direct_pes, hk_world.user_bytes};
    memcpy(info, &ours, hk_min(info->size, sizeof ours));
    return HK_OK;
}
