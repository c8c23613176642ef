#include "cluster/mail.h"

#include "cluster/memory.h"
#include "coll/transport.h"
#include "hotkeel_cluster.h"

enum {
    ALL_BOXES_BYTES = 4 << 20, /* of one kind */
    SMALLEST_BOX = 16 << 10,
    LARGEST_BOX = 512 << 10,
    PIECES = 4, /* in a box, so that a long letter is written and read at once */
    SHORT_LETTER_BYTES = HK_ERROR_BYTES + 64,
};

/* What one PE tells this one, each by hk_put_signal. The counts are of bytes, since the job began. */
typedef struct {
    alignas(128) uint64_t arrived[HK_MAIL_KINDS]; /* in its box here */
    uint64_t taken[HK_MAIL_KINDS];                /* from ours there */
    uint64_t gone;
} signals;

/* In symmetric memory, before the boxes. */
typedef struct {
    struct {
        alignas(128) hk_alarm alarm;
    } awaiting[HK_MAIL_KINDS];
    signals from[];
} lobby;

/* One direction between two PEs. Byte i of a letter passes through byte i of the box, modulo its size. */
typedef struct {
    uint64_t before; /* bytes in earlier letters */
    size_t moved, receipt;
    hk_label label; /* Its `bytes` is 0 between letters. */
    hk_buffer letter;
    bool lost;
} flow;

static struct {
    lobby *lobby;
    char *boxes;
    size_t box_bytes;
    flow *flows;
} mail;

static size_t flow_count(void) { return 2 * (size_t)HK_MAIL_KINDS * (size_t)hk_world.size; }
static size_t place(hk_mail_kind kind, int pe) { return kind * (size_t)hk_world.size + (size_t)pe; }
static flow *incoming(hk_mail_kind kind, int pe) { return &mail.flows[place(kind, pe)]; }
static flow *outgoing(hk_mail_kind kind, int pe) { return incoming(kind, pe) + flow_count() / 2; }
static char *box_of(hk_mail_kind kind, int sender) { return mail.boxes + place(kind, sender) * mail.box_bytes; }
static signals *own_signals(void) { return &mail.lobby->from[hk_world.rank]; }
static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

hk_alarm *hk_mail_alarm(hk_mail_kind awaited) { return &mail.lobby->awaiting[awaited].alarm; }
static void ring(hk_mail_kind awaited, int pe) { hk_alarm_ring(hk_peer_pointer(hk_mail_alarm(awaited), pe)); }

static hk_status make_flows(void) {
    if (!(mail.flows = calloc(flow_count(), sizeof *mail.flows))) return hk_fail(HK_ENOMEM, "out of host memory");
    for (size_t i = flow_count() / 2; i < flow_count(); i++)
        HK_TRY(hk_buffer_room(&mail.flows[i].letter, SHORT_LETTER_BYTES));
    return HK_OK;
}

hk_status hk_mail_open(void) {
    if (mail.lobby) return HK_OK;
    size_t pes = (size_t)hk_world.size, lobby_bytes = sizeof(lobby) + pes * sizeof(signals);
    mail.box_bytes = hk_min(hk_round_up(ALL_BOXES_BYTES / pes, SMALLEST_BOX), LARGEST_BOX);
    hk_status status = hk_cluster_agree(make_flows());
    if (status == HK_OK)
        status = hk_cluster_alloc(lobby_bytes + HK_MAIL_KINDS * pes * mail.box_bytes, (void **)&mail.lobby);
    if (status == HK_OK)
        mail.boxes = (char *)mail.lobby + lobby_bytes;
    else
        hk_mail_close();
    return status;
}

void hk_mail_close(void) {
    for (size_t i = 0; mail.flows && i < flow_count(); i++) hk_buffer_free(&mail.flows[i].letter);
    free(mail.flows);
    memset(&mail, 0, sizeof mail);
}

void hk_mail_say_gone(void) {
    for (int pe = 0; pe < hk_world.size; pe++) {
        hk_put_signal(pe, NULL, NULL, 0, &own_signals()->gone, 1);
        ring(HK_REPLIES, pe);
    }
}

bool hk_mail_is_gone(int pe) { return load(&mail.lobby->from[pe].gone); }

static void finish_sending(flow *out) {
    out->before += out->label.bytes;
    out->moved = out->label.bytes = 0;
    hk_buffer_trim(&out->letter, SHORT_LETTER_BYTES);
}

