#include "cluster/service.h"

#include "base/shape.h"
#include "cluster/convoy.h"
#include "cluster/mail.h"
#include "cluster/memory.h"
#include "coll/engine.h"
#include "coll/transport.h"
#include "device/lock.h"
#include "hotkeel_cluster.h"

#include <stdatomic.h>

typedef struct {
    _Atomic(hk_table *) table;
    bool held;
    int others;     /* PEs that have not closed their handles */
    int turn;       /* whose HK_RUN_IN_TURN is next; the thread's alone */
    hk_lock writes; /* keeps this PE's own out from between an aggregate and its counts */
} shard;

static struct {
    pthread_mutex_t lock; /* for the life of shards */
    shard shards[HK_MAX_SHARDED_TABLES];
    pthread_t thread;
    bool has_thread;
    atomic_bool stopping;
    hk_job job;
    hk_buffer counts;
    hk_convoy convoy;
} service = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* With the lock. */
static void close_if_unused(shard *own) {
    if (own->held || own->others) return;
    hk_table_close(own->table);
    own->table = NULL;
}

static void note_leaving(shard *own) {
    pthread_mutex_lock(&service.lock);
    own->others--;
    close_if_unused(own);
    pthread_mutex_unlock(&service.lock);
}

hk_status hk_service_run(unsigned number, const hk_table_request *request) {
    shard *own = &service.shards[number];
    bool writes = hk_operations[request->verb].traits & HK_WRITES;
    if (writes) hk_lock_take(&own->writes);
    hk_status status = hk_table_run(own->table, request);
    if (writes) hk_lock_give(&own->writes);
    return status;
}

/* ---- The thread ---- */

static hk_status run_and_count(shard *own, hk_job *job) {
    hk_table_request counting = job->request;
    size_t columns = hk_column_count(hk_table_describe(own->table));
    HK_TRY(hk_buffer_resize(&service.counts, hk_size_mul(counting.n, columns * sizeof(int64_t))));
    counting.choice = HK_OP_COUNT;
    counting.out_rows = service.counts.data;
    hk_lock_take(&own->writes);
    hk_status status = hk_table_run(own->table, &counting);
    if (status == HK_OK) status = hk_job_run(job, own->table, SIZE_MAX);
    hk_lock_give(&own->writes);
    job->reply.parts[job->reply.count++] = (hk_span){(uint8_t *)service.counts.data, service.counts.size};
    return status;
}

/* Sets *in_convoy if the answer has to wait for that. */
static hk_status run_errand(int pe, const hk_label *label, hk_job *job, bool *in_convoy) {
    shard *own = &service.shards[label->table];
    hk_message call;
    job->reply.count = 0;
    if (label->errand == HK_LEAVE) note_leaving(own);
    if (label->errand == HK_LEAVE || label->errand == HK_PASS) return HK_OK;
    HK_TRY(hk_mail_read(HK_CALLS, pe, &call));
    HK_TRY(hk_job_parse(job, hk_table_describe(own->table), label->verb, call.parts, call.count));
    if (label->errand == HK_RUN_AND_COUNT) return run_and_count(own, job);
    *in_convoy = label->errand == HK_RUN && hk_convoy_join(&service.convoy, own->table, pe, &job->request);
    return *in_convoy ? HK_OK : hk_job_run(job, own->table, SIZE_MAX);
}

static void reply(int pe, hk_status status, const hk_span *parts, size_t count) {
    if (status == HK_OK) status = hk_mail_send(HK_REPLIES, pe, (hk_label){0}, parts, count);
    if (status == HK_OK) return;
    char line[HK_ERROR_BYTES];
    hk_span error = {(uint8_t *)line, hk_job_error(&service.job, status, line)};
    (void)hk_mail_send(HK_REPLIES, pe, (hk_label){.errand = HK_FAILED}, &error, 1);
}

static void reply_to_put(int pe, hk_status status) { reply(pe, status, NULL, 0); }

