/* hk_table_pool: its arguments, and the way of host arrays to a GPU table. */
#include "table/pool.h"

#include "device/arguments.h"
#include "table/call.h"

static hk_status run_on_cpu(hk_queue queue, const hk_pool_job *job) { return HK_ISA_PICK(hk_pool_on_cpu)(queue, job); }

const hk_pool_backend hk_pool_cpu = {.run = run_on_cpu};

static hk_status pool_fetched_rows(const hk_table *table, hk_queue queue, hk_pool_job job) {
    size_t row_bytes = hk_size_mul(job.batch.n, job.shape.row_bytes);
    HK_TRY(table->runtime->alloc_scratch(queue, hk_size_add(row_bytes, job.batch.n), &job.batch.rows.data));
    if (!job.batch.mask) job.batch.mask = (uint8_t *)job.batch.rows.data + row_bytes;
    hk_status status = job.batch.n ? table->index->read(table, queue, &job.batch) : HK_OK;
    if (status == HK_OK) status = HK_BACKEND(queue.device, hk_pool)->run(queue, &job);
    table->runtime->free_scratch(queue, job.batch.rows.data);
    return status;
}

static hk_status pool(const hk_table *table, hk_queue queue, hk_pool_job *job) {
    if (table->options.index != HK_INDEX_HASH) return pool_fetched_rows(table, queue, *job);
    job->state = table->hash.state;
    job->seed = table->hash.table.seed;
    return HK_BACKEND(queue.device, hk_pool)->run(queue, job);
}

typedef struct {
    hk_extra offsets, weights, pooled;
} pool_arrays;

static size_t offset_bytes(const hk_pool_job *job) { return job->int32_offsets ? sizeof(int32_t) : sizeof(int64_t); }
static size_t weight_bytes(const hk_pool_job *job) { return hk_max(hk_dtype_bytes(job->shape.dtype), sizeof(float)); }

static hk_status pool_through_stand_ins(hk_transfer *transfer, hk_pool_job *job, pool_arrays *arrays) {
    HK_TRY(hk_transfer_add(transfer, &arrays->offsets, (job->bags + 1) * offset_bytes(job), true));
    HK_TRY(hk_transfer_add(transfer, &arrays->weights, job->batch.n * weight_bytes(job), true));
    HK_TRY(hk_transfer_add(transfer, &arrays->pooled, job->bags * job->shape.row_bytes, false));
    job->batch = transfer->batch;
    job->offsets = arrays->offsets.there;
    job->weights = arrays->weights.there;
    job->pooled = arrays->pooled.there;
    HK_TRY(pool(transfer->call->table, transfer->queue, job));
    HK_TRY(hk_transfer_download_extra(transfer, &arrays->pooled));
    return hk_transfer_download(transfer, HK_MASK);
}

static hk_status pool_gpu_table(const hk_call *call, hk_pool_job *job, pool_arrays *arrays) {
    hk_table *table = call->table;
    bool waits = arrays->pooled.on_host || call->on_host & HK_MASK;
    hk_scope scope;
    hk_transfer transfer;
    HK_TRY(hk_call_begin_read(call, waits));
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = hk_transfer_begin(&transfer, call, HK_KEYS, 0);
    if (status == HK_OK) status = pool_through_stand_ins(&transfer, job, arrays);
    status = hk_transfer_end(&transfer, waits, status);
    hk_device_leave(&scope);
    return status == HK_OK && waits && call->on_gpu ? hk_table_take_fault(table) : status;
}

hk_status hk_pool_check(const hk_table_options *shape, size_t n, const hk_pool_options *options) {
    if (!hk_dtype_is_float(shape->dtype))
        return hk_fail(HK_EINVAL, "pool needs rows of floats, and the table has %s", hk_dtype_name(shape->dtype));
    if (options->op != HK_OP_SUM && options->op != HK_OP_MEAN && options->op != HK_OP_MAX)
        return hk_fail(HK_EINVAL, "pool's op must be sum, mean or max");
    if (options->padding && shape->key != HK_KEY_INT64 && shape->key != HK_KEY_UINT64)
        return hk_fail(HK_EINVAL, "padding is for int64 and uint64 keys");
    if (options->bags > HK_MAX_BATCH / 2)
        return hk_fail(HK_ELIMIT, "%zu bags are more than a call's limit of %zu", options->bags, HK_MAX_BATCH / 2);
    if (options->bags ? !options->offsets && n % options->bags : n > 0)
        return hk_fail(HK_EINVAL, "%zu keys do not make %zu bags of one length", n, options->bags);
    return HK_OK;
}

hk_pool_job hk_pool_job_of(const hk_shape *shape, hk_batch batch, const hk_pool_options *options, void *pooled) {
    return (hk_pool_job){.shape = *shape,
                         .batch = batch,
                         .op = options->op,
                         .bags = options->bags,
                         .offsets = options->offsets,
                         .weights = batch.n ? options->weights : NULL,
                         .int32_offsets = options->int32_offsets,
                         .has_padding = options->padding,
                         .padding = options->padding ? (uint64_t)*options->padding : 0,
                         .pooled = pooled};
}

hk_status hk_table_pool(hk_table *table, const void *keys, size_t n, void *pooled, uint8_t *found,
                        const hk_pool_options *given, hk_stream stream) {
    hk_pool_options options;
    hk_call call;
    HK_TRY(hk_copy_options(&options, sizeof options, given));
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(
            table,
            (hk_table_request){HK_DO_POOL, n, keys, .offsets = options.offsets, .weights = options.weights,
                               .padding = options.padding, .count = options.bags, .choice = options.op,
                               .int32_offsets = options.int32_offsets, .out_rows = pooled, .mask = found},
            stream);
    HK_TRY(hk_call_parse(&call, table, keys, NULL, n ? found : NULL, n, HK_KEYS, stream));
    HK_TRY(hk_pool_check(&table->options, n, &options));
    if (!pooled && options.bags) return hk_fail(HK_EINVAL, "pooled is NULL");
    hk_pool_job job = hk_pool_job_of(&table->shape, call.batch, &options, pooled);
    job.fault = table->read_fault;
    pool_arrays arrays;
    HK_TRY(hk_call_add(&call, &arrays.offsets, "offsets", job.offsets, offset_bytes(&job)));
    HK_TRY(hk_call_add(&call, &arrays.weights, "weights", job.weights, weight_bytes(&job)));
    HK_TRY(hk_call_add(&call, &arrays.pooled, "pooled", pooled, hk_dtype_bytes(job.shape.dtype)));
    if (arrays.offsets.on_host) HK_TRY(hk_check_host_offsets(job.offsets, job.int32_offsets, job.bags, n));
    if (!job.bags) return HK_OK;
    return table->queue.device == HK_CPU ? pool(table, table->queue, &job) : pool_gpu_table(&call, &job, &arrays);
}
