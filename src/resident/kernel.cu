/* The resident kernel: a warp for each read packet, and one block for writes.
 * It runs for one short lease at a time, because cudaDeviceSynchronize, cudaFree and the loading of any kernel wait for
 * it to end. It keeps to a few multiprocessors, since a kernel that needs a whole one cannot share it. */
#include "hash/tile.cuh"
#include "resident/ring.h"

enum { WARPS = HK_BLOCK / HK_WARP, REST_CYCLES = 1000 };
static_assert((int)HK_PACKET_WORDS == HK_WARP && (int)HK_WRITE_KEYS <= HK_TILE, "a lane a word; a write is one tile");

HK_DEVICE uint64_t now_ns(void) {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* One warp's end of a packet. */
struct port {
    const volatile uint64_t *request;
    uint64_t sequence; /* of the request that is awaited or being served */
    uint64_t deadline;
    uint64_t salt;
    bool over;
};

/* This lane's part of the checksum of words `first` to `first` + 31 of a packet that has `words`. */
HK_DEVICE uint64_t check_part(const port *self, unsigned first, unsigned words, uint64_t word) {
    unsigned at = first + hk_lane();
    uint64_t next = __shfl_down_sync(HK_ALL_LANES, at < words ? word : 0, 1);
    return at % 2 == 0 && at < words ? hk_pair_check(self->salt, at, at ? word : 0, next) : 0;
}

HK_DEVICE uint64_t whole_check(uint64_t part) {
    return (uint64_t)__reduce_xor_sync(HK_ALL_LANES, (uint32_t)(part >> 32)) << 32 |
           __reduce_xor_sync(HK_ALL_LANES, (uint32_t)part);
}

HK_DEVICE bool is_request(const port *self, uint64_t word) {
    unsigned words = hk_header_words(__shfl_sync(HK_ALL_LANES, (uint32_t)word, 1));
    return words && !whole_check(check_part(self, 0, words, word) ^ (hk_lane() ? 0 : word));
}

/* Gives each lane its word of the next request; false when the lease is over. A lease polls at least once. */
HK_DEVICE bool receive(port *self, uint64_t *word) {
    self->salt = hk_packet_salt(self->sequence);
    while (!self->over) {
        *word = self->request[hk_lane()];
        self->over = __any_sync(HK_ALL_LANES, now_ns() >= self->deadline); /* while the word travels */
        if (is_request(self, *word)) return true;
    }
    return false;
}

/* Sends a reply's first 32 words, given the lanes' parts of the checksum of the rest. */
HK_DEVICE void send(port *self, uint64_t *reply, unsigned words, uint64_t word, uint64_t check) {
    check = whole_check(check ^ check_part(self, 0, words, word));
    if (hk_lane() < words) ((volatile uint64_t *)reply)[hk_lane()] = hk_lane() ? word : check;
    self->sequence++;
}

/* A poll sent with a reply reaches the host before any caller can answer, and costs a whole round trip. */
HK_DEVICE void rest(void) {
    for (long long start = clock64(); clock64() - start < REST_CYCLES;) continue;
}

HK_DEVICE uint64_t reply_lead(unsigned words, unsigned found) { return (uint64_t)words << 32 | found; }

/* A reading warp's shared memory. */
struct reader {
    uint64_t packet[HK_PACKET_WORDS];
    /* The last table served. Growing or closing one frees its old memory before anything else can change it, and that
     * waits for the lease to end: so within a lease this copy is as good as the original. */
    hk_hash_state *state;
    hk_hash table;
    /* For a long reply: each key's row, and the word at which it ends. */
    const uint64_t *rows[HK_WARP];
    uint32_t lengths[HK_WARP], ends[HK_WARP];
};

HK_DEVICE uint64_t warp_enter(hk_gate *gate) {
    uint64_t pass = hk_lane() == 0 ? hk_gate_enter(gate, HK_READER) : 0;
    __syncwarp();
    return pass;
}

HK_DEVICE void warp_leave(hk_gate *gate, uint64_t pass) {
    __syncwarp();
    if (hk_lane() == 0) hk_gate_leave(gate, HK_READER, pass);
}

HK_DEVICE void copy_table(reader *own, hk_hash_state *state) {
    uint64_t pass = warp_enter(&state->gate);
    if (hk_lane() < sizeof(hk_hash) / 8)
        ((uint64_t *)&own->table)[hk_lane()] = ((const uint64_t *)&state->table)[hk_lane()];
    if (hk_lane() == 0) own->state = state;
    warp_leave(&state->gate, pass);
}

HK_DEVICE hk_span key_in_packet(reader *own, unsigned keys) {
    uint8_t *start = (uint8_t *)(own->packet + HK_LEAD_WORDS);
    size_t each = own->table.shape.key_bytes;
    if (each) return {start + hk_lane() * each, each};
    unsigned length = hk_lane() < keys ? start[hk_lane()] : 0, words = (unsigned)hk_words_for(length);
    return {start + (hk_words_for(keys) + hk_warp_running_sum(words) - words) * 8, length};
}

/* Word `at` of a reply whose rows begin at word `rows_at`. */
HK_DEVICE uint64_t reply_word(const reader *own, unsigned rows_at, unsigned at) {
    if (at < rows_at) return at < HK_LEAD_WORDS ? 0 : ((const uint64_t *)own->lengths)[at - HK_LEAD_WORDS];
    unsigned key = 0;
    for (unsigned step = HK_WARP / 2; step; step /= 2)
        if (own->ends[key + step - 1] <= at) key += step;
    return own->rows[key] ? own->rows[key][at - (key ? own->ends[key - 1] : rows_at)] : 0;
}

HK_DEVICE void send_stored_rows(port *self, reader *own, uint64_t *reply, unsigned keys, unsigned found, hk_span row) {
    enum { IN_FLIGHT = 4 };
    unsigned row_bytes = own->table.shape.row_bytes, rows_at = HK_LEAD_WORDS + (row_bytes ? 0 : (keys + 1) / 2);
    size_t length = hk_lane() >= keys ? 0 : row_bytes ? row_bytes : row.length;
    unsigned end = rows_at + hk_warp_running_sum((unsigned)hk_min(hk_words_for(length), HK_LONG_REPLY_WORDS));
    unsigned words = __shfl_sync(HK_ALL_LANES, end, HK_WARP - 1);
    if (words > HK_LONG_REPLY_WORDS) return send(self, reply, HK_LEAD_WORDS, reply_lead(HK_REPLY_TOO_LONG, 0), 0);
    for (size_t at = 0; at < row.length; at += 64) hk_prefetch(row.data + at);
    own->rows[hk_lane()] = (const uint64_t *)row.data;
    own->lengths[hk_lane()] = (uint32_t)length;
    own->ends[hk_lane()] = end;
    __syncwarp();

    uint64_t check = 0, lead = reply_word(own, rows_at, hk_lane());
    for (unsigned first = HK_WARP; first < words; first += IN_FLIGHT * HK_WARP) {
        uint64_t values[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) values[k] = reply_word(own, rows_at, first + k * HK_WARP + hk_lane());
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) {
            unsigned at = first + k * HK_WARP + hk_lane();
            check ^= check_part(self, first + k * HK_WARP, words, values[k]);
            if (at < words) ((volatile uint64_t *)reply)[at] = values[k];
        }
    }
    send(self, reply, words, hk_lane() == 1 ? reply_lead(words, found) : lead, check);
}