static bool take_turn(int pe, const hk_label *label) {
    shard *own = &service.shards[label->table];
    if (label->errand != HK_RUN_IN_TURN && label->errand != HK_PASS) return true;
    if (own->turn != pe) return false;
    own->turn = (pe + 1) % hk_world.size;
    return true;
}

/* Gives whether anything happened. */
static bool attend_to(int pe) {
    bool moved = hk_mail_push(HK_REPLIES, pe);
    moved |= hk_mail_pull(HK_CALLS, pe);
    const hk_label *label = hk_mail_arrived(HK_CALLS, pe);
    if (!label || !take_turn(pe, label)) return moved;
    hk_job *job = &service.job;
    bool in_convoy = false;
    hk_status status = run_errand(pe, label, job, &in_convoy);
    hk_mail_drop(HK_CALLS, pe);
    if (!in_convoy) reply(pe, status, job->reply.parts, job->reply.count);
    hk_buffer_trim(&job->results, 1);
    hk_buffer_trim(&service.counts, 1);
    return true;
}

static void *serve(void *unused) {
    for (hk_idle idle = {0}; !service.stopping;) {
        bool busy = service.convoy.count;
        for (int pe = 0; pe < hk_world.size; pe++) busy |= attend_to(pe);
        if (hk_convoy_is_due(&service.convoy)) hk_convoy_store(&service.convoy, reply_to_put);
        if (busy)
            idle = (hk_idle){0};
        else
            hk_idle_step(&idle, hk_mail_alarm(HK_CALLS));
    }
    hk_convoy_free(&service.convoy);
    hk_job_free(&service.job);
    hk_buffer_free(&service.counts);
    return unused;
}

/* ---- Life ---- */

void hk_service_list_numbers(uint8_t used[HK_MAX_SHARDED_TABLES]) {
    pthread_mutex_lock(&service.lock);
    for (size_t i = 0; i < HK_MAX_SHARDED_TABLES; i++) used[i] = service.shards[i].held || service.shards[i].table;
    pthread_mutex_unlock(&service.lock);
}

/* A PE that exits serves until the others do. Its GPU, and the thread of its rings, must last as long. */
static void outlast_other_pes(void) {
    static bool arranged;
    if (!arranged) arranged = hk_leave_first_at_exit();
}

hk_status hk_service_hold(unsigned number, hk_table *table, hk_door *door) {
    shard *own = &service.shards[number];
    pthread_mutex_lock(&service.lock);
    hk_lock_init(&own->writes);
    own->held = true;
    own->others = table ? hk_world.size - 1 : 0;
    own->table = table;
    pthread_mutex_unlock(&service.lock);
    *door = HK_NO_DOOR;
    if (!table) return HK_OK;
    if (!service.has_thread && !(service.has_thread = hk_thread_start(&service.thread, serve, NULL)))
        return hk_fail(HK_ENOMEM, "cannot start the thread that serves a shard");
    HK_TRY(hk_rings_offer(table, number, door));
    if (hk_table_device(table) != HK_CPU) outlast_other_pes();
    return HK_OK;
}

void hk_service_release(unsigned number, bool alone) {
    shard *own = &service.shards[number];
    pthread_mutex_lock(&service.lock);
    own->held = false;
    if (alone) own->others = 0;
    close_if_unused(own);
    pthread_mutex_unlock(&service.lock);
}

void hk_service_stop(void) {
    if (!service.has_thread) return;
    service.stopping = true;
    hk_alarm_ring(hk_mail_alarm(HK_CALLS));
    pthread_join(service.thread, NULL);
    hk_rings_stop_serving();
    hk_mail_say_gone();
    pthread_mutex_lock(&service.lock);
    for (shard *own = service.shards; own < service.shards + HK_MAX_SHARDED_TABLES; own++) {
        own->others = 0;
        close_if_unused(own);
    }
    pthread_mutex_unlock(&service.lock);
}
