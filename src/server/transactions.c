/* MULTI and WATCH. A transaction's requests are kept as they came, and EXEC runs them into one group. */
#include "server/server.h"

void hk_transaction_end(hk_peer *peer) {
    peer->transaction = (hk_transaction){0};
    hk_watch_forget(&peer->server->keyspace.watches, &peer->watcher);
}

hk_status hk_run_multi(const hk_query *request) {
    hk_peer *peer = request->peer;
    /* A key writer keeps its earlier transactions, in case they must run again. */
    if (peer->role != HK_KEY_WRITER) peer->queued.size = 0;
    peer->transaction = (hk_transaction){.open = true, .is_pure = true, .start = peer->queued.size};
    return hk_reply_ok(request->reply);
}

hk_status hk_run_discard(const hk_query *request) {
    if (!request->peer->transaction.open) return hk_fail(HK_EINVAL, "DISCARD without MULTI");
    hk_transaction_end(request->peer);
    return hk_reply_ok(request->reply);
}

hk_status hk_run_exec(const hk_query *request) {
    hk_peer *peer = request->peer;
    hk_transaction transaction = peer->transaction;
    if (!transaction.open) return hk_fail(HK_EINVAL, "EXEC without MULTI");
    bool fired = peer->watcher.fired || hk_keyspace_is_past(&request->server->keyspace, peer->watcher.deadline_ms);
    hk_transaction_end(peer);
    if (transaction.spoiled)
        return hk_reply_error(request->reply, "EXECABORT Transaction discarded because of previous errors.");
    if (fired) {
        hk_reply_null_array(request->reply);
        return HK_OK;
    }
    hk_reply_array(request->reply, transaction.count);
    if (transaction.count)
        hk_round_run_queued(
            peer, (hk_span){(uint8_t *)peer->queued.data + transaction.start, peer->queued.size - transaction.start});
    return HK_OK;
}

hk_status hk_run_watch(const hk_query *request) {
    hk_keyspace *keyspace = &request->server->keyspace;
    hk_watcher *watcher = &request->peer->watcher;
    for (const hk_peek *key = request->keys; key < request->keys + request->count - 1; key++) {
        hk_status status =
            hk_watch_add(&keyspace->watches, watcher, key->hash, hk_keyspace_get(keyspace, key, false).deadline_ms);
        /* A write in the draft has been made, but this client cannot see it yet. */
        watcher->fired |= status != HK_OK || hk_draft_touches(&keyspace->draft, key);
        HK_TRY(status);
    }
    return hk_reply_ok(request->reply);
}

hk_status hk_run_unwatch(const hk_query *request) {
    hk_watch_forget(&request->server->keyspace.watches, &request->peer->watcher);
    return hk_reply_ok(request->reply);
}
