/* A sharded table's snapshot is an ordinary one, which PE 0 writes or reads a chunk at a time. So one rename commits
 * it, it says nothing of PEs, and only PE 0 needs the file. */
#include "cluster/sharded.h"

#include "base/failure.h"
#include "base/mix.h"
#include "base/shape.h"
#include "coll/channel.h"
#include "coll/engine.h"
#include "coll/transport.h"
#include "store/load.h"
#include "store/save.h"
#include "wire/wire.h"

enum { ROOT = 0 };
enum { SAVING = 0x5a7e, LOADING = 0x10ad }; /* for fingerprints */

/* ---- Saving ----
 * Each owner in turn sends its chunks, as put calls, and then an empty one. The PEs agree before each. */

typedef struct {
    hk_sharded *table;
    hk_table_visitor *write; /* on the root */
    void *writer;
    hk_status status; /* this PE's since the last agreement */
    bool failed_everywhere;
    hk_buffer chunk;
    hk_job job;
} saving;

static hk_status agree(saving *self) {
    self->status = hk_cluster_agree(self->status);
    self->failed_everywhere = self->status != HK_OK;
    return self->status;
}

static hk_status write_chunk(saving *self) {
    hk_span parts[HK_MAX_PARTS];
    size_t count = HK_MAX_PARTS;
    HK_TRY(hk_wire_unflatten((hk_span){(uint8_t *)self->chunk.data, self->chunk.size}, parts, &count));
    HK_TRY(hk_job_parse(&self->job, self->table->options, HK_DO_PUT, parts, count));
    return self->write(self->writer, self->job.request.keys, self->job.request.rows, self->job.request.n);
}

/* Collective. `bytes` is the length of the sender's chunk, and becomes that everywhere. */
static hk_status relay(saving *self, int sender, size_t *bytes) {
    size_t sent[HK_MAX_PES] = {0}, received[HK_MAX_PES] = {0};
    bool is_root = hk_world.rank == ROOT, sends = hk_world.rank == sender;
    HK_TRY(hk_cluster_broadcast(bytes, sizeof *bytes, sender, HK_HOST, NULL));
    if (is_root && self->status == HK_OK) self->status = hk_buffer_resize(&self->chunk, *bytes);
    HK_TRY(agree(self));
    if (!*bytes) return HK_OK;
    sent[ROOT] = sends ? *bytes : 0;
    received[sender] = is_root ? *bytes : 0;
    HK_TRY(hk_cluster_alltoallv(sends ? self->chunk.data : NULL, sent, is_root ? self->chunk.data : NULL, received,
                                HK_HOST, NULL));
    if (is_root) self->status = write_chunk(self);
    return HK_OK;
}

static hk_status send_chunk(void *context, const void *keys, const void *rows, size_t n) {
    saving *self = context;
    hk_message call;
    hk_wire_encode(self->table->options, &(hk_table_request){HK_DO_PUT, n, keys, .rows = rows}, &call);
    size_t bytes = hk_wire_flat_bytes(call.parts, call.count);
    HK_TRY(hk_buffer_resize(&self->chunk, bytes));
    hk_wire_flatten(call.parts, call.count, self->chunk.data);
    return relay(self, hk_world.rank, &bytes);
}

static hk_status relay_shard(saving *self, int owner) {
    if (owner == hk_world.rank) {
        hk_status status = owner == ROOT ? hk_table_visit(self->table->shard, self->write, self->writer)
                                         : hk_table_visit(self->table->shard, send_chunk, self);
        if (self->failed_everywhere) return status;
        self->status = status;
    }
    for (;;) {
        size_t bytes = 0;
        HK_TRY(relay(self, owner, &bytes));
        if (!bytes) return HK_OK;
    }
}

static hk_status relay_shards(void *context, hk_table_visitor *write, void *writer) {
    saving *self = context;
    self->write = write;
    self->writer = writer;
    HK_TRY(agree(self)); /* The root has opened its file. */
    for (size_t i = 0; i < self->table->count; i++) HK_TRY(relay_shard(self, self->table->owners[i].pe));
    return HK_OK;
}

