#include "resident/sealed.h"
#include "server/peer.h"
#include "server/server.h"
#include "table/table.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

typedef struct {
    hk_server_rings *rings;
    hk_guest_ring *ring;
    unsigned guest;
} attachment;

void hk_server_rings_close(hk_server_rings *rings) {
    hk_owner_close(rings->owner);
    if (rings->asleep) close(rings->asleep_fd);
    hk_sealed_unmap(rings->asleep, sizeof *rings->asleep);
    *rings = (hk_server_rings){0};
}

static hk_status need_owner(hk_server *server) {
    hk_server_rings *rings = &server->rings;
    int device;
    if (rings->owner) return HK_OK;
    HK_TRY(hk_device_find(server->catalog.device, &device));
    if (!rings->asleep) HK_TRY(hk_sealed_create(sizeof *rings->asleep, false, &rings->asleep, &rings->asleep_fd));
    return hk_owner_open(device, rings->asleep, &rings->owner);
}

static void detach(void *attached) {
    attachment *own = attached;
    hk_owner_detach(own->rings->owner, own->guest);
    hk_sealed_unmap(own->ring, hk_guest_ring_bytes());
    own->rings->count--;
    free(own);
}

static hk_status attach(hk_server_rings *rings, attachment **made, int *fd) {
    attachment own = {.rings = rings};
    HK_TRY(hk_sealed_create(hk_guest_ring_bytes(), true, &own.ring, fd));
    hk_status status = hk_malloc(1, sizeof own, made);
    if (status == HK_OK) status = hk_owner_attach(rings->owner, own.ring, &own.guest);
    if (status == HK_OK) {
        **made = own;
        rings->count++;
        return HK_OK;
    }
    free(*made);
    hk_sealed_unmap(own.ring, hk_guest_ring_bytes());
    close(*fd);
    return status;
}

hk_status hk_run_ring_open(const hk_query *request) {
    hk_peer *peer = request->peer;
    int64_t version;
    HK_TRY(hk_arg_integer(request->args[2], &version));
    if (!peer->local) return hk_fail(HK_EINVAL, "a ring needs the Unix socket");
    if (version != HK_RING_VERSION) return hk_fail(HK_EINVAL, "this server's rings have version %d", HK_RING_VERSION);
    if (peer->attachment) return hk_fail(HK_EINVAL, "this connection already has a ring");
    attachment *own = NULL;
    int fd;
    HK_TRY(need_owner(request->server));
    HK_TRY(attach(&request->server->rings, &own, &fd));
    hk_status status = hk_peer_pass_fd(peer, fd);
    if (status != HK_OK) return detach(own), status;
    peer->attachment = own;
    peer->detach = detach;
    return hk_reply_ok(request->reply);
}

static hk_status need_ring(const hk_query *request) {
    return request->peer->attachment ? HK_OK : hk_fail(HK_EINVAL, "this connection has no ring");
}

hk_status hk_run_ring_owner(const hk_query *request) {
    HK_TRY(need_ring(request));
    int fd = fcntl(request->server->rings.asleep_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) return hk_fail(HK_EIO, "cannot share the owner's word: %s", strerror(errno));
    HK_TRY(hk_peer_pass_fd(request->peer, fd));
    return hk_reply_ok(request->reply);
}

hk_status hk_run_ring_grant(const hk_query *request) {
    const attachment *own = request->peer->attachment;
    hk_named_table *named;
    int64_t number;
    HK_TRY(need_ring(request));
    HK_TRY(hk_catalog_need(&request->server->catalog, request->args[2], &named));
    HK_TRY(hk_arg_integer(request->args[3], &number));
    const hk_readable *table = &named->table->readable;
    HK_TRY(hk_owner_grant(own->rings->owner, own->guest, (unsigned)hk_min((size_t)number, HK_MAX_GRANTS), table));
    return hk_reply_integer(request->reply, (int64_t)hk_shape_signature(&table->shape));
}