/* A slot shows its key and an inline row at one instant, so these reads need no gate. */
HK_DEVICE void read_inline(port *self, const reader *own, uint64_t *reply, unsigned keys, bool with_rows) {
    hk_hash table = own->table;
    table.shape.storage = HK_INLINE;
    /* Each lane already holds the key whose row it will send. */
    bool mine = hk_lane() - HK_LEAD_WORDS < keys;
    hk_key key = hk_word_key(&table.shape, table.seed, own->packet[hk_lane()]);
    /* Among a packet's keys some will need a second or third bucket, and the reply waits for the last. */
    for (uint32_t probe = 1; probe <= 2; probe++)
        if (mine && keys > 1) hk_prefetch(hk_bucket(&table.layout, key.hash, probe));
    hk_spot spot;
    unsigned steps = 0;
    do {
        spot = hk_hash_seek(&table, mine, key, HK_TO_PEEK);
        hk_await_peer(&steps);
    } while (hk_any(spot.outcome == HK_LOCKED));
    unsigned words = HK_LEAD_WORDS + (with_rows ? keys : 0);
    unsigned found = __ballot_sync(HK_ALL_LANES, spot.outcome == HK_STORED) >> HK_LEAD_WORDS;
    send(self, reply, words, hk_lane() == 1 ? reply_lead(words, found) : spot.payload, 0);
}