hk_status hk_cluster_table_save(hk_table *table, const char *path) {
    HK_TRY(hk_check_in_job());
    saving self = {0};
    hk_status status = path ? hk_sharded_of(table, &self.table) : hk_fail(HK_EINVAL, "path is NULL");
    HK_TRY(hk_agree_to_begin(status, self.table ? hk_mix(SAVING + self.table->number) : 0));
    if (!self.table) return status;
    hk_table *shard = self.table->shard;
    if (shard) hk_table_hold_names(shard); /* until the root has listed them, after the keys */
    status = hk_world.rank == ROOT ? hk_save_items(table, relay_shards, &self, path) : relay_shards(&self, NULL, NULL);
    hk_buffer_free(&self.chunk);
    hk_job_free(&self.job);
    if (!self.failed_everywhere) status = hk_cluster_agree(status);
    if (shard) hk_table_release_names(shard);
    return status;
}

/* ---- Loading ----
 * The root shares the file's options, all make the table, and the root puts the items as any client would. */

typedef struct {
    const char *device;
    const hk_shard_options *placement;
    bool failed_everywhere;
    hk_strings pairs;
    hk_buffer parts, names;
} loading;

static hk_status share(hk_buffer *buffer) {
    size_t size = buffer->size;
    HK_TRY(hk_cluster_broadcast(&size, sizeof size, ROOT, HK_HOST, NULL));
    HK_TRY(hk_cluster_agree(hk_buffer_resize(buffer, size)));
    return hk_cluster_broadcast(buffer->data, size, ROOT, HK_HOST, NULL);
}

static hk_status parse_options(loading *self, hk_table_options *options) {
    self->pairs.count = hk_max(self->pairs.offsets.size / sizeof(int64_t), 1) - 1;
    HK_TRY(hk_wire_list_parts(&self->pairs, &self->parts));
    return hk_wire_parse_options((hk_span *)self->parts.data, self->pairs.count, options, &self->names);
}

/* Only the root has the options. */
static hk_status create_like_root(loading *self, const hk_table_options *roots, hk_table **table) {
    hk_table_options options;
    HK_TRY(hk_cluster_agree(roots ? hk_wire_encode_options(roots, &self->pairs) : HK_OK));
    HK_TRY(share(&self->pairs.offsets));
    HK_TRY(share(&self->pairs.data));
    HK_TRY(hk_cluster_agree(parse_options(self, &options)));
    options.device = self->device;
    return hk_cluster_table_create(&options, self->placement, table);
}

static hk_status create_everywhere(void *context, const hk_table_options *roots, hk_table **table) {
    loading *self = context;
    hk_status status = create_like_root(self, roots, table);
    self->failed_everywhere = status != HK_OK;
    return status;
}

/* Keeps the cause of a failure. */
static hk_status close_after(hk_status status, hk_table **table) {
    hk_failure failure;
    hk_failure_keep(&failure, status);
    hk_table_close(*table);
    *table = NULL;
    return hk_failure_raise(&failure);
}

hk_status hk_cluster_table_load(const char *path, const char *device, const hk_shard_options *placement,
                                hk_table **table) {
    if (table) *table = NULL;
    HK_TRY(hk_check_in_job());
    if (!table || !path) return hk_agree_to_begin(hk_fail(HK_EINVAL, "%s is NULL", table ? "path" : "table"), 0);
    HK_TRY(hk_agree_to_begin(hk_sharded_check_placement(device, placement), LOADING));
    loading self = {.device = device, .placement = placement};
    hk_status status = hk_world.rank == ROOT ? hk_load_items(path, create_everywhere, &self, table)
                                             : create_everywhere(&self, NULL, table);
    if (!self.failed_everywhere) status = hk_cluster_agree(status);
    hk_strings_free(&self.pairs);
    hk_buffer_free(&self.parts);
    hk_buffer_free(&self.names);
    return status == HK_OK ? HK_OK : close_after(status, table);
}