static void write_letter(char *to, const hk_label *label, const hk_span *parts, size_t count) {
    memcpy(to, label, sizeof *label);
    hk_wire_flatten(parts, count, to + sizeof *label);
}

hk_status hk_mail_send(hk_mail_kind kind, int pe, hk_label label, const hk_span *parts, size_t count) {
    flow *out = outgoing(kind, pe);
    char *box = hk_peer_pointer(box_of(kind, hk_world.rank), pe);
    label.bytes = sizeof label + hk_wire_flat_bytes(parts, count);
    if (box && label.bytes <= mail.box_bytes) {
        write_letter(box, &label, parts, count);
        hk_put_signal(pe, NULL, NULL, 0, &own_signals()->arrived[kind], out->before += label.bytes);
        ring(kind, pe);
        return HK_OK;
    }
    HK_TRY(hk_buffer_resize(&out->letter, label.bytes));
    write_letter(out->letter.data, &label, parts, count);
    out->label = label;
    hk_mail_push(kind, pe);
    return HK_OK;
}

bool hk_mail_push(hk_mail_kind kind, int pe) {
    flow *out = outgoing(kind, pe);
    if (!out->label.bytes) return false;
    size_t taken = hk_max(load(&mail.lobby->from[pe].taken[kind]), out->before) - out->before;
    size_t end = hk_min(taken + mail.box_bytes, out->label.bytes);
    bool moves = out->moved < end;
    while (out->moved < end) {
        size_t piece = hk_min(end - out->moved, mail.box_bytes / PIECES);
        hk_put_signal(pe, box_of(kind, hk_world.rank) + out->moved % mail.box_bytes, out->letter.data + out->moved,
                      piece, &own_signals()->arrived[kind], out->before + out->moved + piece);
        out->moved += piece;
        ring(kind, pe);
    }
    if (out->moved == out->label.bytes) finish_sending(out);
    return moves;
}

static bool is_long(const flow *in) { return in->label.bytes > mail.box_bytes; }

/* A receipt goes only while the sender needs one, so none is under way when the next letter begins. */
static void take_piece(hk_mail_kind kind, int pe, flow *in, size_t piece) {
    if (!in->lost) memcpy(in->letter.data + in->moved, box_of(kind, pe) + in->moved % mail.box_bytes, piece);
    in->moved += piece;
    if (in->receipt + mail.box_bytes >= in->label.bytes) return;
    hk_put_signal(pe, NULL, NULL, 0, &own_signals()->taken[kind], in->before + (in->receipt = in->moved));
    ring(kind == HK_CALLS ? HK_REPLIES : HK_CALLS, pe);
}

bool hk_mail_pull(hk_mail_kind kind, int pe) {
    flow *in = incoming(kind, pe);
    size_t arrived = load(&mail.lobby->from[pe].arrived[kind]) - in->before;
    if (arrived == in->moved) return false;
    if (!in->moved) {
        memcpy(&in->label, box_of(kind, pe), sizeof in->label);
        in->lost = is_long(in) && hk_buffer_resize(&in->letter, in->label.bytes) != HK_OK;
    }
    if (!is_long(in)) in->moved = arrived;
    while (in->moved < arrived) take_piece(kind, pe, in, hk_min(arrived - in->moved, mail.box_bytes / PIECES));
    return true;
}

const hk_label *hk_mail_arrived(hk_mail_kind kind, int pe) {
    const flow *in = incoming(kind, pe);
    return in->moved && in->moved == in->label.bytes ? &in->label : NULL;
}

hk_status hk_mail_read(hk_mail_kind kind, int pe, hk_message *message) {
    const flow *in = incoming(kind, pe);
    if (in->lost) return hk_fail(HK_ENOMEM, "out of host memory: %zu bytes wanted", in->moved);
    uint8_t *letter = (uint8_t *)(is_long(in) ? in->letter.data : box_of(kind, pe));
    message->count = HK_MAX_PARTS;
    return hk_wire_unflatten((hk_span){letter + sizeof(hk_label), in->moved - sizeof(hk_label)}, message->parts,
                             &message->count);
}

void hk_mail_drop(hk_mail_kind kind, int pe) {
    flow *in = incoming(kind, pe);
    in->before += in->moved;
    in->moved = in->receipt = in->label.bytes = 0;
    hk_buffer_trim(&in->letter, 1);
}
