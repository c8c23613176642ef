/* The file is untrusted: memory follows the bytes that have passed their checksum, never a number that they claim. */
#include "store/load.h"

#include "base/buffer.h"
#include "base/failure.h"
#include "device/threads.h"
#include "store/format.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* The table grows toward the header's claims by this factor: a false one wastes little, and so does a true one. */
enum { STRIDE = 32 };

typedef struct {
    hk_buffer payload, offsets;
    hk_bytes strings;
} array;

typedef struct {
    const char *path;
    int fd;
    bool seeks;
    hk_snapshot_header header;
    uint64_t offset, batch_offset, checksum;
    array arrays[HK_MAX_ARRAYS];
    hk_buffer names; /* Of the columns, each with its NUL. */
    hk_buffer scratch;
    hk_snapshot_visitor visitor; /* With no `take`, the items go into the table. */
    hk_snapshot_size *size;
    uint64_t most_keys;
    hk_table *table;
    uint64_t loaded, reserved;
} reader;

static hk_status cannot_read(const reader *in) {
    return hk_fail(HK_EIO, "cannot read %s: %s", in->path, strerror(errno));
}

static hk_status damaged(const reader *in, const char *how) {
    return hk_fail(HK_EFORMAT, "%s is damaged before byte %" PRIu64 ": %s", in->path, in->offset, how);
}

static hk_status truncated(const reader *in, uint64_t bytes) {
    return hk_fail(HK_EFORMAT, "%s is truncated: it has %" PRIu64 " of its %" PRIu64 " bytes", in->path, bytes,
                   in->header.file_bytes);
}

static hk_status too_new(const reader *in) {
    return hk_fail(HK_EFORMAT, "%s needs a later release than hotkeel " HK_VERSION, in->path);
}

/* What a table refuses as an argument came from the file, unless the limit is that of a shard. */
static hk_status blame_file(const reader *in, hk_status status) {
    bool past_limit = status == HK_ELIMIT && !hk_table_is_elsewhere(in->table);
    return status == HK_EINVAL || past_limit ? damaged(in, hk_last_error()) : status;
}

/* Stops early only at the end of the file. */
static hk_status read_up_to(reader *in, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = in->seeks ? pread(in->fd, (char *)data + done, bytes - done, (off_t)in->offset)
                                : read(in->fd, (char *)data + done, bytes - done);
        if (got == 0) break;
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return cannot_read(in);
        done += (size_t)got;
        in->offset += (size_t)got;
    }
    return HK_OK;
}

static hk_status read_bytes(reader *in, void *data, size_t bytes) {
    uint64_t end = in->offset + bytes;
    if (end > in->header.file_bytes) return damaged(in, "a block passes the end of the file");
    HK_TRY(read_up_to(in, data, bytes));
    return in->offset == end ? HK_OK : truncated(in, in->offset);
}

static hk_status read_header(reader *in) {
    hk_snapshot_header *header = &in->header;
    HK_TRY(read_up_to(in, header, sizeof *header));
    if (memcmp(header->magic, HK_SNAPSHOT_MAGIC, hk_min(in->offset, sizeof header->magic)) != 0)
        return hk_fail(HK_EFORMAT, "%s is not a hotkeel snapshot, or its first bytes are damaged", in->path);
    if (in->offset < sizeof *header)
        return hk_fail(HK_EFORMAT, "%s is truncated: it has %" PRIu64 " bytes, less than a header", in->path,
                       in->offset);
    if (header->checksum != hk_header_checksum(header)) return damaged(in, "the header's checksum is wrong");
    bool known = header->version == HK_SNAPSHOT_FIRST_VERSION
                     ? header->index == HK_INDEX_HASH
                     : header->version == HK_SNAPSHOT_VERSION && header->index <= HK_INDEX_ORDERED;
    if (!known || header->flags & ~HK_SNAPSHOT_FLAGS) return too_new(in);
    if (header->keys > in->most_keys || header->dim > HK_MAX_ROW_BYTES) return damaged(in, "a size is past its limit");
    struct stat file;
    in->seeks = fstat(in->fd, &file) == 0 && S_ISREG(file.st_mode);
    bool is_short = in->seeks && (uint64_t)file.st_size < header->file_bytes;
    return is_short ? truncated(in, (uint64_t)file.st_size) : HK_OK;
}

