#include "loop.h"

#include "table/elsewhere.h"

/* Makes `received` a copy of `sent` in a new block, which is returned. An odd `shift` leaves every array unaligned. */
static uint8_t *carry(const hk_message *sent, hk_message *received, size_t shift) {
    size_t bytes = hk_wire_flat_bytes(sent->parts, sent->count);
    uint8_t *block;
    assert_ok(hk_malloc(bytes + shift, 1, &block));
    hk_wire_flatten(sent->parts, sent->count, block + shift);
    received->count = HK_MAX_PARTS;
    assert_ok(hk_wire_unflatten((hk_span){block + shift, bytes}, received->parts, &received->count));
    return block;
}

static hk_status perform(void *owner, const hk_table_options *options, const hk_table_request *request) {
    hk_message call, received;
    hk_job job = {0};
    hk_wire_encode(options, request, &call);
    uint8_t *block = carry(&call, &received, request->n % 2);
    hk_status status = hk_job_parse(&job, hk_table_describe(owner), request->verb, received.parts, received.count);
    if (status == HK_OK) status = hk_job_run(&job, owner, SIZE_MAX);
    free(block);
    if (status == HK_OK) {
        block = carry(&job.reply, &received, request->n % 3);
        status = hk_wire_read_reply(options, request, received.parts, received.count);
        free(block);
    } else {
        char line[HK_ERROR_BYTES];
        status = hk_wire_read_error(options, request, (hk_span){(uint8_t *)line, hk_job_error(&job, status, line)});
    }
    hk_job_free(&job);
    return status;
}

static void close_owner(void *owner) { hk_table_close(owner); }

hk_table *loop_open(hk_table *owner) {
    hk_table *table;
    assert_ok(hk_table_create_elsewhere(hk_table_describe(owner), (hk_delegate){perform, close_owner, owner}, &table));
    return table;
}
