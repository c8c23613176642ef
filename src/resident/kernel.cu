/* The resident kernel: a warp for each read packet, and one block for writes.
 * It runs for one short lease at a time, because cudaDeviceSynchronize, cudaFree and the loading of any kernel wait for
 * it to end. It keeps to a few multiprocessors, since a kernel that needs a whole one cannot share it. */
#include "hash/tile.cuh"
#include "resident/ring.h"
#include "resident/serve.cuh"

enum { WARPS = HK_BLOCK / HK_WARP, REST_CYCLES = 1000 };
static_assert((int)HK_WRITE_KEYS <= HK_TILE, "a write is one tile");

HK_DEVICE void serve_reads(port *self, reader *own, hk_ring *ring, unsigned packet) {
    hk_ring_view view = hk_ring_view_from(ring, 0);
    if (hk_lane() == 0) own->target = 0;
    for (uint64_t word; receive(self, &word);) {
        uint64_t header = keep_request(own, word);
        if (hk_header_target(header) != own->target) copy_table(own, hk_header_target(header));
        answer(self, own, &view, packet, header);
        rest(REST_CYCLES);
        __syncwarp();
    }
}

/* The writing block's shared memory. */
struct writer {
    uint64_t packet[HK_PACKET_WORDS];
    hk_write_job job;
    uint32_t fault;
    hk_tile tile;
};

/* Brings the batch into GPU memory, and describes it in own->job. */
HK_DEVICE void unpack_write(writer *own, const hk_ring *ring, hk_ring_state *memory) {
    hk_write_job *job = &own->job;
    hk_write_order order = *(const hk_write_order *)&own->packet[HK_LEAD_WORDS];
    hk_hash_state *state = (hk_hash_state *)hk_target_state(hk_header_target(own->packet[1]));
    if (threadIdx.x < sizeof(hk_hash) / 8)
        ((uint64_t *)&job->table)[threadIdx.x] = hk_atomic_load((const uint64_t *)&state->table + threadIdx.x);
    __syncthreads();
    hk_body_layout body =
        hk_body_layout_of(&job->table.shape, (hk_write_op)order.op, order.n, order.key_bytes, order.row_bytes);
    if (!hk_body_is_inline(body)) {
        enum { IN_FLIGHT = 4 };
        if (threadIdx.x < HK_WARP) asm volatile("fence.acq_rel.sys;" ::: "memory"); /* the polling warp's acquire */
        __syncthreads();
        for (size_t first = threadIdx.x; first * 16 < body.bytes; first += IN_FLIGHT * HK_BLOCK) {
            ulonglong2 values[IN_FLIGHT];
#pragma unroll
            for (size_t k = 0, i = first; k < IN_FLIGHT; k++, i += HK_BLOCK)
                if (i * 16 < body.bytes) values[k] = __ldcv((const ulonglong2 *)ring->write_body + i);
#pragma unroll
            for (size_t k = 0, i = first; k < IN_FLIGHT; k++, i += HK_BLOCK)
                if (i * 16 < body.bytes) ((ulonglong2 *)memory->body)[i] = values[k];
        }
    } else if (threadIdx.x * 8 < body.bytes) {
        ((uint64_t *)memory->body)[threadIdx.x] = own->packet[HK_WRITE_LEAD_WORDS + threadIdx.x];
    }
    if (threadIdx.x == 0) {
        hk_bytes keys = {memory->body + body.keys_at, body.keys_at ? (int64_t *)memory->body : NULL, order.key_bytes};
        int64_t *row_offsets =
            body.rows_at > body.row_offsets_at ? (int64_t *)(memory->body + body.row_offsets_at) : NULL;
        job->batch = {keys, {memory->body + body.rows_at, row_offsets, order.row_bytes}, order.n, memory->removed};
        job->op = (hk_write_op)order.op;
        job->state = state;
        job->fault = &own->fault;
        job->links = job->sums = NULL;
        own->fault = HK_FAULT_NONE;
    }
    __syncthreads();
}