static hk_status read_block(reader *in, hk_buffer *payload, uint64_t least, uint64_t most) {
    uint64_t bytes, checksum;
    HK_TRY(read_bytes(in, &bytes, sizeof bytes));
    if (bytes < least || bytes > most) return damaged(in, "a block's length is wrong");
    HK_TRY(hk_buffer_resize(payload, 0));
    while (payload->size < bytes) {
        size_t step = hk_min(bytes - payload->size, HK_BLOCK_BYTES);
        HK_TRY(hk_buffer_resize(payload, payload->size + step));
        HK_TRY(read_bytes(in, payload->data + payload->size - step, step));
    }
    HK_TRY(read_bytes(in, &checksum, sizeof checksum));
    in->checksum = HK_ISA_PICK(hk_block_checksum)(payload->data, bytes, in->checksum);
    return checksum == in->checksum ? HK_OK : damaged(in, "a block's checksum is wrong");
}

/* A block whose length follows from those before it, in a batch of n items. */
static hk_status read_known_block(reader *in, hk_buffer *payload, uint64_t bytes, size_t n) {
    return read_block(in, payload, bytes, n == 1 ? bytes : hk_min(bytes, HK_BLOCK_BYTES));
}

/* The first array of a batch sets *n, which starts at 0, to at most `most`. */
static hk_status read_array(reader *in, array *out, size_t width, uint64_t most, size_t *n) {
    size_t each = hk_item_bytes(width);
    if (*n) {
        HK_TRY(read_known_block(in, &out->payload, *n * each, *n));
    } else {
        HK_TRY(read_block(in, &out->payload, each, hk_min(hk_size_mul(most, each), HK_BLOCK_BYTES)));
        if (out->payload.size % each) return damaged(in, "a block ends inside an item");
        *n = out->payload.size / each;
    }
    if (width != HK_STRINGS) return HK_OK;
    HK_TRY(hk_buffer_resize(&out->offsets, (*n + 1) * sizeof(int64_t)));
    int64_t *offsets = (int64_t *)out->offsets.data;
    offsets[0] = 0;
    for (size_t i = 0; i < *n; i++) offsets[i + 1] = offsets[i] + ((const uint32_t *)out->payload.data)[i];
    HK_TRY(read_known_block(in, &out->payload, (uint64_t)offsets[*n], *n));
    out->strings = (hk_bytes){out->payload.data, offsets, out->payload.size};
    return HK_OK;
}

static void free_buffers(reader *in) {
    for (size_t i = 0; i < HK_MAX_ARRAYS; i++) {
        hk_buffer_free(&in->arrays[i].payload);
        hk_buffer_free(&in->arrays[i].offsets);
    }
    hk_buffer_free(&in->names);
    hk_buffer_free(&in->scratch);
}

typedef hk_status string_taker(reader *in, const hk_bytes *strings, size_t n);

static hk_status read_strings(reader *in, uint64_t count, string_taker *take) {
    while (count) {
        size_t n = 0;
        HK_TRY(read_array(in, in->arrays, HK_STRINGS, count, &n));
        HK_TRY(blame_file(in, take(in, &in->arrays->strings, n)));
        count -= n;
    }
    return HK_OK;
}

static hk_status take_names(reader *in, const hk_bytes *names, size_t n) {
    if (memchr(names->data, 0, names->size)) return hk_fail(HK_EINVAL, "a column's name holds a NUL");
    for (size_t i = 0; i < n; i++) {
        const char *name = (const char *)names->data + names->offsets[i];
        HK_TRY(hk_buffer_append(&in->names, name, (size_t)(names->offsets[i + 1] - names->offsets[i])));
        HK_TRY(hk_buffer_append(&in->names, "", 1));
    }
    return HK_OK;
}

/* Makes room for the next n items, and their strings, which would otherwise rebuild the index time after time. */
static hk_status expect_items(reader *in, uint64_t n) {
    if (hk_table_is_elsewhere(in->table)) return hk_table_reserve(in->table, in->loaded + n);
    hk_section section = hk_item_section(hk_table_describe(in->table));
    uint64_t left = in->header.keys - in->loaded, bytes = in->header.file_bytes - in->batch_offset;
    for (size_t i = 0; i < section.arrays; i++) bytes -= hk_min(bytes, left * hk_item_bytes(section.widths[i]));
    bytes = hk_min(hk_size_mul(hk_ceil_div(bytes, left), n), STRIDE * in->offset);
    return hk_table_expect_load(in->table, in->loaded + n, n, bytes);
}

static hk_status take_items(reader *in, const hk_snapshot_batch *batch) {
    if (in->visitor.take) return in->visitor.take(in->visitor.context, batch);
    if (in->loaded + batch->n > in->reserved) {
        for (in->reserved = in->header.keys; in->reserved / STRIDE >= in->loaded + batch->n;) in->reserved /= STRIDE;
        HK_TRY(expect_items(in, in->reserved - in->loaded));
    }
    return hk_table_put(in->table, batch->keys, batch->n, batch->rows, HK_HOST);
}

/* A block's seed stands just before it in the file, so threads can each check a batch. Where a lane starts is a guess
 * until the one before it has ended there. */