HK_DEVICE void read_stored(port *self, reader *own, uint64_t *reply, unsigned keys, bool with_rows) {
    hk_hash table = own->table;
    bool mine = hk_lane() < keys;
    hk_span given = key_in_packet(own, keys);
    hk_key key = mine ? hk_key_of(&table.shape, table.seed, given) : hk_key{};
    if (mine) hk_prefetch(hk_bucket(&table.layout, key.hash, 0)); /* travels while the gate answers */
    uint64_t pass = warp_enter(&own->state->gate);
    hk_spot spot = hk_hash_seek(&table, mine, key, HK_TO_READ);
    unsigned found = __ballot_sync(HK_ALL_LANES, spot.outcome == HK_STORED);
    if (with_rows)
        send_stored_rows(self, own, reply, keys, found,
                         spot.outcome == HK_STORED ? hk_spot_row(&table, &spot) : hk_span{});
    else
        send(self, reply, HK_LEAD_WORDS, reply_lead(HK_LEAD_WORDS, found), 0);
    warp_leave(&own->state->gate, pass);
}

HK_DEVICE void serve_reads(port *self, reader *own, hk_ring *ring, unsigned packet) {
    if (hk_lane() == 0) own->state = NULL;
    for (uint64_t word; receive(self, &word);) {
        own->packet[hk_lane()] = word;
        __syncwarp();
        uint64_t header = own->packet[1];
        if (hk_header_state(header) != own->state) copy_table(own, hk_header_state(header));
        unsigned keys = hk_header_keys(header);
        bool with_rows = hk_header_with_rows(header), is_long = hk_reply_is_long(&own->table.shape, keys, with_rows);
        if (own->table.shape.storage == HK_INLINE)
            read_inline(self, own, ring->replies[packet], keys, with_rows);
        else
            read_stored(self, own, is_long ? ring->long_replies[packet] : ring->replies[packet], keys, with_rows);
        rest();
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
    hk_hash_state *state = hk_header_state(own->packet[1]);
    if (threadIdx.x < sizeof(hk_hash) / 8)
        ((uint64_t *)&job->table)[threadIdx.x] = hk_atomic_load((const uint64_t *)&state->table + threadIdx.x);
    __syncthreads();
    hk_body_layout body = hk_body_layout_of(&job->table.shape, (hk_write_op)order.op, order.n, order.string_bytes);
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
        hk_bytes keys = {memory->body + body.keys_at, body.keys_at ? (int64_t *)memory->body : NULL,
                         order.string_bytes};
        job->batch = {keys, {memory->body + body.rows_at}, order.n, memory->removed};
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
        rest();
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
        port self = {ring->requests[packet], memory->served[packet] + 1, now_ns() + HK_LEASE_NS, 0, false};
        if (writing)
            serve_writes(&self, &shared.writes, ring, memory);
        else
            serve_reads(&self, &shared.readers[warp], ring, packet);
        if (writing ? threadIdx.x == 0 : hk_lane() == 0) memory->served[packet] = self.sequence - 1;
    }
    __syncthreads();
    if (threadIdx.x == 0 && atomicInc(&memory->blocks_done, read_blocks) == read_blocks)
        *(volatile uint64_t *)&ring->leases_ended = lease;
}

hk_status hk_resident_load(void) { return hk_cuda_load(resident_kernel); }

hk_status hk_resident_launch(hk_queue queue, hk_ring *ring, hk_ring_state *state, uint64_t lease, unsigned solo_packets,
                             unsigned pool_packets) {
    unsigned blocks = (unsigned)hk_ceil_div(solo_packets + pool_packets, WARPS) + 1;
    hk_device_set_occupied(queue.device, blocks);
    resident_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(ring, state, lease, solo_packets, pool_packets);
    return hk_cuda_launched();
}
