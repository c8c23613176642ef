#include "cluster/exchange.h"

#include "base/failure.h"
#include "base/shape.h"
#include "cluster/service.h"
#include "coll/engine.h"
#include "coll/transport.h"
#include "table/call.h"

#include <errno.h>

/* While rings are busy, a read at home is cut so that they never run dry. */
enum { SLICE_KEYS = 1024 };

/* The PE's threads take turns at its rings, and at its mail, so that a read does not wait for a write. */
static struct {
    hk_lock rings, mail;
    bool open;
} turns = {{PTHREAD_MUTEX_INITIALIZER, false}, {PTHREAD_MUTEX_INITIALIZER, false}, false};

typedef struct {
    const hk_sharded *table;
    hk_part *parts, *end;
    size_t in_state[HK_ANSWERED + 1];
    hk_failure first_failure;
} exchange;

static void close_at_job_end(void) {
    hk_service_stop();
    hk_lock_take(&turns.rings);
    hk_lock_take(&turns.mail);
    turns.open = false;
    hk_rings_close();
    hk_mail_close();
    hk_lock_give(&turns.mail);
    hk_lock_give(&turns.rings);
}

hk_status hk_exchange_open(void) {
    if (turns.open) return HK_OK;
    HK_TRY(hk_mail_open());
    HK_TRY(hk_rings_open());
    HK_TRY(hk_at_job_end(close_at_job_end));
    turns.open = true;
    return HK_OK;
}

/* ---- A part's own arrays ---- */

hk_status hk_part_make_array(const hk_table_options *options, hk_part *part, const hk_request_field *field) {
    size_t i = (size_t)(field - hk_operations[part->request.verb].fields);
    hk_array_layout layout = hk_field_layout(options, &part->request, field);
    hk_bytes *strings = &part->memory->strings[i];
    hk_span spans[2] = {{.length = hk_layout_bytes(layout)}, {.length = strings->size}};
    for (size_t j = 0; j < (layout.item_bytes ? 1 : 2); j++) {
        HK_TRY(hk_buffer_resize(&part->memory->buffers[i][j], spans[j].length));
        spans[j].data = (uint8_t *)part->memory->buffers[i][j].data;
    }
    hk_field_point(&part->request, field, layout, spans, strings);
    return HK_OK;
}

hk_status hk_part_make_results(const hk_table_options *options, hk_part *part) {
    if (part->request.total) part->request.total = &part->memory->total;
    HK_EACH_FIELD(field, &part->request) {
        if (field->role == HK_RESULT && field->extent != HK_ONE && *hk_field_array(&part->request, field))
            HK_TRY(hk_part_make_array(options, part, field));
    }
    return HK_OK;
}

/* With a margin, so that a second try succeeds while others write. */
static hk_status grow(const hk_table_options *options, hk_part *part) {
    hk_part_memory *memory = part->memory;
    memory->total = hk_size_add(memory->total, memory->total / 8);
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) {
        if (hk_operations[part->request.verb].fields[i].role != HK_RESULT) continue;
        size_t *size = &memory->strings[i].size;
        *size = hk_max(hk_size_add(*size, *size / 8), memory->buffers[i][1].size);
    }
    return hk_part_make_results(options, part);
}

/* ---- States ---- */

static void move(exchange *self, hk_part *part, hk_part_state state) {
    self->in_state[part->state]--;
    self->in_state[part->state = state]++;
}

static void note_failure(exchange *self, const hk_part *part, hk_status status) {
    if (self->first_failure.status != HK_OK) return;
    if (status != HK_EINVAL && status != HK_ESPACE) /* Those are the caller's doing. */
        hk_set_error("at the shard of PE %d: %s", part->owner.pe, hk_last_error());
    hk_failure_keep(&self->first_failure, status);
}

static void conclude(exchange *self, hk_part *part, hk_status status) {
    bool again = status == HK_ESPACE && part->memory && (status = grow(self->table->options, part)) == HK_OK;
    if (status != HK_OK) note_failure(self, part, status);
    move(self, part, again ? HK_DUE : HK_ANSWERED);
}

/* ---- By ring ---- */

static bool is_ring_read(const hk_part *part) { return hk_request_suits_ring(&part->request); }

static hk_guest *guest_of(const hk_part *part) { return hk_rings_guest(part->owner.pe, part->owner.door); }

static void conclude_read(exchange *self, hk_part *part, hk_status status) {
    if (status == HK_EIO) errno = ECONNRESET;
    if (status == HK_ELIMIT)
        move(self, part, HK_DUE_BY_MAIL);
    else
        conclude(self, part, hk_call_report_size("rows", part->request.out_rows, &part->batch.rows, status));
}

static void start_read(exchange *self, hk_part *part) {
    part->batch = hk_request_batch(self->table->options, &part->request);
    hk_status status = hk_guest_start(guest_of(part), self->table->number, &self->table->shape, &part->batch);
    if (status != HK_OK) conclude_read(self, part, status);
}

static void test_read(exchange *self, hk_part *part) {
    bool done;
    hk_status status = hk_guest_test(guest_of(part), &done);
    if (done) conclude_read(self, part, status);
}

/* ---- By mail ---- */

static void send_call(exchange *self, hk_part *part) {
    hk_message call;
    call.count = 0;
    hk_label label = {.table = self->table->number, .errand = part->errand, .verb = part->request.verb};
    if (part->errand != HK_LEAVE) hk_wire_encode(self->table->options, &part->request, &call);
    hk_status status = hk_mail_send(HK_CALLS, part->owner.pe, label, call.parts, call.count);
    if (status == HK_OK) return;
    if (part->errand != HK_RUN_IN_TURN) return conclude(self, part, status);
    note_failure(self, part, status);
    label.errand = part->errand = HK_PASS; /* Later PEs wait for this one's turn. */
    (void)hk_mail_send(HK_CALLS, part->owner.pe, label, NULL, 0);
}