typedef struct {
    reader in;
    hk_section section;
    uint64_t seed, most_items;
    hk_snapshot_batch batch;
    hk_failure failure;
} lane;

static hk_status read_batch(lane *own) {
    reader *in = &own->in;
    const void *arrays[HK_MAX_ARRAYS] = {0};
    size_t n = 0;
    for (size_t i = 0; i < own->section.arrays; i++) {
        array *next = &in->arrays[i];
        HK_TRY(read_array(in, next, own->section.widths[i], own->most_items, &n));
        arrays[i] = own->section.widths[i] == HK_STRINGS ? (void *)&next->strings : next->payload.data;
    }
    own->batch = (hk_snapshot_batch){arrays[0], arrays[1], n, .lane = own->batch.lane};
    if (!in->visitor.mark) return HK_OK;
    HK_TRY(hk_buffer_resize(&in->scratch, n));
    own->batch.marks = memset(in->scratch.data, 0, n);
    in->visitor.mark(in->visitor.context, &own->batch);
    return HK_OK;
}

static void run_lane(void *lanes, size_t i) {
    lane *own = (lane *)lanes + i;
    hk_failure_keep(&own->failure, read_batch(own));
}

typedef struct {
    uint64_t seed, bytes;
} block_start;

/* Goes by the lengths alone to the block after a batch. False if there is none, or the batch is not of a usual size. */
static bool skip_batch(const reader *in, hk_section section, uint64_t *offset, block_start *next) {
    for (size_t i = 0; i < section.arrays; i++)
        for (int blocks = section.widths[i] == HK_STRINGS ? 2 : 1; blocks--;) {
            *offset += next->bytes + sizeof *next;
            if (next->bytes > HK_BLOCK_BYTES ||
                pread(in->fd, next, sizeof *next, (off_t)(*offset - sizeof next->seed)) != sizeof *next)
                return false;
        }
    return true;
}

/* Returns how many have a batch. */
static size_t place_lanes(const reader *in, lane *lanes, size_t most) {
    uint64_t offset = in->offset;
    block_start next = {in->checksum, 0};
    if (most > 1 && pread(in->fd, &next.bytes, sizeof next.bytes, (off_t)offset) != sizeof next.bytes) most = 1;
    for (size_t count = 0;;) {
        lane *own = &lanes[count++];
        own->in.offset = own->in.batch_offset = offset;
        own->in.checksum = own->seed = next.seed;
        own->most_items = in->header.keys - in->loaded;
        if (count == most || !skip_batch(in, own->section, &offset, &next)) return count;
    }
}

static hk_status read_round(reader *in, lane *lanes, size_t most) {
    size_t count = place_lanes(in, lanes, most);
    hk_parallel(count, run_lane, lanes);
    for (const lane *own = lanes; own < lanes + count && in->loaded < in->header.keys; own++) {
        if (own->in.batch_offset != in->offset || own->seed != in->checksum) break;
        HK_TRY(hk_failure_raise(&own->failure));
        in->batch_offset = in->offset;
        in->offset = own->in.offset;
        in->checksum = own->in.checksum;
        if (own->batch.n > in->header.keys - in->loaded) return damaged(in, "a block's length is wrong");
        HK_TRY(blame_file(in, take_items(in, &own->batch)));
        in->loaded += own->batch.n;
    }
    return HK_OK;
}

static hk_status read_items(reader *in) {
    enum { BYTES_A_LANE = 4 << 20 }; /* Less is not worth starting a thread for. */
    size_t count =
        in->seeks ? hk_min(hk_min(in->header.file_bytes / BYTES_A_LANE + 1, HK_SNAPSHOT_LANES), hk_thread_count()) : 1;
    lane *lanes;
    HK_TRY(hk_malloc(count, sizeof *lanes, &lanes));
    for (size_t i = 0; i < count; i++)
        lanes[i] = (lane){.in = {in->path, in->fd, in->seeks, in->header, .visitor = in->visitor},
                          .section = hk_item_section(hk_table_describe(in->table)),
                          .batch.lane = i};
    hk_status status = HK_OK;
    while (status == HK_OK && in->loaded < in->header.keys) status = read_round(in, lanes, count);
    for (size_t i = 0; i < count; i++) free_buffers(&lanes[i].in);
    free(lanes);
    return status;
}

static hk_status take_entities(reader *in, const hk_bytes *names, size_t n) {
    HK_TRY(hk_buffer_resize(&in->scratch, n * sizeof(int64_t)));
    return hk_table_name_entities(in->table, names, n, (int64_t *)in->scratch.data);
}

