/* A write through the ring. The batch goes whole to one block, which resolves its duplicates as a launch would. */
#include "resident/service.h"

static void pack_part(uint8_t *to, const void *from, size_t bytes, bool in_ring) {
    if (bytes && in_ring) hk_body_store(to, from, bytes);
    if (bytes && !in_ring) memcpy(to, from, bytes);
}

static void pack_body(uint8_t *to, hk_body_layout body, const hk_shape *shape, const hk_batch *batch) {
    bool in_ring = !hk_body_is_inline(body);
    pack_part(to, batch->keys.offsets, body.keys_at ? (batch->n + 1) * sizeof(int64_t) : 0, in_ring);
    pack_part(to + body.keys_at, batch->keys.data, batch->n * shape->key_bytes + batch->keys.size, in_ring);
    pack_part(to + body.row_offsets_at, batch->rows.offsets,
              body.rows_at > body.row_offsets_at ? (batch->n + 1) * sizeof(int64_t) : 0, in_ring);
    pack_part(to + body.rows_at, batch->rows.data, body.bytes - body.rows_at, in_ring);
}

static bool has_answer(const hk_ticket *ticket, uint64_t sequence) {
    return hk_reply_has_begun(ticket) &&
           hk_reply_is_whole(ticket, sequence, hk_reply_lead_of(ticket), HK_WRITE_MASK_WORD + HK_WRITE_KEYS / 64);
}

static hk_status exchange(hk_resident *service, hk_hash_index *index, hk_write_op op, const hk_batch *batch,
                          hk_body_layout body) {
    uint64_t payload[HK_PACKET_ROOM] = {0};
    bool is_inline = hk_body_is_inline(body);
    hk_write_order order = {(uint16_t)op, (uint16_t)batch->n, (uint16_t)batch->keys.size, (uint16_t)batch->rows.size};
    uint64_t header = hk_header_theme(hk_target(index->state, false), 0, HK_GET, false) +
                      hk_header_sizes(0, HK_WRITE_LEAD_WORDS + (is_inline ? hk_words_for(body.bytes) : 0));
    memcpy(payload, &order, sizeof order);
    pack_body(is_inline ? (uint8_t *)&payload[1] : service->ring->write_body, body, &index->table.shape, batch);

    const uint64_t *reply = service->ring->replies[HK_WRITE_PACKET];
    hk_hash_expect(index, op, batch);
    uint64_t sequence = ++service->packets[HK_WRITE_PACKET].sequence;
    hk_ticket ticket = hk_packet_send(service->ring->requests[HK_WRITE_PACKET], sequence, header, payload,
                                      hk_header_words(header) - HK_LEAD_WORDS, reply, false);
    hk_note_request(service);
    for (hk_wait wait = {0}; !has_answer(&ticket, sequence);) HK_TRY(hk_lease_await(service, &wait, HK_WRITE_PACKET));
    hk_hash_publish(index->report, index->demand, (const hk_hash_counts *)(reply + HK_LEAD_WORDS));
    for (size_t first = 0; batch->mask && first < batch->n; first += 64)
        hk_bits_to_bytes(batch->mask + first, reply[HK_WRITE_MASK_WORD + first / 64], hk_min(64, batch->n - first));
    return hk_fault_status((hk_fault)reply[1]);
}

hk_status hk_resident_write(hk_resident *service, hk_hash_index *index, hk_write_op op, const hk_batch *batch,
                            bool *served) {
    hk_body_layout body = hk_body_layout_of(&index->table.shape, op, batch->n, batch->keys.size, batch->rows.size);
    *served = batch->n <= HK_WRITE_KEYS && body.bytes <= HK_WRITE_BODY_BYTES;
    if (!*served) return HK_OK;
    hk_lock_take(&service->write_packet);
    *served = !service->abandoned;
    hk_status status = *served ? exchange(service, index, op, batch, body) : HK_OK;
    hk_lock_give(&service->write_packet);
    return status;
}