static hk_status read_reply(const hk_table_options *options, hk_part *part, const hk_label *label) {
    hk_message reply;
    HK_TRY(hk_mail_read(HK_REPLIES, part->owner.pe, &reply));
    if (label->errand == HK_FAILED) return hk_wire_read_error(options, &part->request, reply.parts[0]);
    if (part->errand == HK_LEAVE || part->errand == HK_PASS) return HK_OK;
    if (part->errand == HK_RUN_AND_COUNT) {
        hk_span counts = reply.parts[--reply.count];
        memcpy(part->counts, counts.data, counts.length);
    }
    return hk_wire_read_reply(options, &part->request, reply.parts, reply.count);
}

/* Gives whether anything happened. */
static bool test_mail(exchange *self, hk_part *part) {
    int pe = part->owner.pe;
    bool gone = hk_mail_is_gone(pe), moved = !gone && hk_mail_push(HK_CALLS, pe);
    moved |= hk_mail_pull(HK_REPLIES, pe);
    const hk_label *label = hk_mail_arrived(HK_REPLIES, pe);
    if (label) {
        hk_status status = read_reply(self->table->options, part, label);
        hk_mail_drop(HK_REPLIES, pe);
        conclude(self, part, status);
    } else if (gone) {
        errno = ECONNRESET;
        conclude(self, part, hk_fail(HK_EIO, "that PE has left the job"));
    }
    return moved || gone;
}

/* ---- At home ---- */

static void run_at_home(exchange *self, hk_part *part) {
    const hk_sharded *table = self->table;
    size_t left = part->request.n - part->done;
    if (!is_ring_read(part) || !table->shape.key_bytes || !table->shape.row_bytes)
        return conclude(self, part, hk_service_run(table->number, &part->request));
    size_t step = self->in_state[HK_IN_RING] ? hk_min(left, SLICE_KEYS) : left;
    hk_table_request slice = hk_request_slice(table->options, &part->request, part->done, step);
    hk_status status = hk_service_run(table->number, &slice);
    part->done += step;
    if (status != HK_OK || step == left) conclude(self, part, status);
}

/* ---- Rounds ---- */

static hk_part_state route_of(const exchange *self, const hk_part *part) {
    bool own = part->owner.pe == hk_world.rank && part->errand == HK_RUN;
    /* A GPU works through a ring while this thread sees to the other owners. */
    bool ring_helps = !own || (part->owner.door == HK_GPU_DOOR && self->table->count > 1);
    if (part->state == HK_DUE && part->owner.door != HK_NO_DOOR && is_ring_read(part) && ring_helps &&
        (part->owner.door == HK_GPU_DOOR || part->request.n <= HK_TWIN_KEYS))
        return HK_IN_RING;
    return own ? HK_AT_HOME : HK_IN_MAIL;
}

static void await_answers(exchange *self) {
    const size_t *in_state = self->in_state;
    for (hk_idle idle = {0}; in_state[HK_AT_HOME] + in_state[HK_IN_RING] + in_state[HK_IN_MAIL];) {
        bool moved = in_state[HK_AT_HOME];
        hk_part *reading = NULL;
        for (hk_part *part = self->parts; part < self->end; part++) {
            if (part->state == HK_AT_HOME) run_at_home(self, part);
            if (part->state == HK_IN_MAIL) moved |= test_mail(self, part);
            if (part->state == HK_IN_RING) test_read(self, part);
            if (part->state == HK_IN_RING && (!reading || guest_of(part)->looks < guest_of(reading)->looks))
                reading = part;
        }
        if (moved) {
            idle = (hk_idle){0};
        } else if (reading) {
            if (in_state[HK_IN_MAIL]) hk_progress();
            hk_guest_pause(guest_of(reading));
        } else if (in_state[HK_IN_MAIL]) {
            hk_idle_step(&idle, hk_mail_alarm(HK_REPLIES));
        }
    }
}

static hk_status run_round(exchange *self) {
    for (hk_part *part = self->parts; part < self->end; part++)
        if (part->state == HK_DUE || part->state == HK_DUE_BY_MAIL) move(self, part, route_of(self, part));
    bool rings = self->in_state[HK_IN_RING], mail = self->in_state[HK_IN_MAIL];
    if (rings) hk_lock_take(&turns.rings);
    if (mail) hk_lock_take(&turns.mail);
    bool open = !(rings || mail) || turns.open;
    for (hk_part *part = self->parts; open && part < self->end; part++) {
        if (part->state == HK_IN_RING)
            start_read(self, part);
        else if (part->state == HK_IN_MAIL && !hk_mail_is_gone(part->owner.pe))
            send_call(self, part);
    }
    if (open) await_answers(self);
    if (mail) hk_lock_give(&turns.mail);
    if (rings) hk_lock_give(&turns.rings);
    return open ? HK_OK : hk_fail(HK_EINVAL, "this process has left its job");
}

hk_status hk_exchange(const hk_sharded *table, hk_part *parts, size_t count) {
    HK_TRY(hk_check_in_job());
    exchange self;
    memset(&self, 0, offsetof(exchange, first_failure.message));
    self.table = table;
    self.parts = parts;
    self.end = parts + count;
    for (size_t i = 0; i < count; i++) self.in_state[parts[i].state]++;
    while (self.in_state[HK_DUE] + self.in_state[HK_DUE_BY_MAIL]) HK_TRY(run_round(&self));
    return hk_failure_raise(&self.first_failure);
}