static hk_status read_limits(reader *in, hk_snapshot_limits *limits) {
    if (in->header.version == HK_SNAPSHOT_FIRST_VERSION) return HK_OK;
    HK_TRY(read_block(in, &in->scratch, sizeof *limits, sizeof *limits));
    memcpy(limits, in->scratch.data, sizeof *limits);
    return limits->evict <= HK_EVICT_LFU ? HK_OK : too_new(in);
}

static hk_status create_table(reader *in) {
    const hk_snapshot_header *header = &in->header;
    hk_snapshot_limits limits = {0};
    HK_TRY(read_limits(in, &limits));
    hk_table_options options = {.size = sizeof options,
                                .key = header->key,
                                .dtype = header->dtype,
                                .dim = header->dim,
                                .dense = header->flags & HK_SNAPSHOT_DENSE,
                                .index = header->index,
                                .capacity = limits.capacity,
                                .evict = (hk_eviction)limits.evict,
                                .gpu_bytes = limits.gpu_bytes};
    size_t key_names = header->flags & HK_SNAPSHOT_KEY_COLUMNS ? hk_key_column_count(&options) : 0;
    size_t count = key_names + (header->flags & HK_SNAPSHOT_COLUMNS ? hk_column_count(&options) : 0);
    HK_TRY(read_strings(in, count, take_names));
    HK_TRY(hk_buffer_resize(&in->scratch, count * sizeof(char *)));
    const char **names = (const char **)in->scratch.data;
    for (size_t i = 0; i < count; i++) names[i] = i ? strchr(names[i - 1], 0) + 1 : in->names.data;
    hk_key_column key_columns[2];
    for (size_t i = 0; i < key_names; i++) key_columns[i] = (hk_key_column){names[i], header->kinds >> 4 * i & 15};
    if (key_names) options.key_columns = key_columns;
    if (count > key_names) options.columns = names + key_names;
    HK_TRY(blame_file(in, hk_table_check_options(&options)));
    return in->visitor.make(in->visitor.context, &options, &in->table);
}

static hk_status check_end(reader *in) {
    uint64_t end = in->offset;
    HK_TRY(read_up_to(in, &(char){0}, 1));
    if (in->offset != end || end != in->header.file_bytes) return damaged(in, "bytes follow the last block");
    if (in->checksum != in->header.last_checksum) return damaged(in, "the blocks belong to another header");
    if (in->size) {
        *in->size = (hk_snapshot_size){in->header.keys, end};
        return HK_OK;
    }
    size_t keys = 0;
    HK_TRY(hk_table_items(in->table, NULL, NULL, &keys, HK_HOST));
    bool shards_evict = hk_table_is_elsewhere(in->table) && in->table->options.evict; /* each when it is full */
    return keys == in->header.keys || shards_evict ? HK_OK : damaged(in, "a key appears twice");
}

static hk_status read_snapshot(reader *in) {
    HK_TRY(read_header(in));
    HK_TRY(create_table(in));
    HK_TRY(read_items(in));
    HK_TRY(read_strings(in, in->header.entities, take_entities));
    return check_end(in);
}

static hk_status read_file(reader in, hk_table **table) {
    if ((in.fd = open(in.path, O_RDONLY | O_CLOEXEC)) < 0) return cannot_read(&in);
    hk_status status = read_snapshot(&in);
    int cause = errno;
    close(in.fd);
    free_buffers(&in);
    *table = in.table;
    errno = cause;
    return status;
}

hk_status hk_load_items(const char *path, hk_table_maker *make, void *context, hk_table **table) {
    return read_file(
        (reader){.path = path, .visitor = {make, .context = context}, .most_keys = SIZE_MAX / HK_MAX_ROW_BYTES}, table);
}

hk_status hk_visit_snapshot(const char *path, const hk_snapshot_visitor *visitor, hk_table **table,
                            hk_snapshot_size *size) {
    return read_file(
        (reader){.path = path, .visitor = *visitor, .size = size, .most_keys = SIZE_MAX / HK_MAX_ROW_BYTES}, table);
}

static hk_status create_on(void *device, const hk_table_options *options, hk_table **table) {
    hk_table_options placed = *options;
    placed.device = device;
    return hk_table_create(&placed, table);
}

hk_status hk_table_load(const char *path, const char *device, hk_table **table) {
    if (table) *table = NULL;
    if (!table || !path) return hk_fail(HK_EINVAL, "%s is NULL", table ? "path" : "table");
    HK_TRY(hk_device_find(device, &(int){0}));
    hk_status status = read_file(
        (reader){.path = path, .visitor = {create_on, .context = (void *)device}, .most_keys = HK_MAX_KEYS}, table);
    if (status == HK_OK) return HK_OK;
    int cause = errno;
    hk_table_close(*table);
    *table = NULL;
    errno = cause;
    return status;
}