HK_DEVICE uint64_t write_reply_word(const writer *own) {
    unsigned at = hk_lane();
    if (at < HK_LEAD_WORDS) return own->fault;
    if (at < HK_WRITE_MASK_WORD) return hk_atomic_load((const uint64_t *)&own->job.state->counts + at - HK_LEAD_WORDS);
    uint64_t bits = 0;
    size_t first = (at - HK_WRITE_MASK_WORD) * 64;
    for (size_t i = first; own->job.op == HK_DELETE && i < hk_min(first + 64, own->job.batch.n); i++)
        bits |= (uint64_t)own->job.batch.mask[i] << (i - first);
    return bits;
}

/* The host orders a table's writes, so no other is running. */
HK_DEVICE void serve_write(writer *own, const hk_ring *ring, hk_ring_state *memory) {
    unpack_write(own, ring, memory);
    const hk_write_job *job = &own->job;
    hk_tile_range range = {0, (unsigned)job->batch.n};
    switch (job->table.shape.storage) {
    case HK_INLINE: hk_tile_write<HK_INLINE>(&own->tile, job, job->op, range, 0, true); break;
    case HK_RECORDS: hk_tile_write<HK_RECORDS>(&own->tile, job, job->op, range, 0, true); break;
    default: hk_tile_write<HK_HEAP>(&own->tile, job, job->op, range, 0, true);
    }
    __syncthreads();
}

HK_DEVICE void serve_writes(port *self, writer *own, hk_ring *ring, hk_ring_state *memory) {
    bool talks = threadIdx.x < HK_WARP;

    for (;;) {
        uint64_t word;
        bool asked = talks && receive(self, &word);
        if (asked) own->packet[threadIdx.x] = word;
        if (!__syncthreads_or(asked)) return;
        serve_write(own, ring, memory);
        if (!talks) continue;
        __threadfence(); /* Whatever the caller does next, on any stream, finds the write done. */
        send(self, ring->replies[HK_WRITE_PACKET], HK_WRITE_MASK_WORD + HK_WRITE_KEYS / 64, write_reply_word(own), 0);
        rest(REST_CYCLES);
    }
}

static __global__ void __launch_bounds__(HK_BLOCK, 2)
    resident_kernel(hk_ring *ring, hk_ring_state *memory, uint64_t lease, unsigned solo_packets,
                    unsigned pool_packets) {
    __shared__ union {
        reader readers[WARPS];
        writer writes;
    } shared;
    /* Neighbouring packets, which one caller fills together, go to different multiprocessors. */
    unsigned read_blocks = gridDim.x - 1, warp = threadIdx.x / HK_WARP;
    bool writing = blockIdx.x == read_blocks;
    unsigned nth = warp * read_blocks + blockIdx.x;
    unsigned packet = writing ? HK_WRITE_PACKET : nth < solo_packets ? nth : HK_SOLO_PACKETS + nth - solo_packets;

    if (writing || nth < solo_packets + pool_packets) {
        port self = port_for(ring->requests[packet], memory->served[packet] + 1, now_ns() + HK_LEASE_NS);
        if (writing)
            serve_writes(&self, &shared.writes, ring, memory);
        else
            serve_reads(&self, &shared.readers[warp], ring, packet);
        if (writing ? threadIdx.x == 0 : hk_lane() == 0) memory->served[packet] = self.sequence - 1;
    }
    end_lease(&memory->blocks_done, &ring->leases_ended, lease, false); /* The host only starts the next. */
}

hk_status hk_resident_load(void) { return hk_cuda_load(resident_kernel); }

hk_status hk_resident_launch(hk_queue queue, hk_ring *ring, hk_ring_state *state, uint64_t lease, unsigned solo_packets,
                             unsigned pool_packets) {
    unsigned blocks = (unsigned)hk_ceil_div(solo_packets + pool_packets, WARPS) + 1;
    hk_note_occupied(queue.device, HK_OWN_KERNEL, blocks);
    resident_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(ring, state, lease, solo_packets, pool_packets);
    return hk_cuda_launched();
}
