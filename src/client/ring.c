#include "client/ring.h"

#include "resident/guest.h"
#include "resident/sealed.h"
#include "table/call.h"

#include <errno.h>
#include <unistd.h>

/* A signature of 0 marks a number that is free. */
typedef struct {
    uint64_t signature;
    char name[HK_MAX_TABLE_NAME_BYTES + 1];
} grant;

struct hk_link_ring {
    hk_guest guest;
    hk_guest_ring *memory;
    const uint32_t *asleep;
    size_t granted; /* ever; past HK_MAX_GRANTS, numbers are reused in turn */
    grant grants[HK_MAX_GRANTS];
};

void hk_link_ring_free(hk_link_ring *ring) {
    if (!ring) return;
    hk_sealed_unmap(ring->memory, hk_guest_ring_bytes());
    hk_sealed_unmap(ring->asleep, sizeof *ring->asleep);
    hk_runtime_cpu.free(ring, sizeof *ring);
}

static hk_status check_server(void *link) {
    if (!hk_link_has_ended(link)) return HK_OK;
    return hk_fail(HK_EIO, "lost the connection to %s", ((hk_client_link *)link)->endpoint->name);
}

/* HK.RING with a subcommand, and a name and a number unless they are NULL. */
static hk_status ask(hk_client_link *link, const char *subcommand, const char *name, const size_t *number) {
    char digits[HK_DECIMAL_BYTES];
    hk_span words[4] = {hk_span_of("HK.RING"), hk_span_of(subcommand)};
    size_t count = 2;
    if (name) words[count++] = hk_span_of(name);
    if (number) words[count++] = (hk_span){(uint8_t *)digits, hk_wire_print_number(*number, digits)};
    return hk_link_send(link, words, count, NULL, 0);
}

static hk_status map_reply(hk_client_link *link, size_t bytes, bool writable, void *out) {
    int fd;
    HK_TRY(hk_link_expect_fd(link, &fd));
    hk_status status = hk_sealed_map(fd, bytes, writable, out);
    close(fd);
    return status;
}

static hk_status set_up(hk_client_link *link, hk_link_ring *ring) {
    HK_TRY(ask(link, "OPEN", NULL, &(size_t){HK_RING_VERSION}));
    HK_TRY(map_reply(link, hk_guest_ring_bytes(), true, &ring->memory));
    HK_TRY(ask(link, "OWNER", NULL, NULL));
    HK_TRY(map_reply(link, sizeof *ring->asleep, false, &ring->asleep));
    hk_guest_link way = {.asleep = ring->asleep,
                         .timeout_ns = hk_size_mul(link->endpoint->timeout_ms, 1000000),
                         .context = link,
                         .check = check_server};
    hk_guest_open(&ring->guest, ring->memory, &way);
    return HK_OK;
}

static hk_status open_ring(hk_client_link *link) {
    hk_link_ring *ring;
    link->asked_for_ring = true;
    HK_TRY(hk_runtime_cpu.alloc(sizeof *ring, &ring));
    hk_status status = set_up(link, ring);
    if (status == HK_OK)
        link->ring = ring;
    else
        hk_link_ring_free(ring);
    return status;
}

static hk_status find_grant(hk_client_link *link, const char *name, uint64_t signature, size_t *number) {
    hk_link_ring *ring = link->ring;
    size_t used = hk_min(ring->granted, HK_MAX_GRANTS), spare = ring->granted % HK_MAX_GRANTS;
    for (*number = 0; *number < used; ++*number) {
        if (ring->grants[*number].signature == signature && !strcmp(ring->grants[*number].name, name)) return HK_OK;
        if (!ring->grants[*number].signature) spare = *number;
    }
    uint64_t theirs;
    ring->granted += spare == ring->granted % HK_MAX_GRANTS;
    ring->grants[ *number = spare].signature = 0;
    HK_TRY(ask(link, "GRANT", name, number));
    HK_TRY(hk_link_expect(link, ':', &theirs));
    if (theirs != signature || strlen(name) > HK_MAX_TABLE_NAME_BYTES)
        return hk_fail(HK_EINVAL, "the table has changed");
    ring->grants[spare].signature = signature;
    stpcpy(ring->grants[spare].name, name);
    return HK_OK;
}

typedef struct {
    const char *name;
    hk_shape shape;
    hk_batch batch;
    bool served;
} reading;

/* A refusal by the server is no error here. */
static hk_status read_through_ring(hk_client_link *link, void *context) {
    reading *read = context;
    size_t number;
    hk_status status = link->asked_for_ring ? HK_OK : open_ring(link);
    if (link->ring && !hk_guest_suits(&link->ring->guest, read->batch.n)) return HK_OK;
    if (link->ring) status = find_grant(link, read->name, hk_shape_signature(&read->shape), &number);
    if (!link->ring || status != HK_OK) return link->broken ? status : HK_OK;

    status = hk_guest_read(&link->ring->guest, (unsigned)number, &read->shape, &read->batch);
    if (status == HK_EINVAL) link->ring->grants[number].signature = 0; /* The table has been dropped. */
    if ((link->broken = link->ring->guest.lost)) errno = status == HK_ETIMEOUT ? ETIMEDOUT : ECONNRESET;
    read->served = status == HK_OK || status == HK_ESPACE;
    return read->served || link->broken ? status : HK_OK;
}

hk_status hk_remote_read(const hk_remote *remote, const hk_table_options *options, const hk_table_request *request,
                         bool *served) {
    if (!(*served = hk_request_suits_ring(request) && *remote->client->endpoint.path)) return HK_OK;
    reading read = {.name = remote->name, .shape = hk_shape_of(options), .batch = hk_request_batch(options, request)};
    hk_status status = hk_client_exchange(remote->client, false, read_through_ring, &read);
    *served = read.served || status != HK_OK;
    return read.served ? hk_call_report_size("rows", request->out_rows, &read.batch.rows, status) : status;
}
